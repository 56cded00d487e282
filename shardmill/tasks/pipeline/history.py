"""What each source shard became in the newest version."""

from collections import defaultdict

import pyarrow as pa

from shardmill.store import filenames
from shardmill.store.manifest import ORIGIN_FIELDS, read_files, row_ranges
from shardmill.store.versions import Version
from shardmill.tasks.model.parts import PartRows, Rejection
from shardmill.tasks.model.plan import PlacedShard


class History:
    """Call it with a shard of the next version."""

    def __init__(self, head: Version | None, schema: pa.Schema) -> None:
        self._rows: dict[str, dict[tuple[str, str], PartRows]] = defaultdict(dict)
        if head is None:
            return
        manifest = read_files(head, pa.schema([*ORIGIN_FIELDS, *schema]))
        files = manifest.drop_columns([field.name for field in ORIGIN_FIELDS])
        ranges = row_ranges(manifest, "partition", "shard")
        rejected = defaultdict(list)
        for item in head.table(filenames.REJECTED).to_pylist():
            fields = (item.get(name) for name in Rejection._fields)
            rejected[item["partition"], item["shard"]].append(Rejection(*fields))
        for partition in head.build.partitions:
            for shard in partition.shards:
                place = (partition.name, shard.name)
                own = files.slice(*ranges.get(place, (0, 0)))
                self._rows[shard.key][place] = PartRows(own, rejected[place])

    def __call__(self, placed: PlacedShard) -> PartRows | None:
        """Return the shard's own rows, or else the rows of a shard with the same content."""
        twins = self._rows.get(placed.shard.key, {})
        return twins.get(placed.place) or next(reversed(twins.values()), None)
