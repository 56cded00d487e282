"""Images in Parquet: the footer and the labels first, and then the rows in small batches."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill.formats.arrow_types import decoded, is_list, is_text
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import (
    Columns,
    ImageRange,
    ImageReader,
    ImageShard,
    check_rows,
)
from shardmill.tasks.images.readers.columns import (
    cell_type,
    choose_columns,
    has_field,
    has_image_column,
)
from shardmill.tasks.images.readers.csv import lists_images
from shardmill.tasks.images.readers.tables import flatten, table_shards
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, ShardFiles
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import (
    check_count,
    column_reads,
    explained,
    first_schema,
    is_csv,
    leaves,
    open_parquet,
    parquet_keys,
)
from shardmill.tasks.sources.split_column import find_column, splits_of_rows

_BATCH_BYTES = 2 * 2**20
_BATCH_ROWS = 64


class ImageParquet(ImageReader):
    name = "Parquet files of images"
    description = "Parquet with a column of images or of their paths, and labels or captions"

    def claim(self, listing: FileListing, options: ImageOptions) -> Claim:
        keys = parquet_keys(listing)
        return Claim(
            keys if keys and has_image_column(first_schema(listing, keys)[1], options) else []
        )

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ImageOptions, sizes: PartSizes
    ) -> list[ShardFiles[ImageShard]]:
        return table_shards(
            listing, keys, options, lambda file: _Shard(listing.storage, file, options, sizes)
        )

    def notes(self, listing: FileListing, keys: Sequence[str]) -> list[str]:
        lists = [key for key in listing.files if is_csv(key) and _may_list_images(listing, key)]
        return note_on(lists, "Passed over {}: only the Parquet files are read.")

    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        """A CSV that lists no images is a side table, whatever it is named."""
        found = super().unread_data(listing, read)
        return [key for key in found if not is_csv(key) or _may_list_images(listing, key)]

    def explain(self, listing: FileListing, options: ImageOptions) -> None:
        if keys := parquet_keys(listing):
            choose_columns(*first_schema(listing, keys), options)


def _may_list_images(listing: FileListing, key: str) -> bool:
    with suppress(SourceError):
        return lists_images(listing, key, ImageOptions())
    return True


class _Shard(ImageShard):
    def __init__(
        self, storage: Storage, file: FileInfo, options: ImageOptions, sizes: PartSizes
    ) -> None:
        self._sizes = sizes
        self._storage, self._file, self._url = storage, file, storage.url(file.key)
        with explained(storage, file):
            parquet = open_parquet(storage, file)
            self._footer, schema = parquet.metadata, parquet.schema_arrow
            self.columns = choose_columns(self._url, schema, options)
            self._names, self._type = schema.names, schema.field(self.columns.image).type
            self._leaves = leaves(parquet, self.columns.image)
            self._groups = [*map(self._footer.row_group, range(self._footer.num_row_groups))]
            # An empty or null list has one value too, and becomes one rejected sample.
            self._samples = [
                group.column(self._leaves[0]).num_values if is_list(self._type) else group.num_rows
                for group in self._groups
            ]
        check_rows(self._url, max(sum(self._samples), self._footer.num_rows))
        check_count(self._url, sum(group.num_rows for group in self._groups), self._footer.num_rows)
        check_count(self._url, sum(map(abs, self._samples)), sum(self._samples))

    def paths(self) -> pa.Array | None:
        cell, leaf = cell_type(self._type), self._leaf("path")
        if not (is_text(cell) or (has_field(cell, "path") and self._may_lack_bytes)):
            return None
        with explained(self._storage, self._file):
            column = self._read(leaf)
            cells = pa.array(
                [
                    c["path"] if isinstance(c, dict) else c
                    for row in column.to_pylist()
                    for c in _items(row)
                ],
                pa.large_string(),
            )
        check_count(self._url, len(cells), sum(self._samples))
        return cells

    def labels(self) -> pa.ChunkedArray:
        if (label := self.columns.label) is None:
            return pa.chunked_array([pa.nulls(sum(self._samples))])
        return self._for_each_image(lambda: self._read(label))

    def splits(self, column: str) -> pa.ChunkedArray:
        name = find_column(self._url, self._names, column)
        return self._for_each_image(lambda: splits_of_rows(self._url, name, self._read(name)))

    @property
    def file_rows(self) -> int:
        return int(self._footer.num_rows)

    def _for_each_image(self, read: Callable[[], pa.ChunkedArray]) -> pa.ChunkedArray:
        with explained(self._storage, self._file):
            cells = read()
            cells.validate(full=True)
            check_count(self._url, len(cells), self._footer.num_rows)
            if sum(self._samples) != len(cells):
                cells = cells.take(np.repeat(np.arange(len(cells)), self._list_sizes()))
        check_count(self._url, len(cells), sum(self._samples))
        return cells

    def bounds(self) -> list[int]:
        """A part is whole row groups."""
        bounds, row, size = [0], 0, 0
        for group, samples in zip(self._groups, self._samples, strict=True):
            row, size = row + samples, size + group.total_byte_size
            if row > bounds[-1] and (
                size >= self._sizes.image_bytes or row - bounds[-1] >= self._sizes.images
            ):
                bounds.append(row)
                size = 0
        return bounds if bounds[-1] == row else [*bounds, row]

    def range(self, start: int, stop: int) -> ImageRange:
        firsts = self._first_samples
        groups = range(*np.searchsorted(firsts[:-1], [start, stop]))
        first_row = (
            sum(group.num_rows for group in self._groups[: groups.start])
            if is_list(self._type)
            else start
        )
        return _RowGroups(self._storage, self._file, self.columns, groups, first_row)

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
        return open_parquet(self._storage, self._file).read([path], use_threads=False).column(0)

    def _list_sizes(self) -> NDArray[np.int64]:
        """Read in small batches, since a list of bare images has no smaller column to count."""
        batches = open_parquet(self._storage, self._file).iter_batches(
            _BATCH_ROWS, columns=[self._leaf("path")], use_threads=False
        )
        sizes = [np.asarray(pc.list_value_length(b.column(0)).fill_null(0)) for b in batches]
        return np.asarray(np.maximum(np.concatenate(sizes), 1), np.int64)


@dataclass(frozen=True)
class _RowGroups:
    storage: Storage
    file: FileInfo
    columns: Columns
    groups: Sequence[int]
    first_row: int

    @property
    def _names(self) -> list[str]:
        return [*dict.fromkeys([self.columns.image, *self.columns.roles.values()])]

    def batches(self) -> Iterator[pa.RecordBatch]:
        row = self.first_row
        with explained(self.storage, self.file, lambda: row):
            parquet = open_parquet(self.storage, self.file)
            for index in self.groups:
                group = parquet.metadata.row_group(index)
                rows_that_fit = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = min(max(rows_that_fit, 1), _BATCH_ROWS)
                for batch in parquet.iter_batches(size, [index], self._names, use_threads=False):
                    batch.validate(full=True)
                    yield self._by_role(batch, row)
                    row += len(batch)

    def _by_role(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        columns = {role: decoded(cells) for role, cells in self.columns.by_role(batch).items()}
        cells = batch[self.columns.image]
        if is_list(cells.type):
            cells, rows, items = flatten(cells)
            columns = {role: values.take(rows) for role, values in columns.items()}
            columns |= {"list_row": first_row + rows, "list_item": items}
        if not pa.types.is_struct(cells.type):
            return pa.record_batch(columns | {"path" if is_text(cells.type) else "image": cells})
        for role, name in (("image", "bytes"), ("path", "path")):
            if has_field(cells.type, name):
                columns[role] = pc.struct_field(cells, name)
        return pa.record_batch(columns)

    def reads(self) -> tuple[int, int]:
        with explained(self.storage, self.file):
            parquet = open_parquet(self.storage, self.file)
        return column_reads(parquet, self.groups, self._names)


def _items(cell: Any) -> list[Any]:
    return (cell or [None]) if isinstance(cell, list) else [cell]
