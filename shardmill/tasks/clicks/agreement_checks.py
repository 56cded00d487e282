"""Whether the files and the partitions of a click dataset fit together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shardmill._spelling import option
from shardmill._words import some
from shardmill.tasks.clicks.rules import ClickSummary, Rules
from shardmill.tasks.model.checks import Check, Table, agreement, between, each, equal, worded
from shardmill.tasks.model.plan import Plan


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
    one_scale = agreement(
        "partitions_agree_on_dense",
        declared("dense_log", "dense_missing", "dense_add"),
        f"Their dense values would be on two scales. {apart}",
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
        *([] if all(layouts.values()) else [one_scale]),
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
        each(equal("first_sort", "sort"), "change(s) of type"),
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
        worded(between("found", 1, 1), f"a {split} split", f"the splits are {some(plan.splits)}"),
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
        each(between("sorts", 1, 1), "partly labelled split(s)"),
        lambda row: f"{row['with']} has labels, and {row['without']} of the same split has none.",
        "Put the file without labels in a split of its own, such as test.",
    )
