"""What the readers of tables share: labels from `key=value` folders, and splits from a column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._spelling import option
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo
from shardmill.tasks.images.labels import labels_from_text
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import Columns, ImageRange, ImageShard
from shardmill.tasks.images.readers.columns import LABEL_NAMES
from shardmill.tasks.model.reader import ShardFiles, one_shard_per_file, one_shard_per_split
from shardmill.tasks.sources.hive import folder_columns
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_names import LABEL_KEY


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
    shards = [_with_folder_label(shard, options) for shard in shards]
    return one_shard_per_split(listing, shards, options.split_column, _by_split)


def _with_folder_label(
    shard: ShardFiles[ImageShard], options: ImageOptions
) -> ShardFiles[ImageShard]:
    values = folder_columns(shard.parent)
    wanted = [column_name(options.label_column)] if options.label_column else LABEL_NAMES
    sure = [key for key in values if column_name(key) in wanted]
    likely = [] if options.label_column else [*filter(LABEL_KEY.fullmatch, values)]
    if options.unlabelled or (options.text_column and not options.label_column):
        return shard
    if not (sure or likely):
        return shard
    key = (sure or likely)[-1]

    def open_labelled() -> ImageShard:
        opened = shard.open()
        own = opened.columns
        is_outranked = sure and own.label and column_name(own.label) not in wanted
        if (own.label and not is_outranked) or (own.text and not sure):
            return opened
        told = (
            f"The {key}= folders are published as the label. "
            f"{option('label_column')} or {option('text_column')} chooses, and ends this note."
        )
        notes = () if sure and not (own.text or own.label) else (told,)
        outranked = filter(None, (own.label, own.text if own.is_captioned else None))
        columns = replace(
            own,
            label=key,
            class_names=None,
            is_multi_label=False,
            why_no_label="",
            text=own.text if own.is_labelled_too else None,
            spare_text=None,
            notes=notes,
            left_out=(*outranked, *own.left_out),
        )
        return _FolderLabel(opened, columns, values[key] or "")

    return replace(shard, open=open_labelled, context=f"{key}={values[key]}")


@dataclass(frozen=True)
class _FolderLabel(ImageShard):
    """A file whose label is in its folder's name. It is a number if all the labels can be."""

    shard: ImageShard
    columns: Columns
    value: str
    as_text: bool = False

    @property
    def _label(self) -> pa.Scalar:
        return labels_from_text(pa.chunked_array([[self.value]]), self.as_text)[0]

    @property
    def file_rows(self) -> int:
        return self.shard.file_rows

    def paths(self) -> pa.Array | None:
        return self.shard.paths()

    def labels(self) -> pa.ChunkedArray:
        return pa.chunked_array([pa.repeat(self._label, self.bounds()[-1])])

    def splits(self, column: str) -> pa.ChunkedArray:
        return self.shard.splits(column)

    def bounds(self) -> list[int]:
        return self.shard.bounds()

    def range(self, start: int, stop: int) -> ImageRange:
        return _LabelledRange(self.shard.range(start, stop), self._label.as_py())

    def with_text_labels(self) -> ImageShard:
        return replace(self, as_text=True)


@dataclass(frozen=True)
class _LabelledRange:
    range: ImageRange
    label: str | float | None

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.range.batches():
            kept = batch.select([name for name in batch.schema.names if name != "label"])
            yield kept.append_column("label", pa.repeat(self.label, len(batch)))

    def reads(self) -> tuple[int, int]:
        return self.range.reads()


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
