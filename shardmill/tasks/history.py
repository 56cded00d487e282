"""What each source shard became in the newest version."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from shardmill.store import layout
from shardmill.store.records import Shard
from shardmill.store.versions import Version
from shardmill.tasks.kind import PartRows, Rejection


def rows_by_key(head: Version, schema: pa.Schema) -> dict[str, PartRows]:
    manifest = head.table(layout.MANIFEST)
    files = manifest.select(schema.names).cast(schema)
    groups = (
        manifest.select(["partition", "shard"])
        .append_column("at", pa.array(np.arange(len(manifest))))
        .group_by(["partition", "shard"])
        .aggregate([("at", "min"), ("at", "count")])
    )
    ranges = {
        (g["partition"], g["shard"]): (g["at_min"], g["at_count"]) for g in groups.to_pylist()
    }

    rejected = defaultdict(list)
    for item in head.table(layout.REJECTED).to_pylist():
        fields = (item[name] for name in Rejection._fields)
        rejected[item["partition"], item["shard"]].append(Rejection(*fields))

    def rows(partition: str, shard: Shard) -> PartRows:
        place = (partition, shard.name)
        return PartRows(files.slice(*ranges.get(place, (0, 0))), rejected[place])

    return {
        shard.key: rows(partition.name, shard)
        for partition in head.build.partitions
        for shard in partition.shards
    }
