"""What the gate expects of a Criteo dataset."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardmill._words import count
from shardmill.tasks.model.checks import Check, Table, at_most, between, equal, place
from shardmill.tasks.model.kind import Output, Plan
from shardmill.tasks.model.metadata import totals

WARNINGS = ("splits_have_clicks", "one_vocabulary", "ids_keep_their_meaning")


def agreement(
    name: str, declared: Mapping[str, Mapping[str, Any]], remedy: str, *, warning: bool = False
) -> Check:
    first_place, first = next(iter(declared.items()))
    wanted = _flat(first)
    rows = [
        {"where": where, "key": key, "value": value, "first": wanted[key]}
        for where, fields in declared.items()
        for key, value in _flat(fields).items()
    ]
    return Check(
        name,
        Table.of("declared", rows),
        equal("first", "value"),
        lambda row: (
            f"{row['where']} has {row['key']} {row['value']}, but {first_place} has {row['first']}."
        ),
        remedy,
        warning,
    )


def _flat(fields: Mapping[str, Any]) -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in fields.items():
        if isinstance(value, list):
            flat |= {f"{key}[{index}]": json.dumps(item) for index, item in enumerate(value)}
        else:
            flat[key] = json.dumps(value)
    return flat


def partition_checks(plan: Plan) -> list[Check]:
    def declared(*keys: str, of: Callable[[Any], bool] = bool) -> dict[str, dict[str, Any]]:
        found = {
            f"partition {p.name!r}": {key: p.facts[key] for key in keys} for p in plan.partitions
        }
        return {where: facts for where, facts in found.items() if of(facts)}

    if len(plan.partitions) == 1:
        return []
    apart = "Publish this one with the others' options, or as another dataset."
    sized = declared("vocab_sizes", of=lambda facts: bool(facts["vocab_sizes"]))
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
            (plan.split_map[split], is_labelled, f"Partition {p.name!r}")
            for p in plan.partitions
            for split, is_labelled in p.facts["labelled"].items()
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


def ids_keep_their_meaning(plan: Plan) -> list[Check]:
    if plan.head is None or (before := plan.head.metadata["rules"])["ids"] == "source":
        return []
    was, now = (
        f"ids {rules['ids']} and modulo {rules['modulo']}"
        for rules in (before, plan.reference.facts)
    )
    number = plan.head.number
    check = Check(
        "ids_keep_their_meaning",
        Table.of("numberings", [{"was": was, "now": now}]),
        equal("was", "now"),
        lambda _: f"Version {number} has {was}, and this one {now}, so the numbering starts anew.",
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
        _published_ids(output),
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
        "Publish its partition again with --rebuild.",
    )
