"""A shard whose images are members of one archive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.formats.arrow_types import decoded
from shardmill.tasks.images.readers.base import Columns, ImageRange, ImageShard
from shardmill.tasks.images.readers.text_table import TextTable
from shardmill.tasks.sources.archives.archive import Archive
from shardmill.tasks.sources.archives.members import PLACE

_BATCH_BYTES = 2 * 2**20
_BATCH_ROWS = 64


@dataclass(frozen=True)
class MemberShard(ImageShard):
    archive: Archive
    rows: TextTable
    places: pa.Table  # Where each row's image is. All null for a row that has none.
    columns: Columns
    empty_classes: Sequence[str] = ()
    is_archive = True

    @classmethod
    def of(cls, archive: Archive, rows: TextTable, members: pa.Table) -> "MemberShard":
        archive.check_sizes(members)
        return cls(archive, rows, members.select(PLACE), rows.columns, rows.empty_classes)

    @property
    def path_column(self) -> pa.ChunkedArray:
        return self.rows.path_column

    def take(self, rows: NDArray[np.int64]) -> Self:
        return replace(self, rows=self.rows.take(rows), places=self.places.take(rows))

    def paths(self) -> None:
        return None

    def labels(self) -> pa.ChunkedArray:
        return self.rows.labels()

    def splits(self, column: str) -> pa.ChunkedArray:
        return self.rows.splits(column)

    def with_text_labels(self) -> ImageShard:
        rows = self.rows.with_text_labels()
        return self if rows is self.rows else replace(self, rows=rows)

    def bounds(self) -> list[int]:
        if self.archive.compression:  # Each further part would decompress it from its start.
            return sorted({0, len(self.places)})
        return _cuts(self.places, self.rows.sizes.images, self.rows.sizes.image_bytes)

    def range(self, start: int, stop: int) -> ImageRange:
        return _Members(self.archive, self.rows.table[start:stop], self.places[start:stop])


@dataclass(frozen=True)
class _Members:
    archive: Archive
    rows: pa.Table
    places: pa.Table

    @property
    def _members(self) -> pa.Table:
        return self.places.append_column("name", self.rows["path"])

    def batches(self) -> Iterator[pa.RecordBatch]:
        images, cuts = (
            self.archive.read(self._members),
            _cuts(self.places, _BATCH_ROWS, _BATCH_BYTES),
        )
        for start, stop in pairwise(cuts):
            rows = self.rows[start:stop]
            columns = {name: decoded(rows[name].combine_chunks()) for name in rows.column_names}
            data = pa.array([next(images) for _ in range(stop - start)], pa.large_binary())
            yield pa.record_batch(columns | {"image": data})

    def reads(self) -> tuple[int, int]:
        return self.archive.reads(self._members)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled slice would carry the whole table that it was cut from.
        every = np.arange(len(self.rows))
        return vars(self) | {"rows": self.rows.take(every), "places": self.places.take(every)}


def _cuts(places: pa.Table, most_rows: int, most_bytes: int) -> list[int]:
    """Return the first row of each group, and the end. A group has at least one row."""
    totals, cuts = np.cumsum(np.r_[0, places["size"].fill_null(0).to_numpy()]), [0]
    while (start := cuts[-1]) < len(places):
        fitting = int(np.searchsorted(totals, totals[start] + most_bytes, side="right")) - 1
        cuts.append(min(max(fitting, start + 1), start + most_rows))
    return cuts
