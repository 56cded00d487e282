"""What the newest version already accepted, which an unattended run does not judge again."""

from collections import Counter
from collections.abc import Iterable

from shardmill.store import filenames
from shardmill.store.manifest import ON_PURPOSE
from shardmill.store.records import Partition
from shardmill.store.versions import Version


def accepted(head: Version | None, incoming: Iterable[Partition]) -> dict[str, int]:
    """Map each incoming partition whose data `head` holds already to its rejected rows."""
    stored = {p.name: _data(p) for p in head.build.partitions} if head else {}
    same = [p.name for p in incoming if stored.get(p.name) == _data(p)]
    if not (head and same):
        return {}
    rows = head.table(filenames.REJECTED, ["partition", "check"]).to_pylist()
    faulty = Counter(row["partition"] for row in rows if row["check"] not in ON_PURPOSE)
    return {name: faulty[name] for name in same}


def _data(partition: Partition) -> list[str]:
    # Not the partition's own digest, which changes when a test day becomes train.
    return sorted(shard.content for shard in partition.shards)
