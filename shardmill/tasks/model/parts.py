"""A part is a range of one shard's rows. It is the unit of work, and of reuse."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.storage.base import FileInfo, Storage
from shardmill.store.manifest import DROPPED

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class PartSizes:
    """The most that one part holds. Shard keys depend on these, so only tests change them."""

    images: int = 8192
    image_bytes: int = 64 * 2**20
    captions_per_folder: int = 1000
    records: int = 1_150_000  # Criteo's are 155 to 220 bytes each.
    text_bytes: int = 256 * 2**20  # About a million lines.
    read_bytes: int = 4 * 2**20  # How much of a text file is parsed at once.
    key_bytes: int = 32 * 2**20  # How much of a hash table a task fills while it counts keys.


class Rejection(NamedTuple):
    """A source row that is left out, and the check that it failed."""

    row: int
    label: int | None
    check: str
    reason: str
    id: str | None = None  # Only of an image that was removed.


@dataclass(frozen=True)
class PartRows:
    """What a range of source rows became: some files, and the rows that were left out."""

    files: pa.Table  # The kind's manifest columns, in row order.
    rejected: Sequence[Rejection] = ()
    unlisted: Mapping[str, int] = field(default_factory=dict)  # Further rejections, by check.
    sound: bool = True  # False if the output is known to be wrong.

    @property
    def reusable(self) -> bool:
        return self.sound and not self.unlisted

    def between(self, start: int, stop: int) -> "PartRows":
        first, last = np.searchsorted(self.files["row"].to_numpy(), [start, stop])
        rejected = [item for item in self.rejected if start <= item.row < stop]
        return PartRows(self.files.slice(first, last - first), rejected)

    @property
    def dropped(self) -> list[Rejection]:
        return [item for item in self.rejected if item.check == DROPPED]

    def dropping(self, dropped: Sequence[Rejection]) -> "PartRows | None":
        """Drop exactly these rows. Returns None if a row that was dropped before is wanted."""
        rows = {item.row for item in dropped}
        if any(item.row not in rows for item in self.dropped):
            return None
        if not rows:
            return self
        files = self.files.filter(~np.isin(self.files["row"].to_numpy(), list(rows)))
        others = [item for item in self.rejected if item.check != DROPPED]
        return PartRows(files, sorted([*others, *dropped]))

    def __getstate__(self) -> dict[str, Any]:
        # A pickled slice would carry the whole manifest that it was cut from.
        return vars(self) | {"files": self.files.take(np.arange(len(self.files)))}


class Earlier(NamedTuple):
    """A part's rows as a new version wants them, with the files of an earlier version."""

    rows: PartRows
    has_same_files: bool = True  # If not, the new version needs copies of its own.


@dataclass(frozen=True)
class Span:
    """The source rows of one part."""

    split: str
    partition: str
    shard: str
    key: str  # The shard's: equal keys convert to equal bytes.
    index: int
    start: int
    stop: int

    @property
    def place(self) -> tuple[str, str]:
        return self.partition, self.shard

    def among(self, rejected: Iterable[Rejection]) -> list[Rejection]:
        """Pick this part's rows out of its shard's."""
        return [item for item in rejected if self.start <= item.row < self.stop]

    def task_name(self, verb: str) -> str:
        shard = f"{self.partition} {self.shard}".strip()
        return f"{verb} {shard} rows {self.start}-{self.stop - 1}"


class Cost(NamedTuple):
    """The cost of converting one part. The writes are those that an object store would get."""

    read_requests: int
    read_bytes: int
    write_requests: int
    written_bytes: int


class Target(Protocol):
    """The keys at which a layout stores one part."""

    def reuse(self, earlier: PartRows) -> PartRows | None:
        """Copy files made from the same rows to these keys. Returns None if they are gone."""

    def is_in_place(self, earlier: PartRows) -> bool:
        """Tell whether `reuse` would copy nothing."""


class Conversion(Protocol):
    """The conversion of one part from its source."""

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        """One of the files that `run` reads."""

    @property
    def is_self_contained(self) -> bool:
        """Whether it uses nothing that this process has loaded, so another is as quick."""

    def run(self) -> PartRows:
        """Read the rows, validate them, and write the part's files."""

    def cost(self) -> Cost:
        """Estimate the work without reading the rows."""


@dataclass(frozen=True)
class Part:
    span: Span
    variant: str  # A digest of what else its files depend on: class numbers, or a vocabulary.
    target: Target
    conversion: Conversion | None  # None in a kept partition, whose source is not at hand.


class Task(Protocol[T_co]):
    """Work that may run on another machine, so the task and its result must be small."""

    @property
    def name(self) -> str: ...

    @property
    def verb(self) -> str: ...

    @property
    def dataset(self) -> Storage: ...

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        """One source file that the task reads, if any. A worker checks that it can see it."""

    def run(self) -> T_co: ...


class RunTasks(Protocol):
    def __call__(self, tasks: Sequence[Task[T]], stage: str) -> list[T]:
        """Run the tasks on the run's executor, and return their results in order."""
