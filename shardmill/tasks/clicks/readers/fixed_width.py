"""Rows of a fixed width, which split binaries, 160-byte records and NumPy arrays all are."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._threads import ordered_map
from shardmill.features.criteo import keys_of
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Role, Schema
from shardmill.tasks.clicks.readers.base import ClickShard, click_batch, even_bounds
from shardmill.tasks.clicks.readers.binary_metadata import Declared
from shardmill.tasks.clicks.rules import Rules

_ROLES: tuple[Role, ...] = ("label", "dense", "categorical")
_REMOTE_BATCH_ROWS = 32768  # Worth a request.
_REMOTE_READERS = 2


class Field(NamedTuple):
    """Where the labels, the dense values or the ids lie in a file."""

    file: FileInfo
    dtype: np.dtype[Any]
    width: int
    row_bytes: int
    within_row: int = 0
    header_bytes: int = 0

    @classmethod
    def alone(cls, file: FileInfo, dtype: Any, width: int, header_bytes: int = 0) -> "Field":
        kind = np.dtype(dtype)
        return cls(file, kind, width, kind.itemsize * width, header_bytes=header_bytes)

    @property
    def rows(self) -> int:
        return (self.file.size - self.header_bytes) // self.row_bytes


@dataclass(frozen=True)
class FixedWidth(ClickShard):
    storage: Storage
    fields: tuple[Field, Field, Field]  # The labels, the dense values and the ids.
    schema: Schema
    rules: Rules
    rows: int
    part_rows: int
    metadata_url: str | None = None
    declared: Declared | None = None

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.storage, self.fields[0].file

    @property
    def is_one_file(self) -> bool:
        return len({field.file for field in self.fields}) == 1

    @property
    def is_labelled(self) -> bool:
        return self.declared is None or self.declared.labelled

    @property
    def is_whole(self) -> bool:
        return all(field.file.size == self.expected_size(field) for field in self.fields)

    @property
    def batch_rows(self) -> int:
        rows = super().batch_rows if self.storage.is_local else _REMOTE_BATCH_ROWS
        return max(rows * len(self.rules.hotness_per_table) // self.rules.id_width, 1)

    def expected_size(self, field: Field) -> int:
        return field.header_bytes + self.rows * field.row_bytes

    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(even_bounds(self.rows, self.part_rows)))

    def read(self, start: int, stop: int) -> list[NDArray[Any]]:
        """Return the labels, dense values and ids as they are stored, each as [rows, width]."""
        data: dict[str, bytes] = {}
        arrays = []
        for field in self.fields:
            file = field.file
            if file.key not in data:
                first, last = (field.header_bytes + row * field.row_bytes for row in (start, stop))
                data[file.key] = self.storage.read_range(file.key, first, last, file.stamp)
            rows = np.frombuffer(data[file.key], field.dtype).reshape(stop - start, -1)
            values = rows[:, field.within_row : field.within_row + field.width]
            arrays.append(values.astype(field.dtype.newbyteorder("="), copy=False))
        return arrays

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        def read(first: int) -> pa.RecordBatch:
            labels, dense, ids = self.read(first, min(first + self.batch_rows, stop))
            ids = keys_of(ids, self.rules.modulo) if self.rules.modulo else ids
            return click_batch(labels[:, 0] if self.is_labelled else None, dense, ids)

        readers = 1 if self.storage.is_local else _REMOTE_READERS
        return ordered_map(read, range(start, stop, self.batch_rows), readers)

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        sizes = {field.file.key: field.row_bytes for field in self.fields}.values()
        return len(sizes) * -(-(stop - start) // self.batch_rows), (stop - start) * sum(sizes)

    def place(self, role: Role) -> str:
        return posixpath.basename(self.fields[_ROLES.index(role)].file.key)


def agreed_rows(counts: Iterable[int]) -> int:
    """Return the count that two of three files agree on, so that an error names the third."""
    return sorted(counts)[1]
