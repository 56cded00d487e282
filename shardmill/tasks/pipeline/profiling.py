"""The second stage: learn each shard's rows, parts and labels, with a first pass if need be."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from shardmill._threads import ordered_map
from shardmill.storage.base import Storage
from shardmill.store.records import Partition, Shard, SourceFile, digest
from shardmill.store.versions import Version
from shardmill.tasks.model.gaps import blaming
from shardmill.tasks.model.kind import Scan, ScanResults, SourceProfile
from shardmill.tasks.model.parts import RunTasks
from shardmill.tasks.model.plan import Incoming
from shardmill.tasks.model.reader import SourceShard
from shardmill.tasks.pipeline.snapshot import SourceSnapshot


class Profiled(NamedTuple):
    incoming: Incoming
    profile: SourceProfile


class _BlamedScan:
    """A scan whose errors say which partition they are about."""

    def __init__(self, partition: str, scan: Scan) -> None:
        self._partition, self._scan = partition, scan
        self.name, self.verb = scan.name, scan.verb
        self.dataset, self.source_file = scan.dataset, scan.source_file

    def run(self) -> list[int]:
        with blaming(self._partition):
            return self._scan.run()


def profile_sources(
    snapshots: Sequence[SourceSnapshot], dataset: Storage, head: Version | None, run: RunTasks
) -> dict[str, Profiled]:
    """Profile each source, and return them by partition name. All their scans run together."""
    partitions = head.build.partitions if head else []
    stored = {shard.content: shard.scanned for p in partitions for shard in p.shards}
    scanned: dict[str, dict[str, list[list[int]]]] = {snapshot.name: {} for snapshot in snapshots}
    wanted = []
    for snapshot in snapshots:
        for name, content in snapshot.contents.items():
            if content in stored and not snapshot.options.rebuild:
                scanned[snapshot.name][name] = stored[content]
            else:
                wanted.append((snapshot, name))

    def scans_of(item: tuple[SourceSnapshot, str]) -> list[tuple[str, str, Scan]]:
        snapshot, name = item
        with blaming(snapshot.name):
            found = snapshot.source.scans(name, snapshot.contents[name], dataset)
        return [(snapshot.name, name, scan) for scan in found]

    threads = max((snapshot.listing.storage.concurrency for snapshot in snapshots), default=1)
    scans = list(chain.from_iterable(ordered_map(scans_of, wanted, threads)))
    keys = defaultdict(list)
    results = run([_BlamedScan(partition, scan) for partition, _, scan in scans], "Scanning")
    for (partition, shard, scan), result in zip(scans, results, strict=True):
        scanned[partition].setdefault(shard, []).append(result)
        if scan.key:
            keys[partition].append(scan.key)

    def profile(snapshot: SourceSnapshot) -> Profiled:
        with blaming(snapshot.name):
            found = snapshot.source.profile(scanned[snapshot.name])
        partition = _partition(snapshot, found, scanned[snapshot.name])
        own_keys = keys.get(snapshot.name, [])
        return Profiled(
            Incoming(partition, snapshot.listing, found.checks, found.notes, own_keys), found
        )

    profiled = ordered_map(profile, snapshots, threads if len(snapshots) > 1 else 1)
    return {item.incoming.partition.name: item for item in profiled}


def _partition(snapshot: SourceSnapshot, profile: SourceProfile, scanned: ScanResults) -> Partition:
    whole = profile.is_one_whole and (snapshot.name, snapshot.content)

    def record(shard: SourceShard[object]) -> Shard:
        bounds, content = profile.bounds[shard.name], snapshot.contents[shard.name]
        return Shard(
            name=shard.name,
            source_split=shard.split,
            files=[
                SourceFile(name=f.key, size=f.size, fingerprint=snapshot.fingerprints[f.key])
                for f in shard.group.files
            ],
            content=content,
            key=digest(content, bounds, whole or profile.readings.get(shard.name)),
            bounds=bounds,
            scanned=list(scanned.get(shard.name, [])),
        )

    return Partition(
        name=snapshot.name,
        source=snapshot.listing.location,
        settings=snapshot.source.settings,
        content=snapshot.content,
        gate=snapshot.gate,
        shards=[*map(record, snapshot.shards)],
        facts=profile.summary.model_dump(),
    )
