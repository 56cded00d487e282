"""One TFRecord part: screen the rows, encode them, decode them again, and store the file."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._threads import ordered_map
from shardmill.formats.criteo_records import ID_COLUMNS, Rows, decode, encode
from shardmill.formats.dense import dense_features
from shardmill.formats.machine import Bytes
from shardmill.formats.tfrecord import RecordError
from shardmill.store.storage import FileInfo, MissingFileError, Storage
from shardmill.tasks.criteo import screen
from shardmill.tasks.criteo.binaries import Binaries, Declared
from shardmill.tasks.criteo.schema import (
    BLOCK_ROWS,
    DENSE_IS_FINITE,
    IDS_IN_VOCABULARY,
    LABELS_ARE_BINARY,
    SCHEMA,
)
from shardmill.tasks.kind import Cost, PartRows, Rejection, Span

# Locally a chunk stays in the CPU's cache; remotely it must be worth a request.
_LOCAL_CHUNK_ROWS = 8192
_REMOTE_CHUNK_ROWS = 32768
_REMOTE_READERS = 2
_USUAL_RECORD_BYTES = 170

_CHECKS = {
    screen.BAD_LABEL: LABELS_ARE_BINARY,
    screen.BAD_DENSE: DENSE_IS_FINITE,
    screen.BAD_ID: IDS_IN_VOCABULARY,
}


@dataclass(frozen=True)
class CriteoPart:
    span: Span
    dataset: Storage
    path: str
    binaries: Binaries | None  # None in a partition that is only kept.
    most_listed: int  # For each check. A wrong vocabulary can reject billions of rows.

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        return (self.binaries.storage, self.binaries.files[0]) if self.binaries else None

    def adopt(self, earlier: PartRows) -> PartRows | None:
        [old] = earlier.files.to_pylist()
        found = self.dataset.stat(old["path"])
        if not found or found.size != old["size"]:
            return None
        if self.is_in_place(earlier):
            return earlier
        try:
            self.dataset.copy(old["path"], self.path)
        except MissingFileError:
            return None
        return PartRows(pa.Table.from_pylist([old | {"path": self.path}], SCHEMA), earlier.rejected)

    def is_in_place(self, earlier: PartRows) -> bool:
        return bool(earlier.files["path"][0].as_py() == self.path)

    def cost(self) -> Cost:
        binaries, rows = self.binaries, self.span.stop - self.span.start
        assert binaries is not None, "Kept parts are shared by reference, never converted."
        chunk, size = _chunk_rows(binaries), rows * _USUAL_RECORD_BYTES
        reads = len(binaries.files) * -(-rows // chunk)
        writes = self.dataset.write_requests(size, chunk * _USUAL_RECORD_BYTES)
        return Cost(reads, rows * sum(binaries.row_bytes), writes, size)

    def convert(self) -> PartRows:
        binaries, span = self.binaries, self.span
        assert binaries is not None, "Kept parts are shared by reference, never converted."
        step = _chunk_rows(binaries)
        chunks = ordered_map(
            lambda start: (start, binaries.read(start, min(start + step, span.stop))),
            range(span.start, span.stop, step),
            1 if binaries.storage.is_local else _REMOTE_READERS,
        )
        sieve, tally = _Sieve(binaries.declared, self.most_listed), _Tally()
        with self.dataset.writer(self.path) as append:
            for start, raw in chunks:
                rows = sieve.good_rows(start, *raw)
                records, starts = encode(rows)
                tally.add(rows, records, starts)
                append(records.data)
        entry = {"row": span.start, "path": self.path, **tally.entry()}
        files = pa.Table.from_pylist([entry], SCHEMA)
        return PartRows(files, sorted(sieve.listed), sieve.unlisted, sound=not tally.mismatched)


def _chunk_rows(binaries: Binaries) -> int:
    return _LOCAL_CHUNK_ROWS if binaries.storage.is_local else _REMOTE_CHUNK_ROWS


def to_rows(labels: NDArray[Any], dense: NDArray[Any], ids: NDArray[Any], *, log: bool) -> Rows:
    if ids.dtype.kind == "f":
        ids = np.where((ids == np.floor(ids)) & (np.abs(ids) < 2**62), ids, -1)
    return Rows(dense_features(dense, log=log), ids.astype(np.int64), labels[:, 0].astype("f4"))


def load_kernels() -> None:
    """Compile or load them once, before threads need them all at the same moment."""
    raw = [np.zeros((1, columns), np.int32) for columns in (1, 13, ID_COLUMNS)]
    rows = to_rows(*raw, log=True)
    screen.screen(*rows, np.ones(ID_COLUMNS, np.int64), np.empty(1, np.uint8))
    _Tally().add(rows, *encode(rows))


class _Sieve:
    """Keeps the rows that may be published, and says why the others may not."""

    def __init__(self, declared: Declared, most_listed: int) -> None:
        self._declared = declared
        self._vocab_sizes = np.array(declared.vocab_sizes, np.int64)
        self._room = dict.fromkeys(_CHECKS, most_listed)
        self.listed: list[Rejection] = []
        self.unlisted: Counter[str] = Counter()

    def good_rows(self, first_row: int, *raw: NDArray[Any]) -> Rows:
        rows = to_rows(*raw, log=self._declared.dense_log)
        verdicts = np.empty(len(rows.labels), np.uint8)
        if not screen.screen(*rows, self._vocab_sizes, verdicts):
            return rows
        for verdict, check in _CHECKS.items():
            bad = np.flatnonzero(verdicts == verdict)
            shown = bad[: self._room[verdict]].tolist()
            self._room[verdict] -= len(shown)
            self.unlisted += Counter({check: len(bad) - len(shown)})
            self.listed += [
                Rejection(first_row + at, None, check, self._reason(verdict, rows, raw, at))
                for at in shown
            ]
        return rows.take(verdicts == screen.GOOD)

    def _reason(self, verdict: int, rows: Rows, raw: tuple[NDArray[Any], ...], at: int) -> str:
        labels, dense, ids = (values[at] for values in raw)
        if verdict == screen.BAD_LABEL:
            other = "float32" if labels.dtype.kind == "i" else "int32"
            hint = f" (it is 1 if read as {other})" if labels.view(other)[0] == 1 else ""
            return f"label.bin has {labels[0]}, not 0 or 1{hint}"
        if verdict == screen.BAD_DENSE:
            column = int(np.argmin(np.isfinite(rows.dense[at])))
            value = "log(x + 3)" if self._declared.dense_log else "it"
            return f"dense.bin has {dense[column]} in column {column}, so {value} is not finite"
        column = int(np.argmax((rows.ids[at] < 0) | (rows.ids[at] >= self._vocab_sizes)))
        return (
            f"category.bin has {ids[column]} in column {column}, "
            f"whose ids run from 0 to {self._vocab_sizes[column] - 1}"
        )


class _Tally:
    """A part's manifest entry. Its statistics come from decoding the very bytes that are stored."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._rows = self._size = self._clicks = self.mismatched = 0
        self._offsets: list[int] = []
        self._highest_ids = np.full(ID_COLUMNS, -1, np.int64)

    def add(self, rows: Rows, records: Bytes, starts: NDArray[np.int64]) -> None:
        decoded = Rows.empty(len(starts))
        try:
            decode(records, decoded)
        except RecordError:
            self.mismatched += len(starts)
        else:
            self.mismatched += screen.differing_rows(*decoded, *rows)
            self._clicks += int(np.count_nonzero(decoded.labels))
            screen.raise_maxima(decoded.ids, self._highest_ids)
        self._hash.update(records.data)
        self._offsets += (starts[-self._rows % BLOCK_ROWS :: BLOCK_ROWS] + self._size).tolist()
        self._rows += len(starts)
        self._size += len(records)

    def entry(self) -> dict[str, Any]:
        return {
            "rows": self._rows,
            "size": self._size,
            "sha256": self._hash.hexdigest(),
            "block_rows": BLOCK_ROWS,
            "block_offsets": self._offsets,
            "clicks": self._clicks,
            "highest_ids": self._highest_ids.tolist(),
            "mismatched_rows": self.mismatched,
        }
