"""A reader knows one source format: which files are its own, and how to open them."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.storage.base import FileInfo
from shardmill.tasks.model.options import CommonOptions
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_names import standard_name
from shardmill.tasks.sources.splits import (
    Assignment,
    assign_splits,
    refuse_variants,
    split_by_folder,
)
from shardmill.tasks.sources.unread import like_data, passed_over

OptionsT_contra = TypeVar("OptionsT_contra", bound=CommonOptions, contravariant=True)
OpenT_co = TypeVar("OpenT_co", covariant=True)


class Evidence(IntEnum):
    """How sure a reader is of its claim. The reader with the strongest claim gets the source."""

    LAST_RESORT = 0  # Another format may name these files, as a CSV names images.
    WEAK = 1  # They may be strays beside the real data.
    STRONG = 2
    ASKED_FOR = 3  # An option names this reader.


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
    split: str | None = None  # Set if it is the rows that a file's column puts in this split.
    is_self_contained: bool = False  # Whether it surely names no other file, so need not be opened.

    @property
    def parent(self) -> str:
        return posixpath.dirname(self.name) if self.folder is None else self.folder

    @property
    def key(self) -> str:
        """The file or folder that it is read from."""
        return self.files[0].key if self.split else self.folder or self.name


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

    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        """Return the other files that look like data. The run fails unless they are excluded."""
        return like_data(passed_over(listing, read), read)


def one_shard_per_file(
    listing: FileListing, keys: Iterable[str], open_file: Callable[[FileInfo], OpenT_co]
) -> list[ShardFiles[OpenT_co]]:
    """Make each file a shard of its own."""
    files = (listing.files[key] for key in keys)
    return [ShardFiles(file.key, partial(open_file, file), [file]) for file in files]


def splits_of(
    listing: FileListing,
    shards: Sequence[ShardFiles[object]],
    options: CommonOptions,
    label_column: str | None = None,
) -> Assignment:
    """Map each shard's name to the split that the options, or else its path, give it."""
    if options.as_split:
        return Assignment({shard.name: standard_name(options.as_split) for shard in shards}, [])
    if column := options.split_column:
        return Assignment({s.name: s.split or _by_folder(listing, s, column) for s in shards}, [])
    paths = {shard.name: shard.name if shard.folder is None else shard.folder for shard in shards}
    splits, notes = assign_splits(
        listing,
        dict.fromkeys(paths.values()),
        are_folders=any(shard.folder is not None for shard in shards),
        split_from=options.split_from,
        label_column=label_column,
    )
    return Assignment({name: splits[path] for name, path in paths.items()}, notes)


def _by_folder(listing: FileListing, shard: ShardFiles[object], column: str) -> str:
    if split := split_by_folder(listing, shard.parent, column):
        return split
    raise SourceError(
        f"{listing.url(shard.name)} is in no {column}=VALUE folder, and the split cannot be read "
        f"from a column of this format. Move it into one, or leave out {option('split_column')}."
    )


def one_shard_per_split(
    listing: FileListing,
    shards: Sequence[ShardFiles[OpenT_co]],
    column: str | None,
    divide: Callable[[OpenT_co, str], Mapping[str, OpenT_co]],
) -> list[ShardFiles[OpenT_co]]:
    """Cut each file into a shard for each split in `column`, unless its folder names its split."""

    def pieces(shard: ShardFiles[OpenT_co]) -> list[ShardFiles[OpenT_co]]:
        if column is None or split_by_folder(listing, shard.parent, column):
            return [shard]
        return [
            replace(
                shard,
                name=f"{shard.name}[{split}]",
                open=partial(lambda opened: opened, opened),
                split=split,
                context=f"{shard.context} {column}={split}",
            )
            for split, opened in divide(shard.open(), column).items()
        ]

    threads = listing.storage.concurrency if column else 1
    if found := [piece for own in ordered_map(pieces, shards, threads) for piece in own]:
        return found
    raise SourceError(f"{listing.location} has no rows. Check the location.")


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
    refuse_variants(listing, ((shard.parent, splits[shard.name]) for shard in chosen))
    return [SourceShard(splits[shard.name], shard) for shard in chosen]
