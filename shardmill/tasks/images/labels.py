"""Read a column of labels, whichever type its writer gave it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.tasks.sources.parquet import is_text, plain_type

UNLABELLED = -1
MAX_CLASSES = 1_000_000

Labels = NDArray[np.int64]


def read_labels(
    url: str, name: str | None, cells: pa.ChunkedArray
) -> tuple[Labels, list[str] | None]:
    """Return the class numbers. For text, return each cell's index and the distinct names."""
    cells = cells.cast(plain_type(cells.type))
    if is_text(cells.type):
        cells = cells.cast(pa.large_string())
        names = pc.unique(cells).drop_null()
        names = names.filter(pc.not_equal(names, ""))
        if len(names) > MAX_CLASSES:
            raise SourceError(
                f"{url} has {len(names):,} different labels in {name}, over the limit of "
                f"{MAX_CLASSES:,} classes. For captions, give {option('text_column')}."
            )
        places = pc.fill_null(pc.index_in(cells, names), UNLABELLED)
        return np.asarray(places, np.int64), names.to_pylist()
    if pa.types.is_floating(cells.type):  # As pandas writes integers once one is missing.
        values = np.asarray(cells.cast(pa.float64()))
        values = np.where(np.isnan(values), UNLABELLED, values)
        if len(odd := np.flatnonzero((values != np.floor(values)) | np.isinf(values))):
            raise SourceError(
                f"{url}, row {odd[0]}, has {values[odd[0]]} in {name}, which is not a whole "
                f"number and so not a class. Choose another {option('label_column')}, or "
                f"give {option('unlabelled', True)}."
            )
        return np.clip(values, -(2**62), 2**62).astype(np.int64), None
    if pa.types.is_uint64(cells.type):  # Capped, for the range check to name; a cast would wrap.
        cells = pc.min_element_wise(cells, pa.scalar(2**63 - 1, pa.uint64()), skip_nulls=False)
    return np.asarray(pc.fill_null(cells.cast(pa.int64()), UNLABELLED), np.int64), None


def label_of(cell: Any, classes: Mapping[str, int]) -> int:
    """Read one cell, without `read_labels`, so that the gate compares two independent readings."""
    if isinstance(cell, str):
        return classes.get(cell, UNLABELLED)
    return UNLABELLED if cell is None or math.isnan(cell) else int(cell)
