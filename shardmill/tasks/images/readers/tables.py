"""What the readers of tables share: columns from `key=value` folders, and a split column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.storage.base import FileInfo
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import Columns, ImageRange, ImageShard
from shardmill.tasks.images.readers.folder_columns import with_folder_columns
from shardmill.tasks.model.reader import ShardFiles, one_shard_per_file, one_shard_per_split
from shardmill.tasks.sources.listing import FileListing


def table_shards(
    listing: FileListing,
    keys: Sequence[str],
    options: ImageOptions,
    open_file: Callable[[FileInfo], ImageShard],
) -> list[ShardFiles[ImageShard]]:
    return with_table_options(listing, one_shard_per_file(listing, keys, open_file), options)


def with_table_options(
    listing: FileListing, shards: Sequence[ShardFiles[ImageShard]], options: ImageOptions
) -> list[ShardFiles[ImageShard]]:
    shards = [with_folder_columns(shard, options) for shard in shards]
    return one_shard_per_split(listing, shards, options.split_column, _by_split)


def _by_split(shard: ImageShard, column: str) -> dict[str, ImageShard]:
    splits, columns = shard.splits(column), replace(shard.columns, has_split_column=False)
    return {
        split: _Rows(shard, columns, np.flatnonzero(pc.equal(splits, split)))
        for split in sorted(pc.unique(splits).to_pylist())
    }


@dataclass(frozen=True)
class _Rows(ImageShard):
    """Some of a shard's images."""

    shard: ImageShard
    columns: Columns
    rows: NDArray[np.int64]

    @property
    def file_rows(self) -> int:
        return self.shard.file_rows

    def paths(self) -> pa.Array | None:
        paths = self.shard.paths()
        return None if paths is None else paths.take(self.rows)

    def labels(self) -> pa.ChunkedArray:
        return self.shard.labels().take(self.rows)

    def bounds(self) -> list[int]:
        return list(np.unique(np.searchsorted(self.rows, self.shard.bounds())).tolist())

    def range(self, start: int, stop: int) -> ImageRange:
        rows, bounds = self.rows[start:stop], self.shard.bounds()
        first, last = np.searchsorted(bounds, rows[[0, -1]], side="right")
        whole = self.shard.range(bounds[first - 1], bounds[last])
        return _RowsRange(whole, bounds[first - 1], rows.copy())

    def with_text_labels(self) -> ImageShard:
        return replace(self, shard=self.shard.with_text_labels())


@dataclass(frozen=True)
class _RowsRange:
    range: ImageRange
    first_row: int
    rows: NDArray[np.int64]

    def batches(self) -> Iterator[pa.RecordBatch]:
        start = self.first_row
        for batch in self.range.batches():
            rows = self.rows[slice(*np.searchsorted(self.rows, [start, start + len(batch)]))]
            own, start = batch.take(rows - start), start + len(batch)
            yield (
                own
                if "list_row" in own.schema.names
                else own.append_column("list_row", pa.array(rows))
            )

    def reads(self) -> tuple[int, int]:
        return self.range.reads()


def flatten(lists: pa.Array) -> tuple[pa.Array, NDArray[np.int64], NDArray[np.int64]]:
    """Return the items, each one's row, and its place there. An empty list gives one null."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    rows = np.repeat(np.arange(len(lists)), np.maximum(lengths, 1))
    items, is_empty = pc.list_flatten(lists), lengths[rows] == 0
    if is_empty.any():
        items = items.take(pa.array(np.cumsum(~is_empty) - 1, mask=is_empty))
    return items, rows, np.arange(len(rows)) - np.searchsorted(rows, rows)
