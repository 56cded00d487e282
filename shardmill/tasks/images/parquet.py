"""Reading a Parquet shard of images: its footer and labels, then its rows in small batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill._errors import ShardmillError, SourceError
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.tasks.images import shards
from shardmill.tasks.images.columns import (
    Columns,
    cell_type,
    choose_columns,
    has_field,
    is_list,
    is_text,
)
from shardmill.tasks.images.shards import Sample
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import what_it_is

MAGIC = b"PAR1"

_BATCH_BYTES = 2 * 2**20
_BATCH_ROWS = 64
_READ_BYTES = 4 * 2**20


class ParquetShard:
    def __init__(self, storage: Storage, file: FileInfo, options: Options) -> None:
        self._storage, self._file, self._url = storage, file, storage.url(file.key)
        with _explained(storage, file):
            parquet = _open(storage, file)
            self._footer, schema = parquet.metadata, parquet.schema_arrow
            self.columns = choose_columns(self._url, schema, options)
            self._type = schema.field(self.columns.image).type
            self._leaves = _leaves(parquet, self.columns.image)
            self._groups = [*map(self._footer.row_group, range(self._footer.num_row_groups))]
            # An empty or null list has one value too, and becomes one rejected sample.
            self._samples = [
                group.column(self._leaves[0]).num_values if is_list(self._type) else group.num_rows
                for group in self._groups
            ]
        shards.check_rows(self._url, max(sum(self._samples), self._footer.num_rows))
        self._check_count(sum(group.num_rows for group in self._groups), self._footer.num_rows)

    def paths(self) -> pa.Array | None:
        cell, leaf = cell_type(self._type), self._leaf("path")
        if not (is_text(cell) or (has_field(cell, "path") and self._may_lack_bytes)):
            return None
        with _explained(self._storage, self._file):
            column = self._read(leaf)
            cells = pa.array(
                [
                    c["path"] if isinstance(c, dict) else c
                    for row in column.to_pylist()
                    for c in _items(row)
                ],
                pa.large_string(),
            )
        self._check_count(len(cells), sum(self._samples))
        return cells

    def label_cells(self) -> pa.ChunkedArray:
        if self.columns.label is None:
            return pa.chunked_array([pa.nulls(sum(self._samples))])
        with _explained(self._storage, self._file):
            cells = self._read(self.columns.label)
            cells.validate(full=True)
            self._check_count(len(cells), self._footer.num_rows)
            if sum(self._samples) != len(cells):
                cells = cells.take(np.repeat(np.arange(len(cells)), self._list_sizes()))
        self._check_count(len(cells), sum(self._samples))
        return cells

    def bounds(self) -> list[int]:
        """A part is whole row groups."""
        bounds, row, size = [0], 0, 0
        for group, samples in zip(self._groups, self._samples, strict=True):
            row, size = row + samples, size + group.total_byte_size
            if row > bounds[-1] and (
                size >= shards.PART_BYTES or row - bounds[-1] >= shards.PART_ROWS
            ):
                bounds.append(row)
                size = 0
        return bounds if bounds[-1] == row else [*bounds, row]

    def reader(self, start: int, stop: int) -> "_Reader":
        firsts = self._first_samples
        groups = range(*np.searchsorted(firsts[:-1], [start, stop]))
        first_row = (
            sum(group.num_rows for group in self._groups[: groups.start])
            if is_list(self._type)
            else start
        )
        return _Reader(self._storage, self._file, self.columns, groups, start, first_row)

    @cached_property
    def _first_samples(self) -> NDArray[np.int64]:
        return np.cumsum([0, *self._samples])

    @property
    def _may_lack_bytes(self) -> bool:
        at = [n for n in self._leaves if self._footer.schema.column(n).name == "bytes"]
        found = (group.column(at[0]).statistics for group in self._groups) if at else [None]
        return any(not (s and s.has_null_count and s.null_count == 0) for s in found)

    def _leaf(self, preferred: str) -> str:
        columns = [self._footer.schema.column(number) for number in self._leaves]
        return str(next((c for c in columns if c.name == preferred), columns[0]).path)

    def _read(self, path: str) -> pa.ChunkedArray:
        return _open(self._storage, self._file).read([path], use_threads=False).column(0)

    def _list_sizes(self) -> NDArray[np.int64]:
        """In small batches, since a list of bare images has nothing smaller to read."""
        batches = _open(self._storage, self._file).iter_batches(
            _BATCH_ROWS, columns=[self._leaf("path")], use_threads=False
        )
        sizes = [np.asarray(pc.list_value_length(b.column(0)).fill_null(0)) for b in batches]
        return np.asarray(np.maximum(np.concatenate(sizes), 1), np.int64)

    def _check_count(self, found: int, expected: int) -> None:
        if found != expected or min(self._samples, default=0) < 0:
            raise SourceError(
                f"{self._url} holds {found:,} rows, but its footer counts {expected:,}. "
                "The file is damaged: copy it again."
            )


@dataclass(frozen=True)
class _Reader:
    storage: Storage
    file: FileInfo
    columns: Columns
    groups: range
    first_sample: int
    first_row: int

    @property
    def _names(self) -> list[str]:
        return [
            n for n in (self.columns.image, self.columns.label, self.columns.text) if n is not None
        ]

    def batches(self) -> Iterator[list[Sample]]:
        at, row, columns = self.first_sample, self.first_row, self.columns
        with _explained(self.storage, self.file, lambda: row):
            parquet = _open(self.storage, self.file)
            lists = is_list(parquet.schema_arrow.field(columns.image).type)
            for index in self.groups:
                group = parquet.metadata.row_group(index)
                rows_that_fit = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = min(max(rows_that_fit, 1), _BATCH_ROWS)
                for batch in parquet.iter_batches(size, [index], self._names, use_threads=False):
                    cells = (
                        [None] * len(batch) if name is None else batch[name].to_pylist()
                        for name in (columns.image, columns.label, columns.text)
                    )
                    samples: list[Sample] = []
                    for cell, label, text in zip(*cells, strict=True):
                        for item, image in enumerate(_items(cell)):
                            in_list = (row, item) if lists else None
                            samples.append(Sample(at, _content(image), label, text, in_list))
                            at += 1
                        row += 1
                    yield samples

    def reads(self) -> tuple[int, int]:
        with _explained(self.storage, self.file):
            parquet = _open(self.storage, self.file)
        leaves = [number for name in self._names for number in _leaves(parquet, name)]
        groups = map(parquet.metadata.row_group, self.groups)
        sizes = [
            group.column(number).total_compressed_size for group in groups for number in leaves
        ]
        return 1 + sum(-(-size // _READ_BYTES) for size in sizes), sum(sizes)


def _items(cell: Any) -> list[Any]:
    return (cell or [None]) if isinstance(cell, list) else [cell]


def _content(cell: Any) -> bytes | str | None:
    found = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
    return found if isinstance(found, bytes | str) else None


def _leaves(parquet: pq.ParquetFile, name: str) -> list[int]:
    """The file's own columns that make up one of the table's."""
    return [at for at, path in enumerate(parquet.reader.column_paths) if path[0] == name]


def _open(storage: Storage, file: FileInfo) -> pq.ParquetFile:
    # Without a buffer size, pyarrow reads a row group's whole column at once.
    return pq.ParquetFile(
        PinnedFile(storage, file),
        buffer_size=_READ_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


@contextmanager
def _explained(
    storage: Storage, file: FileInfo, row: Callable[[], int] | None = None
) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        if isinstance(error, ShardmillError):
            raise
        url, reason = storage.url(file.key), str(error).strip().split("\n")[0].rstrip(".")
        if isinstance(error, MemoryError):
            problem = "is damaged, or has a page that does not fit in memory"
        elif row is not None:
            problem = f"is damaged at or after row {row()} ({reason})"
        else:
            problem = _why_unreadable(storage, file) or f"is damaged ({reason})"
        raise SourceError(f"{url} {problem}. Copy or download it again.") from error


def _why_unreadable(storage: Storage, file: FileInfo) -> str | None:
    if found := what_it_is(storage, file):
        return found
    head = storage.read_range(file.key, 0, min(file.size, 12))
    if not head.startswith(MAGIC):
        return f"is not Parquet: it starts with {head!r}"
    if storage.read_range(file.key, file.size - 4, file.size) != MAGIC:
        return f"is cut short: it ends after {file.size:,} bytes, without a Parquet footer"
    return None
