"""What the gate expects of a dataset of click logs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count
from shardmill.store.versions import Version
from shardmill.tasks.clicks.rules import ClickSummary, Rules
from shardmill.tasks.model.checks import Check, Table, agreement, at_most, between, equal, place
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.sources.listing import FileListing

CHECKS = {
    "sizes_agree": "The binaries' sizes give the same number of rows",
    "types_fit_the_values": "The values make sense as the declared types",
    "splits_agree_on_metadata": "All splits declare the same metadata",
    "logs_agree_on_labels": "No split mixes rows with and without labels",
    "lines_parse": "Unreadable lines are within the limit",
    "partitions_agree_on_dense": "All partitions transform dense values alike",
    "partitions_agree_on_ids": "All partitions number their ids alike",
    "labels_are_binary": "Labels other than 0 and 1 are within the limit",
    "dense_is_finite": "Rows with a dense value that is not finite are within the limit",
    "ids_in_vocabulary": "Rows with an id outside its vocabulary are within the limit",
    "published_ids_in_vocabulary": "Every published id is in its column's vocabulary",
    "parts_decode_to_source": "Every record decodes to its source row",
    "tensorflow_reads_parts": "TensorFlow reads the source's values from every part",
}
WARNINGS = {
    "no_missing_days": "The numbered days have no gap",
    "dense_is_logged_once": "The dense values were not logs already",
    "splits_have_clicks": "Every split has clicks",
    "one_vocabulary": "All partitions declare the same vocabulary sizes",
    "ids_keep_their_meaning": "Ids are numbered as before",
}


def no_missing_days(listing: FileListing, gaps: str) -> Check:
    return Check(
        "no_missing_days",
        Table.of("days", [{"gaps": len(gaps)}]),
        between("gaps", 0, 0),
        lambda _: f"{listing.location} has no day {gaps}.",
        f"Copy what is missing, or pick the days with {option('train')} and {option('test')}.",
        warning=True,
    )


def partition_checks(plan: Plan, summaries: Mapping[str, ClickSummary]) -> list[Check]:
    def declared(*keys: str, of: Callable[[Any], bool] = bool) -> dict[str, dict[str, Any]]:
        found = {
            f"partition {name!r}": {key: getattr(summary, key) for key in keys}
            for name, summary in summaries.items()
        }
        return {where: values for where, values in found.items() if of(values)}

    if len(plan.partitions) == 1:
        return []
    apart = "Publish this one with the others' options, or as another dataset."
    sized = declared("vocab_sizes", of=lambda values: bool(values["vocab_sizes"]))
    one_vocabulary = (
        "The version takes the largest. Check that an id means the same in every partition."
    )
    return [
        agreement(
            "partitions_agree_on_dense",
            declared("dense_log", "dense_missing", "dense_add"),
            f"Their dense values would be on two scales. {apart}",
        ),
        labelled_or_not(
            (plan.split_map[split], is_labelled, f"Partition {name!r}")
            for name, summary in summaries.items()
            for split, is_labelled in summary.labelled.items()
        ),
        agreement(
            "partitions_agree_on_ids",
            declared("ids", "modulo", "hotness_per_table"),
            f"Their ids would mean different things. {apart}",
        ),
        *([agreement("one_vocabulary", sized, one_vocabulary, warning=True)] if sized else []),
    ]


def labelled_or_not(places: Iterable[tuple[str, bool, str]]) -> Check:
    """Each of `places` is a split, whether some of its rows have labels, and where those are."""
    by_split: dict[str, dict[bool, str]] = defaultdict(dict)
    for split, is_labelled, where in places:
        by_split[split].setdefault(is_labelled, where)
    rows = [
        {"sorts": len(found), "with": found.get(True, ""), "without": found.get(False, "")}
        for found in by_split.values()
    ]
    return Check(
        "logs_agree_on_labels",
        Table.of("log_labels", rows),
        between("sorts", 1, 1),
        lambda row: f"{row['with']} has labels, and {row['without']} of the same split has none.",
        "Put the file without labels in a split of its own, such as test.",
    )


def ids_keep_their_meaning(plan: Plan, rules: Rules, lost: Version | None) -> list[Check]:
    if plan.head is None or (before := plan.head.metadata["rules"])["ids"] == "source":
        return []
    was = f"ids {before['ids']} and modulo {before['modulo']}"
    now = f"ids {rules.ids} and modulo {rules.modulo}"
    number = plan.head.number
    problem = f"Version {number} has {was}, and this one {now}, so the numbering starts anew."
    if lost and was == now:
        was = f"the ids of version {lost.number}"
        problem = (
            f"The vocabulary of the rolled-back version {lost.number} is damaged or numbers its "
            "keys in another way, so its ids may be given to other keys."
        )
    check = Check(
        "ids_keep_their_meaning",
        Table.of("numberings", [{"was": was, "now": now}]),
        equal("was", "now"),
        lambda _: problem,
        "Embeddings trained on that version do not fit. Roll back if that is not meant.",
        warning=True,
    )
    return [check]


def output_checks(plan: Plan, output: Output) -> list[Check]:
    clicks = totals(output.manifest, "clicks", "split")
    return [
        Check(
            "parts_decode_to_source",
            Table("manifest", output.manifest),
            between("mismatched_rows", 0, 0),
            lambda row: (
                f"{count(row['mismatched_rows'], 'record')} of {plan.dataset.url(row['path'])} "
                f"do not decode to the values in {place(row['partition'], row['shard'])}."
            ),
            "Run again. If it repeats, this is a fault in shardmill: please report it.",
        ),
        *([_published_ids(output)] if len(output.tables["id_columns"]) else []),
        Check(
            "splits_have_clicks",
            Table.of("clicks", [{"split": s, "clicks": clicks[s,]} for s in plan.splits]),
            between("clicks", 1, unit="clicks"),
            lambda row: f"{row['split']} has no clicks.",
            "Its labels may be placeholders: do not evaluate on them if so.",
            warning=True,
        ),
    ]


def _published_ids(output: Output) -> Check:
    columns = output.tables["id_columns"]
    highest = np.array(output.manifest["highest_ids"].to_pylist())  # [parts, columns]
    columns = columns.append_column("path", output.manifest["path"].take(highest.argmax(axis=0)))
    columns = columns.append_column("last_id", pc.subtract(columns["vocab_size"], 1))
    return Check(
        "published_ids_in_vocabulary",
        Table("id_columns", columns),
        at_most("highest_id", "last_id", "column"),
        lambda row: (
            f"{row['path']} has id {row['highest_id']} in column {row['column']}, "
            f"whose ids run from 0 to {row['last_id']}."
        ),
        f"Publish its partition again with {option('rebuild', True)}.",
    )
