"""What the paths in a Hugging Face metadata file say of their images: splits and classes."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._spelling import option
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.folders import HOLDS_IMAGES, are_splits
from shardmill.tasks.images.readers.text_table import TextTable
from shardmill.tasks.model.reader import ShardFiles
from shardmill.tasks.sources.split_names import is_split_name

Listed = ShardFiles[TextTable]  # One that is open already, so `open` costs nothing.


class _Rows(Protocol):
    @property
    def path_column(self) -> pa.ChunkedArray: ...

    def take(self, rows: NDArray[np.int64]) -> Self: ...


T = TypeVar("T", bound=_Rows)


class Folders(NamedTuple):
    names: list[str]
    of_rows: NDArray[np.int32]  # An index into `names`.

    @classmethod
    def of(cls, paths: pa.ChunkedArray) -> "Folders":
        folders = pc.replace_substring_regex(paths.fill_null(""), r"[/\\]?[^/\\]*$", "")
        encoded = folders.combine_chunks().dictionary_encode()
        return cls(encoded.dictionary.to_pylist(), np.asarray(encoded.indices))

    @property
    def segments(self) -> list[list[str]]:
        forward = (name.replace("\\", "/") for name in self.names)
        return [[part for part in name.split("/") if part not in ("", ".")] for name in forward]


def common_start(paths: Iterable[Sequence[str]]) -> list[str]:
    levels = zip(*paths, strict=False)
    return [names[0] for names in takewhile(lambda names: len({*names}) == 1, levels)]


def file_name_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if f"_{name}".endswith(("_file_name", "_file_names"))]


def by_file_name(names: Sequence[str], options: ImageOptions) -> ImageOptions:
    """Take the images from file_name, or from the one column like image_file_name."""
    found = file_name_columns(names)
    found = [name for name in found if name in ("file_name", "image_file_name")][:1] or found
    if options.image_column or len(found) != 1:
        return options
    return replace(options, image_column=found[0])


def opened(shards: Iterable[Listed]) -> list[Listed]:
    return [holding(shard, shard.open()) for shard in shards]


def holding(shard: ShardFiles[T], table: T, context: str = "") -> ShardFiles[T]:
    return replace(shard, open=lambda: table, context=shard.context + context)


def split_folders(key: str, listed: pa.ChunkedArray) -> dict[str, NDArray[np.int64]]:
    """Map each split folder that the paths in the file `key` lead into to its rows."""
    if any(map(is_split_name, key.split("/"))):
        return {}  # Below a split's folder, `train` is a class.
    folders = Folders.of(listed)
    paths = [path for path in folders.segments if path]
    for depth in range(len(common_start(paths)) + 1):
        if are_splits([path[depth:] for path in paths if path[depth:]]):
            tops = ["".join(path[depth : depth + 1]) for path in folders.segments]
            names, of_folders = np.unique(tops, return_inverse=True)
            of_rows = of_folders[folders.of_rows]
            return {str(name): np.flatnonzero(of_rows == n) for n, name in enumerate(names)}
    return {}


def by_split_folder(shard: ShardFiles[T], options: ImageOptions) -> list[ShardFiles[T]]:
    """Cut a file that lies above the split folders into a shard for each of them."""
    whole = shard.open()
    if options.split_column or not (found := split_folders(shard.name, whole.path_column)):
        return [holding(shard, whole)]
    return [
        replace(
            holding(shard, whole.take(rows), f" folder={name}"),
            name=f"{shard.name}[{name}]",
            folder=name,
            split=name or "train",
        )
        for name, rows in found.items()
    ]


def noting_splits(shard: Listed, options: ImageOptions) -> Listed:
    found = split_folders(shard.name, shard.open().path_column)
    if options.split_column or options.as_split or len(found) < 2:
        return shard
    told = (
        f"{shard.name} lists images in {' and '.join(filter(None, found))}, and all are in one "
        f"split. Give each folder its own list, or add a column for {option('split_column')}."
    )
    return holding(shard, shard.open().noting([told]))


def with_class_folders(
    shards: list[Listed], options: ImageOptions, *, only_if_refused: bool = False
) -> list[Listed]:
    """Where no file has labels or captions, take the name of each image's folder as its class."""
    columns = [shard.open().columns for shard in shards]
    if options.label_column or options.text_column or not all(c.why_no_label for c in columns):
        return shards
    if any("=" in shard.parent for shard in shards):
        return shards  # Such a folder may hold the label.
    if only_if_refused and not any(c.has_candidates for c in columns):
        return shards
    labels = [_class_folders(shard.open()) for shard in shards]
    if len({name for own in labels if own for name in own.dictionary.to_pylist()}) < 2:
        return shards
    return [
        holding(shard, _labelled(shard.open(), own), " class folders") if own else shard
        for shard, own in zip(shards, labels, strict=True)
    ]


def _class_folders(table: TextTable) -> pa.DictionaryArray | None:
    folders = Folders.of(table.path_column)
    names = ["".join(path[-1:]) for path in folders.segments]
    is_no_class = (not n or is_split_name(n) or HOLDS_IMAGES.fullmatch(n) for n in names)
    if len({*map(len, folders.segments)}) > 1 or all(is_no_class):
        return None
    return pa.DictionaryArray.from_arrays(folders.of_rows, names)


def _labelled(table: TextTable, labels: pa.DictionaryArray) -> TextTable:
    told = (
        f"The images' folders are published as the label, since {posixpath.basename(table.url)} "
        f"has none. {option('label_column')} or {option('unlabelled', True)} chooses otherwise."
    )
    return replace(
        table,
        table=table.table.append_column("label", labels.dictionary_decode()),
        columns=replace(table.columns, label="folder", why_no_label="", notes=(told,)),
    )
