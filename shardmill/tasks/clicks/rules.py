"""How a source's values become a version's, and what any reader of Criteo rows provides."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardmill.storage.base import FileInfo, Storage
from shardmill.store.records import Partition, Record
from shardmill.tasks.options import Options

DENSE_COLUMNS, ID_COLUMNS = 13, 26
UNLABELLED = -1
CLIPPED_TO = -2  # log(x + 3) is then 0.


class Rules(Record):
    """A partition's facts."""

    dense_log: bool
    vocab_sizes: list[int] | None = None  # None if nothing declares them.
    hotness_per_table: list[int] = [1] * ID_COLUMNS
    ids: Literal["source", "vocabulary", "modulo"] = "source"
    modulo: int | None = None
    dense_missing: int | None = None
    dense_add: int | None = None
    clip_dense: bool = False

    @classmethod
    def for_keys(cls, options: Options, **others: Any) -> "Rules":
        """Of a source whose ids are hashes."""
        sizes = [options.modulo] * ID_COLUMNS if options.ids == "modulo" else None
        return cls(ids=options.ids, modulo=options.modulo, vocab_sizes=sizes, **others)

    @property
    def id_width(self) -> int:
        return sum(self.hotness_per_table)

    def by_id(self, by_table: Sequence[int]) -> NDArray[np.int64]:
        """A table's value for each of its ids in a row."""
        return np.repeat(np.array(by_table, np.int64), self.hotness_per_table)


def unlabelled_splits(partitions: Iterable[Partition], split_map: Mapping[str, str]) -> set[str]:
    found = (item for partition in partitions for item in partition.facts["labelled"].items())
    return {split_map[split] for split, is_labelled in found if not is_labelled}


@dataclass(frozen=True)
class Chunk:
    """Consecutive source rows. With a `modulo`, the ids are keys below it, or -1 for none."""

    first_row: int
    labels: NDArray[Any] | None  # [rows]
    dense: NDArray[Any]  # [rows, 13]
    ids: NDArray[Any]  # [rows, ids a row]
    # Completes "... has 7": where part 0, 1 or 2 (labels, dense values, ids) of a row stands.
    place: Callable[[int, int], str]
    unreadable: NDArray[np.bool_] | None = None
    why_unreadable: Callable[[int], str] = str


class Piece(NamedTuple):
    """What a scan found between two positions: bytes of text, or rows of an array."""

    start: int
    stop: int
    rows: int
    lines: int


class Reader(Protocol):
    """One shard."""

    @property
    def storage(self) -> Storage: ...

    @property
    def files(self) -> Sequence[FileInfo]: ...

    @property
    def rules(self) -> Rules: ...

    @property
    def is_labelled(self) -> bool: ...

    @property
    def chunk_rows(self) -> int: ...

    def ranges(self) -> list[tuple[int, int]]:
        """The positions between which it can be read independently."""

    def chunks(self, start: int, stop: int, before: Piece | None) -> "Chunks":
        """Of one range. `before` sums those before it; a scan does not know that yet."""

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        """The requests and bytes that `chunks` takes."""


# The generator's own result is the number of lines that it passed.
Chunks = Generator[Chunk, None, int]
