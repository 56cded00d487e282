"""Published versions as random-access sources."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

from shardmill._errors import DatasetError
from shardmill.loaders.datasets.base import Source
from shardmill.loaders.datasets.disk_cache import DiskCache
from shardmill.loaders.datasets.fetching import open_cache
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries
from shardmill.store.versions import Version, open_version

_HASHED_AT_ONCE = 2**16


class Origin(NamedTuple):
    """Where a sample came from, and the file that holds it."""

    partition: str | None
    shard: str
    row: int
    path: str


class PublishedSource(Source):
    _content_columns: tuple[str, ...] = ("sha256",)

    def _open(
        self, version: Version, split: str, disk: DiskCache | None, columns: Sequence[str]
    ) -> None:
        from shardmill.store.manifest import read_split

        self._version, self._disk = version, disk
        self.split = split
        self.version = self._version_number = version.number
        self.metadata = version.metadata
        # Arrow columns hold no Python objects, whose reference counts would dirty forked pages.
        table = read_split(version, split, [*Origin._fields, "sha256", *columns])
        self._columns = {name: table[name] for name in table.column_names}

    def __repr__(self) -> str:
        return f"open_dataset({self._version.ref!r}, split={self.split!r})"

    @abstractmethod
    def origin(self, index: SupportsIndex) -> Origin: ...

    def _cell(self, column: str, file: int) -> Any:
        return self._columns[column][file].as_py()

    def _file_origin(self, file: int) -> Origin:
        partition, shard, row, path = (self._cell(name, file) for name in Origin._fields)
        return Origin(partition or None, shard, row, self._version.storage.url(path))

    def _where(self, index: int) -> str:
        origin = self.origin(index)
        partition = f" of partition {origin.partition}" if origin.partition else ""
        return f"row {origin.row} of {origin.shard}{partition}"

    @cached_property
    def _content_id(self) -> str:
        total = hashlib.sha256()
        for column in map(self._columns.__getitem__, self._content_columns):
            for start in range(0, len(column), _HASHED_AT_ONCE):
                total.update(repr(column.slice(start, _HASHED_AT_ONCE).to_pylist()).encode())
        return total.hexdigest()[:24]

    def _damaged(self, file: int, problem: str) -> DatasetError:
        return DatasetError(
            f"{self._file_origin(file).path} {problem}. "
            f"See what else is affected with: shardmill verify {self._version.ref}"
        )


def open_dataset(
    dataset: Location,
    split: str = "train",
    *,
    cache_dir: Location | None = None,
    cache_limit: int | str | None = None,
) -> PublishedSource:
    """Open one split of `DATASET[@REF]`. It stays on that version whatever is published later.

    A sample is `(RGB uint8 image, label)`, `(image, caption)` or `((dense, category), label)`.
    The source has `len`, indexing,
    `.metadata`, `.version` and `.origin(i)`. Remote data is kept in `cache_dir`, if one
    is given, up to `cache_limit`: bytes, or text such as the default "20GB".
    """
    disk = open_cache(cache_dir, cache_limit)
    return with_retries(lambda: _open(open_version(dataset), split, disk))


def _open(version: Version, split: str, disk: DiskCache | None) -> PublishedSource:
    version.check_split(split)
    if version.build.kind == "images":
        from shardmill.loaders.datasets.published_images import PublishedImages

        return PublishedImages(version, split, disk)
    if version.build.kind == "criteo":
        from shardmill.loaders.datasets.published_criteo import PublishedCriteo

        return PublishedCriteo(version, split, disk)
    raise DatasetError(f"{version.ref} is of kind {version.build.kind!r}. Upgrade shardmill.")
