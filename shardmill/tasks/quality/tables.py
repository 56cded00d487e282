"""The tables that a user's suite may check. docs/own-checks.md lists their columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store.manifest import row_ranges
from shardmill.tasks.model.plan import Output, Plan

COMMON_TABLES = ("manifest", "splits", "partitions", "rejected")


def tables_for_suites(plan: Plan, output: Output) -> dict[str, pa.Table]:
    manifest = output.manifest.drop_columns(list(plan.kind.statistics))
    return {
        "manifest": manifest.select(
            [f.name for f in manifest.schema if not pa.types.is_list(f.type)]
        ),
        "splits": sums_by(manifest, "split"),
        "partitions": sums_by(manifest, "split", "partition"),
        "rejected": output.rejected,
        **output.tables,
    }


def sums_by(manifest: pa.Table, *keys: str) -> pa.Table:
    """In the manifest's order."""
    summed = [name for name in ("rows", "size", "clicks") if name in manifest.column_names]
    ranges = row_ranges(manifest, *keys)
    columns: dict[str, Any] = {key: [group[at] for group in ranges] for at, key in enumerate(keys)}
    for name in summed:
        sums = (pc.sum(manifest[name].slice(*where)).as_py() for where in ranges.values())
        columns[name] = np.fromiter(sums, np.int64)
    if "clicks" in columns:
        columns["click_rate"] = columns["clicks"] / np.maximum(columns["rows"], 1)
    return pa.table(columns)
