"""The keys of metadata.json that every kind has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store.manifest import row_ranges
from shardmill.store.records import Partition
from shardmill.tasks.model.kind import Draft


def describe(
    draft: Draft, partitions: Sequence[Partition], manifest: pa.Table, stored: Mapping[str, str]
) -> dict[str, Any]:
    """Return the metadata.json that a version of just these partitions would have."""
    plan, published = draft.plan, totals(manifest, "rows", "split")
    return {
        "format_version": draft.format_version,
        "kind": plan.kind.name,
        **row_counts({split: published[split,] for split in plan.splits_of(partitions)}),
        "partitions": [partition.name for partition in partitions if partition.name],
        **draft.describer.metadata(partitions, manifest, stored),
    }


def row_counts(rows: Mapping[str, int]) -> dict[str, Any]:
    # Training scripts read the train and test totals whether or not both splits exist.
    always = {"train": 0, "test": 0, **rows}
    return {**{f"total_{split}_samples": n for split, n in always.items()}, "splits": dict(rows)}


def totals(table: pa.Table, column: str, *keys: str) -> Counter[tuple[Any, ...]]:
    """Sum `column` for each combination of `keys`."""
    sums = table.group_by(list(keys), use_threads=False).aggregate([(column, "sum")]).to_pydict()
    groups = zip(*(sums[key] for key in keys), strict=True)
    return Counter(dict(zip(groups, sums[f"{column}_sum"], strict=True)))


def sums_by(manifest: pa.Table, *keys: str) -> pa.Table:
    """Sum the rows, bytes and any clicks by `keys`, in the manifest's order."""
    summed = [name for name in ("rows", "size", "clicks") if name in manifest.column_names]
    ranges = row_ranges(manifest, *keys)
    columns: dict[str, Any] = {key: [group[at] for group in ranges] for at, key in enumerate(keys)}
    for name in summed:
        sums = (pc.sum(manifest[name].slice(*where)).as_py() for where in ranges.values())
        columns[name] = np.fromiter(sums, np.int64)
    if "clicks" in columns:
        columns["click_rate"] = columns["clicks"] / np.maximum(columns["rows"], 1)
    return pa.table(columns)
