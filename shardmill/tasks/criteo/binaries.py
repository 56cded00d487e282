"""Criteo's split binaries: label.bin, dense.bin and category.bin, described by metadata.json."""

import posixpath
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from shardmill._errors import SourceError
from shardmill.store import layout
from shardmill.store.storage import FileInfo, Storage
from shardmill.tasks.options import SPLIT_NAME
from shardmill.tasks.source import Source, SourceShard, read_json_object
from shardmill.tasks.splits import default_split, refuse_variants, split_named_in

FILE_NAMES = ("label.bin", "dense.bin", "category.bin")
_COLUMNS = (1, 13, 26)

RawType = Literal["int32", "float32"]
_VocabularySize = Annotated[int, Field(gt=0, lt=2**63)]


class Declared(BaseModel, frozen=True, defer_build=True):
    """The source's metadata.json. No key has a default: a wrong guess would go unnoticed."""

    vocab_sizes: Annotated[list[_VocabularySize], Field(min_length=26, max_length=26)]
    label_raw_type: RawType
    dense_raw_type: RawType
    category_raw_type: RawType
    dense_log: bool

    @property
    def raw_types(self) -> tuple[str, str, str]:
        return self.label_raw_type, self.dense_raw_type, self.category_raw_type


@dataclass(frozen=True)
class Binaries:
    """One split."""

    storage: Storage
    files: tuple[FileInfo, ...]  # As in FILE_NAMES.
    metadata_url: str
    declared: Declared

    @property
    def row_bytes(self) -> list[int]:
        types = self.declared.raw_types
        return [np.dtype(t).itemsize * n for t, n in zip(types, _COLUMNS, strict=True)]

    @property
    def rows(self) -> int:
        """What two of the three files agree on, so that an error names the third."""
        pairs = zip(self.files, self.row_bytes, strict=True)
        return sorted(file.size // size for file, size in pairs)[1]

    def read(self, start: int, stop: int) -> list[NDArray[Any]]:
        """Raw labels [rows, 1], dense values [rows, 13] and ids [rows, 26]."""
        return [
            np.frombuffer(
                self.storage.read_range(file.key, start * size, stop * size, file.stamp), raw_type
            ).reshape(stop - start, -1)
            for file, size, raw_type in zip(
                self.files, self.row_bytes, self.declared.raw_types, strict=True
            )
        ]


def binary_folders(source: Source) -> list[str]:
    keys = (key for key in source.files if posixpath.basename(key) in FILE_NAMES)
    return list(dict.fromkeys(map(posixpath.dirname, keys)))


def find_shards(source: Source) -> list[SourceShard]:
    if source.is_selection:
        raise SourceError(f"The three binaries belong together. Give their folder: {source.url()}")
    folders = binary_folders(source)
    any_named, unnamed = any(map(split_named_in, folders)), default_split(source)
    shards = []
    for folder in folders:
        split = split_named_in(folder) or (posixpath.basename(folder) if any_named else unnamed)
        if not SPLIT_NAME.fullmatch(split):
            raise SourceError(
                f"The binaries in {source.url(folder)} name no split, but others do. "
                "Move them to a folder such as train or test, or out of the source."
            )
        binaries = [_required(source, folder, name) for name in FILE_NAMES]
        shards.append(SourceShard(folder or ".", split, (*binaries, _metadata(source, folder))))
    refuse_variants(source, zip(folders, (shard.split for shard in shards), strict=True))
    return shards


def _required(source: Source, folder: str, name: str) -> FileInfo:
    key = posixpath.join(folder, name)
    if key not in source.files:
        raise SourceError(
            f"{source.url(key)} is missing. "
            f"Each split needs {', '.join(FILE_NAMES)}: copy it again."
        )
    return source.files[key]


def _metadata(source: Source, folder: str) -> FileInfo:
    parent = posixpath.dirname(folder)
    for place in (folder, posixpath.join(parent, "train"), parent):
        if file := source.files.get(posixpath.join(place, layout.METADATA)):
            return file
    raise SourceError(
        f"{source.url(posixpath.join(folder, layout.METADATA))} is missing, so the binaries' types "
        f"are unknown. Copy it again, or write one with: {', '.join(Declared.model_fields)}."
    )


def open_binaries(storage: Storage, shard: SourceShard) -> Binaries:
    *files, metadata = shard.files
    url, fields = storage.url(metadata.key), read_json_object(storage, metadata)
    if fields.get("hotness_per_table") not in (None, [1] * _COLUMNS[2]):
        raise SourceError(
            f"{url} has hotness_per_table, and shardmill reads one id for each column. "
            "Publish the one-hot binaries instead."
        )
    try:
        declared = Declared.model_validate(fields)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}"
            for problem in error.errors()[:5]
        )
        raise SourceError(f"{url} is not usable: {problems}. Correct the file.") from error
    return Binaries(storage, tuple(files), url, declared)
