"""What the published datasets of every kind share: the manifest, origins and fingerprint."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

from shardmill._errors import DatasetError
from shardmill.loaders.cache.disk import DiskCache
from shardmill.loaders.datasets.views.view import Viewable
from shardmill.store.versions import Version

HASHED_AT_ONCE = 2**16


class Origin(NamedTuple):
    """Where a sample came from, and the file that holds it."""

    partition: str | None
    shard: str
    row: int
    path: str


class PublishedDataset(Viewable):
    """One split of one published version.

    Attributes:
        version: The version's number.
        split: The split's name.
        metadata: The version's metadata.json.
    """

    _asked_columns: list[str] | None = None

    def _attach(self, version: Version, split: str, disk: DiskCache | None) -> None:
        self._version, self._disk = version, disk
        self.split = split
        self.version = self.published_version = version.number
        self.metadata = version.metadata

    def _open(
        self, version: Version, split: str, disk: DiskCache | None, columns: Sequence[str]
    ) -> None:
        from shardmill.store.manifest import read_split

        self._attach(version, split, disk)
        # Kept as Arrow: the reference counts of Python objects would make forks copy their pages.
        table = read_split(version, split, [*Origin._fields, "sha256", *columns])
        self._columns = {name: table[name] for name in table.column_names}

    def __repr__(self) -> str:
        columns = "" if self._asked_columns is None else f", columns={self._asked_columns!r}"
        return f"open_dataset({self._version.ref!r}, split={self.split!r}{columns})"

    @abstractmethod
    def origin(self, index: SupportsIndex) -> Origin:
        """Return the source shard and row of a sample, and the published file that holds it."""

    def _cell(self, column: str, file: int) -> Any:
        return self._columns[column][file].as_py()

    def _file_origin(self, file: int) -> Origin:
        partition, shard, row, path = (self._cell(name, file) for name in Origin._fields)
        return Origin(partition or None, shard, row, self._version.storage.url(path))

    def describe_sample(self, index: int) -> str:
        origin = self.origin(index)
        partition = f" of partition {origin.partition}" if origin.partition else ""
        return f"row {origin.row} of {origin.shard}{partition}"

    @cached_property
    def fingerprint(self) -> str:
        total, column = hashlib.sha256(), self._columns["sha256"]
        for start in range(0, len(column), HASHED_AT_ONCE):
            total.update(repr(column.slice(start, HASHED_AT_ONCE).to_pylist()).encode())
        return total.hexdigest()[:24]

    def _damaged(self, file: int, problem: str) -> DatasetError:
        return DatasetError(
            f"{self._file_origin(file).path} {problem}. "
            f"See what else is affected with: shardmill verify {self._version.ref}"
        )
