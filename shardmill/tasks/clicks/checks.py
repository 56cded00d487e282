"""What the gate expects of a dataset of click logs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count, some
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
    "partitions_agree_on_columns": "All partitions have the same columns, in the same order",
    "columns_keep_their_types": "Each column has the same sort of values in every file",
    "counted_split_is_there": "The split that the vocabulary is made from exists",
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
    "no_stray_labels": "Labels that are mostly 0 and 1 are all so",
    "one_vocabulary": "All partitions declare the same vocabulary sizes",
    "ids_keep_their_meaning": "Ids are numbered as before",
}

_FEW_LABELS = 0.05  # Of a split's rows.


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
    layouts = {f"partition {name!r}": _layout(summary) for name, summary in summaries.items()}
    reference = summaries[plan.reference.name].declared
    free = {entry.name for entry in reference.entries if entry.mixed_types} if reference else ()
    again = "Backfill the other partitions with this schema, or drop them."
    return [
        *([agreement("partitions_agree_on_columns", layouts, again)] * any(layouts.values())),
        *same_types(
            (column, *found)
            for summary in summaries.values()
            for column, found in summary.types.items()
            if column not in free
        ),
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


def _layout(summary: ClickSummary) -> dict[str, Any]:
    """What a declared schema makes of each place in a record."""
    if (declared := summary.declared) is None:
        return {}
    return {
        "label": declared.label,
        "dense": [f"{e.name} ({e.transform}, missing {e.missing:g})" for e in declared.dense],
        "categorical": [
            f"{c.name} ({c.length} of {f'{c.hash} hashed ids' if c.hash else c.vocabulary})"
            for c in summary.id_columns
        ],
        "columns": [f"{column.name} ({column.dtype})" for column in summary.carried],
    }


def same_types(found: Iterable[tuple[str, str, str]]) -> list[Check]:
    """Each of `found` is a column, the sort of values that a file has in it, and that file."""
    by_column: dict[str, dict[str, str]] = defaultdict(dict)
    for column, sort, url in found:
        by_column[column].setdefault(sort, url)
    rows = [
        {"column": column, "sort": sort, "url": url, "first_sort": first[0], "first_url": first[1]}
        for column, sorts in by_column.items()
        for first in [next(iter(sorts.items()))]
        for sort, url in sorts.items()
    ]
    check = Check(
        "columns_keep_their_types",
        Table.of("column_types", rows),
        equal("first_sort", "sort"),
        lambda row: (
            f"{row['url']} has {row['sort']} in {row['column']}, "
            f"but {row['first_url']} has {row['first_sort']}."
        ),
        "Correct the file. If its values mean the same, give the column `mixed_types: true` in the "
        "schema, or a `type` if it is carried.",
    )
    return [check] if rows else []


def counted_split_is_there(plan: Plan, rules: Rules) -> list[Check]:
    split = rules.vocabulary_from
    check = Check(
        "counted_split_is_there",
        Table.of("counted_split", [{"found": int(split in plan.splits)}]),
        between("found", 1, 1),
        lambda _: f"There is no {split} split to count keys in, only {some(plan.splits)}.",
        f"Publish that split first, or correct {option('vocabulary_from')}.",
    )
    return [check] if split and plan.incoming else []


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


def output_checks(plan: Plan, output: Output, unlabelled: Collection[str]) -> list[Check]:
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
        *(_odd_labels(output, unlabelled) if "schema" in output.metadata else ()),
    ]


def _odd_labels(output: Output, unlabelled: Collection[str]) -> list[Check]:
    """A declared label may be any number, but a few -1 or 2 among 0 and 1 are probably faults."""
    others = totals(output.manifest, "other_labels", "split")
    rows = [
        {"split": split, "odd": n if n < _FEW_LABELS * output.metadata["splits"][split] else 0}
        for (split,), n in others.items()
        if split not in unlabelled
    ]
    check = Check(
        "no_stray_labels",
        Table.of("labels", rows),
        between("odd", 0, 0),
        lambda row: f"{row['split']} has {count(row['odd'], 'label')} other than 0 and 1.",
        "They are published as they are. Correct them if the label is meant to be 0 or 1.",
        warning=True,
    )
    return [check] if rows else []


def _published_ids(output: Output) -> Check:
    columns = output.tables["id_columns"]
    highest = np.array(output.manifest["highest_ids"].to_pylist())  # [parts, columns]
    columns = columns.append_column("path", output.manifest["path"].take(highest.argmax(axis=0)))
    columns = columns.append_column("last_id", pc.subtract(columns["vocab_size"], 1))
    return Check(
        "published_ids_in_vocabulary",
        Table("id_columns", columns),
        at_most("highest_id", "last_id", "name"),
        lambda row: (
            f"{row['path']} has id {row['highest_id']} in column {row['name']}, "
            f"whose ids run from 0 to {row['last_id']}."
        ),
        f"Publish its partition again with {option('rebuild', True)}.",
    )
