"""Criteo rows of a fixed width: split binaries, 160-byte records and NumPy arrays."""

import io
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._threads import ordered_map
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.clicks.declared import Declared, read_declared
from shardmill.tasks.clicks.rules import DENSE_COLUMNS, ID_COLUMNS, Chunk, Chunks, Piece, Rules
from shardmill.tasks.clicks.schema import even_bounds
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import SourceShard, what_it_is

# Locally a chunk stays in the CPU's cache; remotely it must be worth a request.
_LOCAL_CHUNK_ROWS = 8192
_REMOTE_CHUNK_ROWS = 32768
_REMOTE_READERS = 2
_ARRAY_HEADER_BYTES = 2**16


class Field(NamedTuple):
    """Where the labels, the dense values or the ids lie."""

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
class Binaries:
    storage: Storage
    fields: tuple[Field, Field, Field]
    rules: Rules
    rows: int
    metadata_url: str | None = None
    declared: Declared | None = None

    @property
    def is_labelled(self) -> bool:
        return self.declared is None or self.declared.labelled

    @property
    def files(self) -> list[FileInfo]:
        return list(dict.fromkeys(field.file for field in self.fields))

    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(even_bounds(self.rows)))

    def read(self, start: int, stop: int) -> list[NDArray[Any]]:
        """Raw labels [rows, 1], dense values [rows, 13] and ids [rows, ids a row]."""
        data: dict[str, bytes] = {}
        arrays = []
        for field in self.fields:
            file, size = field.file, field.row_bytes
            if file.key not in data:
                span = (field.header_bytes + row * size for row in (start, stop))
                data[file.key] = self.storage.read_range(
                    file.key, next(span), next(span), file.stamp
                )
            rows = np.frombuffer(data[file.key], field.dtype).reshape(stop - start, -1)
            arrays.append(rows[:, field.within_row : field.within_row + field.width])
        return arrays

    def chunks(self, start: int, stop: int, before: Piece | None) -> Chunks:
        def read(first: int) -> Chunk:
            labels, dense, ids = self.read(first, min(first + self.chunk_rows, stop))
            if modulo := self.rules.modulo:  # A hash of 32 bits may have been stored with a sign.
                wide = ids.astype(np.int64)
                unsigned = np.where((wide < 0) & (wide >= -(2**31)), wide + 2**32, wide).view(
                    np.uint64
                )
                ids = (unsigned % np.uint64(modulo)).astype(np.int64)
            return Chunk(first, labels[:, 0] if self.is_labelled else None, dense, ids, self._place)

        readers = 1 if self.storage.is_local else _REMOTE_READERS
        yield from ordered_map(read, range(start, stop, self.chunk_rows), readers)
        return 0

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        sizes = {field.file.key: field.row_bytes for field in self.fields}.values()
        return len(sizes) * -(-(stop - start) // self.chunk_rows), (stop - start) * sum(sizes)

    @property
    def chunk_rows(self) -> int:
        rows = _LOCAL_CHUNK_ROWS if self.storage.is_local else _REMOTE_CHUNK_ROWS
        return max(rows * ID_COLUMNS // self.rules.id_width, 1)

    def _place(self, _row: int, part: int) -> str:
        return self.fields[part].file.key.rpartition("/")[2]


def open_split(storage: Storage, shard: SourceShard, options: Options) -> Binaries:
    """label.bin, dense.bin and category.bin, which metadata.json describes."""
    label, dense, category, metadata = shard.files
    declared = read_declared(storage, metadata)
    rules = declared.rules(options)
    fields = (
        Field.alone(label, declared.label_raw_type, 1),
        Field.alone(dense, declared.dense_raw_type, DENSE_COLUMNS),
        Field.alone(category, declared.category_raw_type, rules.id_width),
    )
    # What two of the three files agree on, so that an error names the third.
    rows = sorted(field.rows for field in fields)[1]
    return Binaries(storage, fields, rules, rows, storage.url(metadata.key), declared)


def open_records(storage: Storage, shard: SourceShard, options: Options) -> Binaries:
    """`dlrm_raw`'s rows of 40 int32. A metadata.json may give the vocabulary's sizes."""
    file, *metadata = shard.files
    if found := what_it_is(storage, file):
        raise SourceError(f"{storage.url(file.key)} {found}. Copy or download it again.")
    defaults = {f"{name}_raw_type": "int32" for name in ("label", "dense", "category")}
    declared = read_declared(storage, metadata[0], dense_log=True, **defaults) if metadata else None
    if declared and (
        set(declared.raw_types) != {"int32"} or declared.rules(options).id_width != 26
    ):
        raise SourceError(
            f"{storage.url(metadata[0].key)} does not describe rows of 40 int32, as {file.key} "
            "should have. It may belong to split binaries: correct or remove it."
        )
    rules = (
        declared.rules(options)
        if declared
        else Rules(dense_log=True, clip_dense=options.clip_dense)
    )
    int32, size = np.dtype("<i4"), 4 * (1 + DENSE_COLUMNS + ID_COLUMNS)
    fields = (
        Field(file, int32, 1, size),
        Field(file, int32, DENSE_COLUMNS, size, 1),
        Field(file, int32, ID_COLUMNS, size, 1 + DENSE_COLUMNS),
    )
    url = storage.url(metadata[0].key) if metadata else None
    return Binaries(storage, fields, rules, file.size // size, url, declared)


def open_arrays(storage: Storage, shard: SourceShard, options: Options) -> Binaries:
    """torchrec's three .npy files of a day. Its dense values are already logged."""
    widths = (1, DENSE_COLUMNS, ID_COLUMNS)
    found = [_array(storage, *pair) for pair in zip(shard.files, widths, strict=True)]
    (labels, _), (dense, _), (ids, _) = found
    if dense.dtype.kind != "f" or ids.dtype.kind == "f":
        wrong, wanted = (ids, "integers") if ids.dtype.kind == "f" else (dense, "logged floats")
        raise SourceError(
            f"{storage.url(wrong.file.key)} holds {wrong.dtype.name}, but torchrec writes {wanted} "
            "there. Write the day as split binaries, whose metadata.json says what they hold."
        )
    rules = Rules.for_keys(options, dense_log=False)
    return Binaries(storage, (labels, dense, ids), rules, sorted(rows for _, rows in found)[1])


def _array(storage: Storage, file: FileInfo, width: int) -> tuple[Field, int]:
    url, formats = storage.url(file.key), np.lib.format
    head = io.BytesIO(
        storage.read_range(file.key, 0, min(file.size, _ARRAY_HEADER_BYTES), file.stamp)
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first = formats.read_magic(head)[0] == 1
            read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
            shape, by_column, dtype = read(head)
    except Exception as error:  # It evaluates a literal, which fails in many ways.
        problem = what_it_is(storage, file) or "is not a NumPy array"
        raise SourceError(f"{url} {problem}. Copy or download it again.") from error
    if not shape or shape[0] < 0 or (shape[1:] or (1,)) != (width,) or dtype.kind not in "biuf":
        raise SourceError(
            f"{url} holds {dtype} of shape {shape}, not rows of {width} numbers. Check the file."
        )
    if by_column and width > 1:
        raise SourceError(f"{url} is stored by column. Save np.ascontiguousarray of it instead.")
    return Field.alone(file, dtype, width, head.tell()), shape[0]
