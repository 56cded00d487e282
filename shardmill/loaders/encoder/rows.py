"""Raw rows as Arrow columns, whichever form the caller has them in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._errors import UsageError

# Given the rows' column names, the place among them of each column that is wanted and is there.
Picker = Callable[[tuple[str, ...]], Mapping[str, int]]

_FEW_ROWS = 32  # Up to this, pandas takes longer to hand out columns than to box every cell.


def as_columns(rows: Any, pick: Picker) -> tuple[dict[str, pa.Array], int]:
    """Return the wanted columns, and how many rows there are."""
    if hasattr(rows, "iloc") and hasattr(rows, "columns"):  # pandas, which is not imported here.
        places = pick(tuple(map(str, rows.columns)))
        boxed = rows.to_numpy(object).T.tolist() if len(rows) <= _FEW_ROWS else None

        def cells(at: int) -> Any:
            # Boxing makes floats of a list of integers that has a gap.
            is_exact = boxed and not any(isinstance(cell, np.ndarray) for cell in boxed[at])
            return boxed[at] if boxed and is_exact else rows.iloc[:, at]

        return {name: _array(cells(at)) for name, at in places.items()}, len(rows)
    if isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows) and rows:
        names = dict.fromkeys(name for row in rows for name in row)
        rows = {name: [row.get(name) for row in rows] for name in names}
    if isinstance(rows, Mapping):
        values, places = list(rows.values()), pick(tuple(map(str, rows)))
        columns = {name: _array(_as_list(name, values[at])) for name, at in places.items()}
        lengths = {len(column): name for name, column in columns.items()}
        if len(lengths) > 1:
            found = " and ".join(f"{length:,} in {name}" for length, name in lengths.items())
            raise UsageError(f"The columns differ in length: {found}. Give each row in each.")
        return columns, next(iter(lengths), len(values[0]) if values else 0)
    if not hasattr(rows, "__arrow_c_stream__"):
        raise UsageError(
            f"The rows are {'an empty list' if rows == [] else type(rows).__name__}. "
            "Give an Arrow table, a DataFrame, a dict of lists or a list of dicts."
        )
    table = rows if isinstance(rows, pa.Table | pa.RecordBatch) else pa.table(rows)
    places = pick(tuple(table.schema.names))
    return {name: _array(table.column(at)) for name, at in places.items()}, len(table)


def _as_list(name: str, cells: Any) -> Any:
    if isinstance(cells, str | bytes) or not hasattr(cells, "__len__"):
        raise UsageError(f"{name} is not a list. For one row, give a list of one dict: [row].")
    return cells


def _array(cells: Any) -> pa.Array:
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        try:
            cells = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Mixed types, or integers past int64.
            cells = pa.array(map(_as_text, cells))
    if isinstance(cells, pa.ChunkedArray):
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells


def _as_text(cell: Any) -> Any:
    if hasattr(cell, "__len__") and not isinstance(cell, str | bytes):
        return [*map(_as_text, cell)]
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    if isinstance(cell, int):
        return str(cell).lower()
    scalar = pa.scalar(cell, from_pandas=True)
    return scalar.cast(pa.string()).as_py()
