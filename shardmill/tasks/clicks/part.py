"""One part of a Criteo shard: screen the rows, encode them, decode them again, and store them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.formats.click_records import Rows, decode, encode
from shardmill.formats.jit import Bytes
from shardmill.formats.tfrecord import RecordError
from shardmill.storage.base import FileInfo, MissingFileError, Storage
from shardmill.tasks.clicks import validate_kernels as screen
from shardmill.tasks.clicks.counting import Counting
from shardmill.tasks.clicks.rules import (
    DENSE_COLUMNS,
    ID_COLUMNS,
    Chunk,
    Chunks,
    Piece,
    Reader,
    Rules,
)
from shardmill.tasks.clicks.schema import BLOCK_ROWS, SCHEMA, even_bounds
from shardmill.tasks.clicks.validate import Sieve
from shardmill.tasks.clicks.vocabulary import Vocabulary
from shardmill.tasks.model.kind import Cost, PartRows, Span

_RECORD_BYTES, _BYTES_AN_ID = 118, 2  # For estimates.


@dataclass(frozen=True)
class Reading:
    """Where a part's rows come from."""

    reader: Reader
    piece: Piece
    before: Piece
    vocabulary: Vocabulary | None

    def chunks(self) -> Chunks:
        return self.reader.chunks(self.piece.start, self.piece.stop, self.before)


@dataclass(frozen=True)
class CriteoPart:
    """It is one file, unless its source cannot be read from the middle, as gzip cannot."""

    span: Span
    dataset: Storage
    folder: str
    variant: str
    reading: Reading | None  # None in a partition that is only kept.
    most_listed: int  # For each check. A wrong vocabulary can reject billions of rows.

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        return (self.reading.reader.storage, self.reading.reader.files[0]) if self.reading else None

    def adopt(self, earlier: PartRows) -> PartRows | None:
        files = earlier.files.to_pylist()
        for old in files:
            found = self.dataset.stat(old["path"])
            if not found or found.size != old["size"]:
                return None
        if self.is_in_place(earlier):
            return earlier
        moved = [old | {"path": self._own(old["path"])} for old in files]
        try:
            for old, new in zip(files, moved, strict=True):
                self.dataset.copy(old["path"], new["path"])
        except MissingFileError:
            return None
        return PartRows(pa.Table.from_pylist(moved, SCHEMA), earlier.rejected)

    def is_in_place(self, earlier: PartRows) -> bool:
        return all(path == self._own(path) for path in earlier.files["path"].to_pylist())

    def cost(self) -> Cost:
        reading = self.reading
        assert reading is not None, "Kept parts are shared by reference, never converted."
        requests, size = reading.reader.reads(reading.piece.start, reading.piece.stop)
        record = _RECORD_BYTES + _BYTES_AN_ID * reading.reader.rules.id_width
        sizes = [(stop - start) * record for start, stop in pairwise(self._cuts)]
        piece = reading.reader.chunk_rows * record
        writes = sum(self.dataset.write_requests(size, piece) for size in sizes)
        return Cost(requests, size, writes, sum(sizes))

    def convert(self) -> PartRows:
        reading, cuts = self.reading, self._cuts
        assert reading is not None, "Kept parts are shared by reference, never converted."
        rules = reading.reader.rules
        sieve, entries = Sieve(rules, reading.vocabulary, self.most_listed), []
        for number, pieces in groupby(_by_file(reading.chunks(), sieve, cuts), itemgetter(0)):
            more = f"-{number:05d}" if len(cuts) > 2 else ""
            path = f"{self.folder}/part-{self.span.index:05d}{more}.tfrecord"
            tally = _Tally(rules, cuts[number + 1] - cuts[number])
            with self.dataset.writer(path) as append:
                for _, rows, clipped in pieces:
                    records, starts = encode(rows)
                    tally.add(rows, records, starts, clipped)
                    append(records.data)
            entries.append({"row": cuts[number], "path": path, **tally.entry()})
        sound = not any(entry["mismatched_rows"] for entry in entries)
        files = pa.Table.from_pylist(entries, SCHEMA)
        return PartRows(files, sorted(sieve.listed), sieve.unlisted, sound)

    @property
    def _cuts(self) -> list[int]:
        """The first row of each file, and the end."""
        return [self.span.start + row for row in even_bounds(self.span.stop - self.span.start)]

    def _own(self, path: str) -> str:
        return f"{self.folder}/{path.rpartition('/')[2]}"


def _by_file(
    chunks: Iterator[Chunk], sieve: Sieve, cuts: list[int]
) -> Iterator[tuple[int, Rows, int]]:
    """Each file's number, with some of its good rows and how many values of them were clipped."""
    for chunk in chunks:
        rows, good, clipped = sieve.good_rows(chunk)
        # Rows past the last cut stay in the last file, for the gate to count.
        edges = np.clip(np.array(cuts[1:-1], np.int64) - chunk.first_row, 0, len(good)).tolist()
        for number, (start, stop) in enumerate(pairwise([0, *edges, len(good)])):
            if start < stop:
                some = good[start:stop]
                chosen = slice(start, stop) if some.all() else start + np.flatnonzero(some)
                yield (
                    number,
                    rows.take(chosen),
                    0 if clipped is None else int(clipped[chosen].sum()),
                )


def load_kernels() -> None:
    """Compile or load them once, before threads need them all at the same moment."""
    rules = Rules(dense_log=True)
    raw = [np.zeros(shape, np.int32) for shape in (1, (1, DENSE_COLUMNS), (1, ID_COLUMNS))]
    rows, _, _ = Sieve(rules, None, 0).good_rows(Chunk(0, raw[0], raw[1], raw[2], lambda *_: ""))
    _Tally(rules, 1).add(rows, *encode(rows), 0)


class _Tally:
    """A file's manifest entry. Its statistics come from decoding the very bytes that are stored."""

    def __init__(self, rules: Rules, expected_rows: int) -> None:
        self._counting = Counting(rules.hotness_per_table, expected_rows)
        self._hash, self._hotness = hashlib.sha256(), rules.hotness_per_table
        self._rows = self._size = self._clicks = self._clipped = self._mismatched = 0
        self._offsets: list[int] = []
        self._highest_ids = np.full(rules.id_width, -1, np.int64)

    def add(self, rows: Rows, records: Bytes, starts: NDArray[np.int64], clipped: int) -> None:
        decoded = Rows.empty(len(starts), rows.dense.shape[1], len(self._highest_ids))
        try:
            decode(records, decoded)
        except RecordError:
            self._mismatched += len(starts)
        else:
            self._mismatched += screen.differing_rows(*decoded, *rows)
            self._clicks += int(np.count_nonzero(decoded.labels == 1))
            screen.raise_maxima(decoded.ids, self._highest_ids)
            self._counting.add(decoded)
        self._hash.update(records.data)
        self._offsets += (starts[-self._rows % BLOCK_ROWS :: BLOCK_ROWS] + self._size).tolist()
        self._rows += len(starts)
        self._size += len(records)
        self._clipped += clipped

    def entry(self) -> dict[str, Any]:
        tables = np.cumsum([0, *self._hotness[:-1]])
        return {
            "rows": self._rows,
            "size": self._size,
            "sha256": self._hash.hexdigest(),
            "block_rows": BLOCK_ROWS,
            "block_offsets": self._offsets,
            "clicks": self._clicks,
            "clipped_values": self._clipped,
            "highest_ids": np.maximum.reduceat(self._highest_ids, tables).tolist(),
            "mismatched_rows": self._mismatched,
            **self._counting.entry(),
        }
