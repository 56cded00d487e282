"""A reader's batches as NumPy views for the kernels, with each row's place in its shard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.store.schema import Role
from shardmill.tasks.clicks.readers.base import ClickShard


class Piece(NamedTuple):
    """A range of a shard, and what a scan found in it. build.json stores these."""

    start: int
    stop: int
    rows: int
    lines: int


@dataclass(frozen=True)
class Chunk:
    shard: ClickShard
    batch: pa.RecordBatch
    first_row: int = 0
    lines_before: int = 0  # In the shard's earlier ranges.

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def labels(self) -> NDArray[Any] | None:
        return np.asarray(self.batch["label"]) if self.shard.is_labelled else None

    @property
    def dense(self) -> NDArray[Any]:
        values, added = self._matrix("dense"), self.shard.rules.dense_add
        return values + added if added else values

    @property
    def ids(self) -> NDArray[Any]:
        return self._matrix("categorical")

    @property
    def carried(self) -> dict[str, Any]:
        """Each carried column's values: text as Arrow's large strings, and the rest in NumPy."""
        if "carried" not in self.batch.schema.names:
            return {}
        cells = self.batch["carried"]
        return {
            field.name: values.cast(pa.large_string())
            if field.type in (pa.string(), pa.large_string())
            else np.asarray(values)
            for field, values in zip(cells.type, cells.flatten(), strict=True)
        }

    @property
    def keys(self) -> NDArray[Any] | list[pa.Array]:
        """Criteo's keys as [rows, columns], or each declared column's as text, row after row."""
        if "keys" not in self.batch.schema.names:
            return self.ids
        return [column.flatten() for column in self.batch["keys"].flatten()]

    @property
    def unreadable(self) -> NDArray[np.bool_] | None:
        if "error" not in self.batch.schema.names:
            return None
        return np.asarray(self.batch["error"].is_valid())

    @property
    def lines(self) -> int:
        """How many lines its range has up to the end of this chunk."""
        return int((self.batch.schema.metadata or {}).get(b"lines", 0))

    def place(self, row: int, role: Role) -> str:
        if "line" not in self.batch.schema.names:
            return self.shard.place(role)
        return f"line {self.lines_before + self.batch['line'][row].as_py()}"

    def why_unreadable(self, row: int) -> str:
        return f"{self.place(row, 'label')} {self.batch['error'][row].as_py()}"

    def _matrix(self, role: Role) -> NDArray[Any]:
        if role not in self.batch.schema.names:
            return np.empty((len(self), 0), np.int64)
        cells = self.batch[role]
        return np.asarray(cells.flatten()).reshape(len(self), cells.type.list_size)


class Lookup(Protocol):
    """A version's vocabulary. It may be pickled, and used on another machine."""

    def sizes(self) -> list[int]: ...

    def ids(self, keys: Any, rows: int) -> NDArray[np.int64]:
        """Return [rows, ids] for a chunk's keys."""


def read_chunks(
    shard: ClickShard, piece: Piece, first_row: int, lines_before: int
) -> Iterator[Chunk]:
    for batch in shard.last_batches(piece.start, piece.stop):
        if len(batch):
            yield Chunk(shard, batch, first_row, lines_before)
        first_row += len(batch)
