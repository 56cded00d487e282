"""Published versions as random-access sources."""

from abc import ABC, abstractmethod
from operator import index as as_index
from typing import Any, NamedTuple, SupportsIndex

from shardmill._errors import DatasetError
from shardmill.store.locations import Location
from shardmill.store.versions import Version, open_version


class Origin(NamedTuple):
    """Where a sample came from, and the file that holds it."""

    partition: str | None
    shard: str
    row: int
    path: str


class PublishedSource(ABC):
    def __init__(self, version: Version, split: str) -> None:
        self._version = version
        self.split = split
        self.version = version.number
        self.metadata = version.metadata

    def __len__(self) -> int:
        return self._version.entry.rows[self.split]

    def __repr__(self) -> str:
        return f"open_dataset({self._version.ref!r}, split={self.split!r})"

    @abstractmethod
    def __getitem__(self, index: SupportsIndex) -> Any: ...

    @abstractmethod
    def origin(self, index: SupportsIndex) -> Origin: ...

    def _checked(self, index: SupportsIndex) -> int:
        position = as_index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"{self!r} has {len(self):,} samples, so there is no {position}.")
        return position % len(self)

    def _damaged(self, path: str, problem: str) -> DatasetError:
        return DatasetError(
            f"{self._version.storage.url(path)} {problem}. "
            f"See what else is affected with: shardmill verify {self._version.ref}"
        )


def open_dataset(dataset: Location, split: str = "train") -> PublishedSource:
    """Open one split of `DATASET[@REF]`. It stays on that version whatever is published later.

    A sample is `(RGB uint8 image, label)` or `((dense, category), label)`. The source has `len`,
    indexing, `.metadata`, `.version` and `.origin(i)`.
    """
    version = open_version(dataset)
    version.check_split(split)
    if version.build.kind == "images":
        from shardmill.loaders.published_images import PublishedImages

        return PublishedImages(version, split)
    if version.build.kind == "criteo":
        from shardmill.loaders.published_criteo import PublishedCriteo

        return PublishedCriteo(version, split)
    raise DatasetError(f"{version.ref} is of kind {version.build.kind!r}. Upgrade shardmill.")
