"""Add up the counts of one range of buckets, and store the keys that are common enough for ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill._errors import StorageError
from shardmill._threads import ordered_map
from shardmill.features.numbering import seeds_of
from shardmill.features.segments import tagged_keys
from shardmill.formats.hash_table import MARKED, HashTable, Ints, Keys, record_bytes, records_in
from shardmill.storage.base import MissingFileError, Storage
from shardmill.store import filenames
from shardmill.store.manifest import decode_table
from shardmill.store.records import digest, sha256
from shardmill.store.vocabularies import IdRange, RareCounts, Segment, Vocabularies, segment_path

Hashes = NDArray[np.uint64]

_READERS = 8


class Stretch(NamedTuple):
    """The bytes of a scan's file that hold some buckets of one run."""

    key: str
    start: int
    stop: int


class Tallied(NamedTuple):
    segment: Segment | None  # Its ranges count from 0, since other tallies also give ids.
    rare: list[RareCounts]


@dataclass(frozen=True)
class Tally:
    dataset: Storage
    build: str
    buckets: tuple[int, int]
    min_counts: Mapping[str, int]  # By vocabulary, in the order of the tags.
    stretches: Mapping[str, Sequence[Stretch]]  # By incoming partition.
    known: Vocabularies  # With only the files that overlap `buckets`.
    verb = "count"
    source_file = None

    @property
    def name(self) -> str:
        return f"count keys of buckets {self.buckets[0]}-{self.buckets[1] - 1}"

    def run(self) -> Tallied:
        names, limits = list(self.min_counts), np.array(list(self.min_counts.values()))
        table, by_partition = self._add_up(seeds := seeds_of(names), limits.max() > 1)
        for keys, _ in tagged_keys(self.dataset, self.known.segments, names):
            table.mark(keys, keys.hashes(seeds))
        keys, totals = records_in(table.heap)
        del table
        # In the order of their hashes, ids do not depend on how the work was divided.
        new = np.flatnonzero(totals < MARKED)
        hashes = keys.take(new).hashes(seeds).view(np.uint64)
        order = np.argsort(hashes)
        new, hashes = new[order], hashes[order]
        counts = totals[new] + self._earlier_counts(hashes, limits.max() > 1)
        is_common = counts >= limits[keys.tags[new]]
        rare, rare_hashes, stored = new[~is_common], hashes[~is_common], []
        for partition, (places, own) in by_partition.items():
            totals.fill(0)
            totals[places] = own
            if len(found := np.flatnonzero(totals[rare])):
                stored.append(self._store_rare(partition, rare_hashes[found], totals[rare[found]]))
        common = new[is_common]
        common = common[np.argsort(keys.tags[common].astype(np.uint16), kind="stable")]
        return Tallied(self._store_keys(keys.take(common)) if len(common) else None, stored)

    def _add_up(self, seeds: Ints, apart: bool) -> tuple[HashTable, dict[str, tuple[Ints, Ints]]]:
        """With `apart`, also return which keys of the table each partition has, and how often."""
        size = sum(s.stop - s.start for own in self.stretches.values() for s in own)
        size = min(size, 2**26)  # Beyond that, most are probably the same keys again.
        table, before, by_partition = HashTable.empty(size // 32, size), np.zeros(0, np.int64), {}
        for partition, stretches in self.stretches.items():
            for data in ordered_map(
                self._read, stretches, 1 if self.dataset.is_local else _READERS
            ):
                keys, counts = records_in(np.frombuffer(data, np.uint8))
                table.add(keys, keys.hashes(seeds), counts)
            if apart:
                totals = records_in(table.heap)[1]
                own = totals - np.pad(before, (0, len(totals) - len(before)))
                places, before = np.flatnonzero(own), totals
                by_partition[partition] = places, own[places]
        return table, by_partition

    def _read(self, stretch: Stretch) -> bytes:
        try:
            return self.dataset.read_range(*stretch)
        except MissingFileError as error:
            raise scan_is_gone(self.dataset, stretch.key) from error

    def _earlier_counts(self, hashes: Hashes, are_needed: bool) -> Ints:
        total = np.zeros(len(hashes), np.int64)
        for file in self.known.rare if are_needed and len(hashes) else ():
            table = decode_table(file.read(self.dataset))
            stored, counts = table["hash"].to_numpy(), table["count"].to_numpy()
            own = slice(hashes.searchsorted(stored[0]), hashes.searchsorted(stored[-1], "right"))
            at = np.searchsorted(stored, hashes[own])
            total[own] += np.where(stored[at] == hashes[own], counts[at], 0)
        return total

    def _store_rare(self, partition: str, hashes: Hashes, counts: Ints) -> RareCounts:
        folder = f"{filenames.SHARDS}/{digest(self.build, 'rare', partition)}"
        table = pa.table({"hash": hashes, "count": counts.astype(np.int32)})
        file = store_table(self.dataset, f"{folder}/rare-{self.buckets[0]:03d}.parquet", table)
        return RareCounts(**file, buckets=self.buckets, partition=partition, keys=len(hashes))

    def _store_keys(self, keys: Keys) -> Segment:
        counts = zip(self.min_counts, np.bincount(keys.tags).tolist(), strict=False)
        ranges = [IdRange(name, 0, count) for name, count in counts if count]
        cells = keys.as_arrow(are_integers=self.known.modulo is not None)
        file = store_segment(self.dataset, digest(self.build, self.buckets), ranges, cells)
        size = int(record_bytes(keys.sizes).sum(dtype=np.int64))
        return Segment(**file, buckets=self.buckets, ranges=ranges, table_bytes=size)


def scan_is_gone(dataset: Storage, key: str) -> StorageError:
    """Another run with this source may have committed, and cleared the file away."""
    return StorageError(f"{dataset.url(key)} is gone. Run again.", transient=True)


def store_segment(
    dataset: Storage, name: str, ranges: Sequence[IdRange], keys: pa.Array
) -> dict[str, Any]:
    numbers = np.arange(len(ranges), dtype=np.int32).repeat([r.keys for r in ranges])
    names = pa.DictionaryArray.from_arrays(numbers, [r.vocabulary for r in ranges])
    return store_table(dataset, segment_path(name), pa.table({"vocabulary": names, "key": keys}))


def store_table(dataset: Storage, path: str, table: pa.Table) -> dict[str, Any]:
    """Write a Parquet file, and return the fields of its `SharedFile`."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        *(table, sink),
        compression="zstd",
        use_dictionary=["vocabulary", "count"],
        column_encoding={"hash": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    )
    data = memoryview(sink.getvalue())
    with dataset.writer(path) as append:
        append(data)
    return {"path": path, "size": len(data), "sha256": sha256(data)}
