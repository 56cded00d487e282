"""A reader knows one source format: which files are its own, and how to open them."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from shardmill.storage.base import FileInfo
from shardmill.tasks.model.options import CommonOptions
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.splits import assign_splits, refuse_variants

OptionsT_contra = TypeVar("OptionsT_contra", bound=CommonOptions, contravariant=True)
OpenT_co = TypeVar("OpenT_co", covariant=True)


class Evidence(IntEnum):
    """How sure a reader is of its claim. The reader with the strongest claim gets the source."""

    LAST_RESORT = 0  # Another format may name these files, as a CSV names images.
    WEAK = 1  # They may be strays beside the real data.
    STRONG = 2


class Claim(NamedTuple):
    keys: Sequence[str]  # The reader's files. Empty if the source has none.
    evidence: Evidence = Evidence.STRONG


@dataclass(frozen=True)
class ShardFiles(Generic[OpenT_co]):
    """The files of one shard, which are fingerprinted together and reused together."""

    name: str
    open: Callable[[], OpenT_co]
    files: Sequence[FileInfo] = ()  # build.json lists these.
    linked: Sequence[FileInfo] = ()  # Files of one sample each, too many for build.json.
    folder: str | None = None  # If set, this folder names the shard's split, and `name` does not.
    context: str = ""  # Anything beyond its files that its rows depend on.


class Reader(ABC, Generic[OptionsT_contra, OpenT_co]):
    """One source format. Each kind lists its readers in its `readers` package."""

    name: str  # A plural for messages, such as "click logs".
    description: str  # One line in the list of the forms that are read.
    refuses: Sequence[str] = ()  # Its kind's options that do not apply to this format.

    @abstractmethod
    def claim(self, listing: FileListing, options: OptionsT_contra) -> Claim:
        """Pick this format's files out of a source, reading as little as possible."""

    @abstractmethod
    def shards(
        self, listing: FileListing, keys: Sequence[str], options: OptionsT_contra, sizes: PartSizes
    ) -> Sequence[ShardFiles[OpenT_co]]:
        """Group the claimed files into shards, without opening them yet."""

    def explain(self, listing: FileListing, options: OptionsT_contra) -> None:
        """No reader took the source. Raise a `SourceError` if it is nearly of this format."""

    def notes(self, listing: FileListing, keys: Sequence[str]) -> list[str]:
        """Name what the user may have expected to be read, and is not."""
        return []


def one_shard_per_file(
    listing: FileListing, keys: Iterable[str], open_file: Callable[[FileInfo], OpenT_co]
) -> list[ShardFiles[OpenT_co]]:
    """Make each file a shard of its own."""
    files = (listing.files[key] for key in keys)
    return [ShardFiles(file.key, partial(open_file, file), [file]) for file in files]


def splits_of(listing: FileListing, shards: Sequence[ShardFiles[object]]) -> dict[str, str]:
    """Map each shard's name to the split that its path names."""
    paths = {shard.name: shard.name if shard.folder is None else shard.folder for shard in shards}
    are_folders = any(shard.folder is not None for shard in shards)
    splits = assign_splits(listing, dict.fromkeys(paths.values()), are_folders=are_folders)
    return {name: splits[path] for name, path in paths.items()}


@dataclass(frozen=True)
class SourceShard(Generic[OpenT_co]):
    """A shard with its split."""

    split: str
    group: ShardFiles[OpenT_co]

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def every_file(self) -> list[FileInfo]:
        return [*self.group.files, *self.group.linked]


def with_splits(
    listing: FileListing, shards: Sequence[ShardFiles[OpenT_co]], splits: Mapping[str, str]
) -> list[SourceShard[OpenT_co]]:
    """Keep the shards that `splits` names, and refuse folders that look like two datasets."""
    chosen = [shard for shard in shards if shard.name in splits]
    folders = (posixpath.dirname(s.name) if s.folder is None else s.folder for s in chosen)
    refuse_variants(listing, zip(folders, (splits[s.name] for s in chosen), strict=True))
    return [SourceShard(splits[shard.name], shard) for shard in chosen]
