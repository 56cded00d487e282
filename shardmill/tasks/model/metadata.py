"""The keys of metadata.json that every kind has."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardmill.store.records import FORMAT_VERSION
from shardmill.tasks.model.kind import Plan


def describe(plan: Plan, manifest: pa.Table) -> dict[str, Any]:
    published = totals(manifest, "rows", "split")
    return {
        "format_version": FORMAT_VERSION,
        "kind": plan.kind.name,
        **row_counts({split: published[split,] for split in plan.splits}),
        "partitions": [partition.name for partition in plan.partitions if partition.name],
        **plan.kind.describe(plan, manifest),
    }


def row_counts(rows: Mapping[str, int]) -> dict[str, Any]:
    # Training scripts read the train and test totals whether or not both splits exist.
    always = {"train": 0, "test": 0, **rows}
    return {**{f"total_{split}_samples": n for split, n in always.items()}, "splits": dict(rows)}


def source_rows(plan: Plan) -> dict[str, int]:
    rows = dict.fromkeys(plan.splits, 0)
    for placed in plan.shards:
        rows[placed.split] += placed.shard.rows
    return rows


def totals(table: pa.Table, column: str, *keys: str) -> Counter[tuple[Any, ...]]:
    """The sum of `column` for each combination of `keys`."""
    sums = table.group_by(list(keys)).aggregate([(column, "sum")]).to_pydict()
    groups = zip(*(sums[key] for key in keys), strict=True)
    return Counter(dict(zip(groups, sums[f"{column}_sum"], strict=True)))
