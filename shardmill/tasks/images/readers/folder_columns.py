"""The columns that Spark and Hive write as `key=value` folders: a label, or others to carry."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from shardmill._spelling import option
from shardmill.formats.delimited import column_name
from shardmill.store.manifest import CARRIED
from shardmill.tasks.images.carried import typed
from shardmill.tasks.images.labels import labels_from_text
from shardmill.tasks.images.options import ALL_COLUMNS, ImageOptions
from shardmill.tasks.images.readers.base import Columns, ImageRange, ImageShard
from shardmill.tasks.images.readers.columns import LABEL_NAMES
from shardmill.tasks.model.reader import ShardFiles
from shardmill.tasks.sources.hive import folder_columns
from shardmill.tasks.sources.split_names import LABEL_KEY, mentions


def with_folder_columns(
    shard: ShardFiles[ImageShard], options: ImageOptions
) -> ShardFiles[ImageShard]:
    labelled = _with_folder_label(shard, options)
    folders = [name for name in shard.parent.split("/") if not mentions(name)]
    values = folder_columns("/".join(folders))
    if not values:
        return labelled
    asked = {*map(column_name, options.columns)}

    def open_carrying() -> ImageShard:
        opened = labelled.open()
        own = opened.columns
        taken = {own.image, *own.roles.values(), *own.left_out, options.split_column}
        others = [key for key in values if key not in taken]
        carried = {
            key: typed(pa.chunked_array([[values[key]]], pa.string()))[0]
            for key in others
            if asked & {column_name(key), ALL_COLUMNS}
        }
        columns = replace(
            own,
            carried=(*own.carried, *(pa.field(key, cell.type) for key, cell in carried.items())),
            left_out=(*own.left_out, *(key for key in others if key not in carried)),
        )
        return _FolderValues(opened, columns, carried=carried)

    context = f"{labelled.context} {values}" if asked else labelled.context
    return replace(labelled, open=open_carrying, context=context)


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
        return _FolderValues(opened, columns, label=values[key] or "")

    return replace(shard, open=open_labelled, context=f"{key}={values[key]}")


@dataclass(frozen=True)
class _FolderValues(ImageShard):
    """A file with cells that its folders' names give. A label is a number if all can be."""

    shard: ImageShard
    columns: Columns
    label: str | None = None
    as_text: bool = False
    carried: Mapping[str, pa.Scalar] = field(default_factory=dict)

    @property
    def _cells(self) -> dict[str, pa.Scalar]:
        cells = {CARRIED + name: cell for name, cell in self.carried.items()}
        if self.label is not None:
            cells["label"] = labels_from_text(pa.chunked_array([[self.label]]), self.as_text)[0]
        return cells

    @property
    def file_rows(self) -> int:
        return self.shard.file_rows

    def paths(self) -> pa.Array | None:
        return self.shard.paths()

    def labels(self) -> pa.ChunkedArray:
        if self.label is None:
            return self.shard.labels()
        return pa.chunked_array([pa.repeat(self._cells["label"], self.bounds()[-1])])

    def splits(self, column: str) -> pa.ChunkedArray:
        return self.shard.splits(column)

    def bounds(self) -> list[int]:
        return self.shard.bounds()

    def range(self, start: int, stop: int) -> ImageRange:
        return _RangeWithCells(self.shard.range(start, stop), self._cells)

    def with_text_labels(self) -> ImageShard:
        if self.label is not None:
            return replace(self, as_text=True)
        inner = self.shard.with_text_labels()
        return self if inner is self.shard else replace(self, shard=inner)


@dataclass(frozen=True)
class _RangeWithCells:
    range: ImageRange
    cells: Mapping[str, pa.Scalar]  # By role.

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.range.batches():
            own = dict(zip(batch.schema.names, batch.columns, strict=True))
            yield pa.record_batch(
                own | {n: pa.repeat(v, len(batch)) for n, v in self.cells.items()}
            )

    def reads(self) -> tuple[int, int]:
        return self.range.reads()
