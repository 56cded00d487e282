"""A first pass over raw rows that counts their keys.

Its file is runs of hash table records, each run in the order of the buckets, and then int64 words:
where each bucket of each run starts, the piece, the number of runs, and a checksum of all before.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from shardmill.features.numbering import Numbering
from shardmill.formats.hash_table import HashTable, Ints, by_bucket
from shardmill.storage.base import FileInfo, MissingFileError, Storage
from shardmill.store import filenames
from shardmill.store.records import WITH_VOCABULARIES, digest
from shardmill.store.vocabularies import BUCKETS
from shardmill.tasks.clicks.chunks import Chunk, Piece
from shardmill.tasks.clicks.readers.base import ClickShard
from shardmill.tasks.clicks.validate import Validator

_TAIL_WORDS = len(Piece._fields) + 2


def counts_key(content: str, start: int, stop: int) -> str:
    return f"{filenames.RECEIPTS}/v{WITH_VOCABULARIES}-{digest(content, start, stop)}-counts"


class Runs(NamedTuple):
    piece: Piece
    edges: Ints  # [runs, BUCKETS + 1]: where each bucket starts in the file, and the run's end.


@dataclass(frozen=True)
class CountScan:
    name: str
    shard: ClickShard
    start: int
    stop: int
    dataset: Storage
    key: str
    run_bytes: int
    verb = "scan"

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.shard.source_file

    def run(self) -> list[int]:
        if _is_whole(self.dataset, self.key) and (runs := read_runs(self.dataset, self.key)):
            return list(runs.piece)
        numbering, checksum = Numbering(self.shard.rules.id_columns), xxhash.xxh3_64()
        edges, size, progress = [], 0, [0, 0]
        with self.dataset.writer(self.key) as append:
            for table in self._tables(numbering, progress):
                heap, own = by_bucket(table.heap, numbering.seeds)
                edges.append(size + own)
                size += len(heap)
                checksum.update(heap.data)
                append(heap.data)
            piece = Piece(self.start, self.stop, *progress)
            tail = np.concatenate([*edges, piece, [len(edges)]]).tobytes()
            checksum.update(tail)
            append(tail + checksum.digest())
        return list(piece)

    def _tables(self, numbering: Numbering, progress: list[int]) -> Iterator[HashTable]:
        """Yield each table as it fills up, and keep the rows and lines so far in `progress`."""
        validator, table = (
            Validator(self.shard.rules, None, 0),
            HashTable.empty(heap_bytes=2 * self.run_bytes),
        )
        for batch in self.shard.batches(self.start, self.stop):
            chunk = Chunk(self.shard, batch)
            progress[:] = progress[0] + len(chunk), chunk.lines
            keys = numbering.keys(chunk.keys, len(chunk))
            is_good = validator.good_rows(chunk)[1]  # Others are not counted.
            table.add(keys, keys.hashes(numbering.seeds), numbering.for_each_key(is_good))
            if len(table.heap) >= self.run_bytes:
                yield table
                table.clear()
        yield table


def read_runs(dataset: Storage, key: str) -> Runs | None:
    def words(count: int, end: int) -> Ints:
        return np.frombuffer(dataset.read_range(key, end - 8 * count, end), np.int64)

    with suppress(MissingFileError):
        if file := dataset.stat(key):
            *piece, runs, _ = words(_TAIL_WORDS, file.size).tolist()
            edges = words(runs * (BUCKETS + 1), file.size - 8 * _TAIL_WORDS)
            return Runs(Piece(*piece), edges.reshape(runs, -1))
    return None


def _is_whole(dataset: Storage, key: str) -> bool:
    """Check the file of an earlier run, which a power cut may have damaged."""
    with suppress(MissingFileError):
        if (file := dataset.stat(key)) and (end := file.size - 8) > 0:
            checksum = xxhash.xxh3_64()
            for block in dataset.read_blocks(FileInfo(key, end, "")):
                checksum.update(block)
            return checksum.digest() == dataset.read_range(key, end, file.size)
    return False
