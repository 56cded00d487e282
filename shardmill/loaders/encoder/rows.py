"""Raw rows as Arrow columns, whichever form the caller has them in."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError, UsageError
from shardmill._words import cut_short

# Given the rows' column names, the place among them of each column that is wanted and is there.
Picker = Callable[[tuple[str, ...]], Mapping[str, int]]

_FEW_ROWS = 32  # Up to this, pandas takes longer to hand out columns than to box every cell.
_UNFIT = (pa.ArrowException, OverflowError, UnicodeError)


def as_columns(rows: Any, pick: Picker) -> tuple[dict[str, pa.Array], int]:
    """Return the wanted columns, and how many rows there are."""
    if isinstance(rows, Mapping):
        values, places = list(rows.values()), pick(tuple(map(str, rows)))
        columns = {name: _as_list(name, values[at]) for name, at in places.items()}
        lengths = {len(column): name for name, column in columns.items()}
        if len(lengths) > 1:
            found = " and ".join(f"{length:,} in {name}" for length, name in lengths.items())
            raise UsageError(f"The columns differ in length: {found}. Give each row in each.")
        count = next(iter(lengths), len(values[0]) if values else 0)
    elif isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        columns, count = _of_dicts(rows, pick), len(rows)
    elif hasattr(rows, "iloc") and hasattr(rows, "columns"):  # pandas, which is not imported here.
        columns, count = _of_frame(rows, pick), len(rows)
    elif hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "dtype"):
        table = rows if isinstance(rows, pa.Table | pa.RecordBatch) else pa.table(rows)
        places, count = pick(tuple(table.schema.names)), len(table)
        columns = {name: table.column(at) for name, at in places.items()}
    else:
        inside = f" of {type(rows[0]).__name__}" if isinstance(rows, list | tuple) else ""
        raise UsageError(
            f"The rows are {type(rows).__name__}{inside}. "
            "Give an Arrow table, a DataFrame, a dict of lists or a list of dicts."
        )
    return {name: _array(name, cells) for name, cells in columns.items()}, count


def _as_list(name: str, cells: Any) -> Any:
    if isinstance(cells, Mapping | Set):
        raise UsageError(f'{name} is not a list. From pandas, give the frame, or to_dict("list").')
    if isinstance(cells, str | bytes) or not hasattr(cells, "__len__"):
        raise UsageError(f"{name} is not a list. For one row, give a list of one dict: [row].")
    return cells


def _of_dicts(rows: Sequence[Mapping[Any, Any]], pick: Picker) -> dict[str, Any]:
    """Each row is looked at alone, so that what it gives does not depend on the others."""
    columns: dict[str, list[Any]] = {}
    for number, row in enumerate(rows):
        try:
            values, places = list(row.values()), pick(tuple(map(str, row)))
        except SourceError as error:
            raise SourceError(f"Row {number}: {error}") from None
        for name, at in places.items():
            if name not in columns:
                columns[name] = [None] * len(rows)
            columns[name][number] = values[at]
    return columns


def _of_frame(frame: Any, pick: Picker) -> dict[str, Any]:
    places = pick(tuple(map(str, frame.columns.tolist())))
    if len(frame) > _FEW_ROWS:
        return {name: frame.iloc[:, at] for name, at in places.items()}
    boxed = frame.to_numpy(object).T.tolist()
    # Boxing makes floats of a list of integers that has a gap.
    return {
        name: frame.iloc[:, at] if any(type(c) is np.ndarray for c in boxed[at]) else boxed[at]
        for name, at in places.items()
    }


def _array(name: str, cells: Any) -> pa.Array:
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        try:
            cells = pa.array(cells, from_pandas=True)
        except _UNFIT:  # Mixed types, or integers past int64.
            cells = _as_texts(name, list(cells))
    if isinstance(cells, pa.ChunkedArray):
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells


def _as_texts(name: str, cells: list[Any]) -> pa.Array:
    with suppress(*_UNFIT):
        return pa.array(map(_as_text, cells))
    first = None
    for row, cell in enumerate(cells):
        try:
            pa.array([first, text := _as_text(cell)])
        except _UNFIT:
            raise SourceError(
                f"Row {row} has {cut_short(ascii(cell), 40)} for {name}, which is not a value of "
                "the sort that the rows before it have. Correct the row, or drop it."
            ) from None
        first = first or text
    raise SourceError(f"The rows have values of several sorts for {name}. Correct them.")


def _as_text(cell: Any) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        return [*map(_as_text, cell)]
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    if isinstance(cell, int | UUID):
        return str(cell).lower()
    if isinstance(cell, Decimal):
        return f"{cell.normalize():f}"
    return pa.scalar(cell, from_pandas=True).cast(pa.string()).as_py()
