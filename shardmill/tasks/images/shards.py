"""What a shard of images provides, whether it is Parquet or CSV."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.images.columns import Columns, is_text, plain_type

UNLABELLED = -1
MAX_CLASSES = 1_000_000
MAX_SHARD_ROWS = 100_000_000

# A part is up to about this much.
PART_BYTES = 64 * 2**20
PART_ROWS = 8192

Labels = NDArray[np.int64]


class Sample(NamedTuple):
    row: int  # Each image of a list counts as one.
    image: bytes | str | None  # Text is a path.
    label: Any  # The cell as it is.
    text: str | None = None
    in_list: tuple[int, int] | None = None  # The shard's own row, and the place in its list.


class Reader(Protocol):
    """Of one part."""

    def batches(self) -> Iterator[list[Sample]]: ...

    def reads(self) -> tuple[int, int]:
        """About how many requests and bytes `batches` takes."""


class Shard(Protocol):
    @property
    def columns(self) -> Columns: ...

    def paths(self) -> pa.Array | None:
        """Each sample's path; None if every image is embedded."""

    def label_cells(self) -> pa.ChunkedArray:
        """One for each sample."""

    def bounds(self) -> list[int]: ...

    def reader(self, start: int, stop: int) -> Reader: ...


@dataclass(frozen=True)
class ShardSurvey:
    storage: Storage
    file: FileInfo
    shard: Shard
    labels: Labels  # With `label_names`, each is a place in those.
    label_names: list[str] | None
    paths: pa.Array | None
    links: Mapping[str, FileInfo]  # By path.

    @property
    def columns(self) -> Columns:
        return self.shard.columns

    def numbers(self, classes: Mapping[str, int]) -> Labels:
        if self.label_names is None:
            return self.labels
        return np.array([*map(classes.__getitem__, self.label_names), UNLABELLED])[self.labels]


def check_rows(url: str, rows: int) -> None:
    if rows > MAX_SHARD_ROWS:
        raise SourceError(
            f"{url} has {rows:,} rows, over the limit of {MAX_SHARD_ROWS:,} for one shard. "
            "Cut it into several."
        )


def read_labels(
    url: str, name: str | None, cells: pa.ChunkedArray
) -> tuple[Labels, list[str] | None]:
    """The numbers, or for text each cell's place among the distinct names."""
    cells = cells.cast(plain_type(cells.type))
    if is_text(cells.type):
        cells = cells.cast(pa.large_string())
        names = pc.unique(cells).drop_null()
        names = names.filter(pc.not_equal(names, ""))
        if len(names) > MAX_CLASSES:
            raise SourceError(
                f"{url} has {len(names):,} different labels in {name}, over the limit of "
                f"{MAX_CLASSES:,} classes. For captions, give --text-column."
            )
        places = pc.fill_null(pc.index_in(cells, names), UNLABELLED)
        return np.asarray(places, np.int64), names.to_pylist()
    if pa.types.is_floating(cells.type):  # As pandas writes integers once one is missing.
        values = np.asarray(cells.cast(pa.float64()))
        values = np.where(np.isnan(values), UNLABELLED, values)
        if len(odd := np.flatnonzero((values != np.floor(values)) | np.isinf(values))):
            raise SourceError(
                f"{url}, row {odd[0]}, has {values[odd[0]]} in {name}, which is not a whole "
                "number and so not a class. Choose another --label-column, or give --unlabelled."
            )
        return np.clip(values, -(2**62), 2**62).astype(np.int64), None
    if pa.types.is_uint64(cells.type):  # Capped, for the range check to name; a cast would wrap.
        cells = pc.min_element_wise(cells, pa.scalar(2**63 - 1, pa.uint64()), skip_nulls=False)
    return np.asarray(pc.fill_null(cells.cast(pa.int64()), UNLABELLED), np.int64), None


def label_of(cell: Any, classes: Mapping[str, int]) -> int:
    """One cell at a time, apart from `read_labels`, so that the gate compares two readings."""
    if isinstance(cell, str):
        return classes.get(cell, UNLABELLED)
    return UNLABELLED if cell is None or math.isnan(cell) else int(cell)
