"""The tables that a user's suite may check. docs/guides/own-checks.md lists their columns."""

import pyarrow as pa

from shardmill.store.manifest import without_carried
from shardmill.tasks.model.metadata import sums_by
from shardmill.tasks.model.plan import Output, Plan

COMMON_TABLES = ("manifest", "splits", "partitions", "rejected")


def tables_for_suites(plan: Plan, output: Output) -> dict[str, pa.Table]:
    manifest = without_carried(output.manifest).drop_columns(list(plan.kind.statistics))
    return {
        "manifest": manifest.select(
            [f.name for f in manifest.schema if not pa.types.is_list(f.type)]
        ),
        "splits": sums_by(manifest, "split"),
        "partitions": sums_by(manifest, "split", "partition"),
        "rejected": output.rejected,
        **output.tables,
    }
