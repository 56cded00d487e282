"""Raw rows as the values that a declared schema asks for."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._words import cut_short
from shardmill.features import cells
from shardmill.features.schema import ClickSchema
from shardmill.formats.dense import signed_log1p

T = TypeVar("T")

_WANTED = {
    "timestamp": "a time such as 2026-01-31 23:59:00",
    "text": f"text of up to {cells.MAX_TEXT_BYTES:,} bytes",
    "bool": "true or false",
    "int64": "a whole number that fits int64",
    "uint64": "a whole number that fits uint64",
}


class RawRows:
    """Each method reads some columns, and notes in `faults` the rows that it cannot read."""

    def __init__(
        self,
        schema: ClickSchema,
        columns: Mapping[str, pa.Array],
        rows: int,
        where: str,
        *,
        decimal_comma: bool = False,
    ) -> None:
        """`columns` has the schema's names, and may lack the optional ones."""
        self._schema, self._columns, self._rows, self._where = schema, columns, rows, where
        self._decimal_comma = decimal_comma
        self.faults: dict[int, str] = {}  # In words that follow "line 7 ...".

    def labels(self) -> NDArray[np.float32]:
        name = self._schema.label
        with np.errstate(over="ignore"):
            values = self._numbers(name).astype(np.float32)
        self._note(name, ~np.isfinite(values), "a label: a number, true or false")
        return values

    def dense(self) -> NDArray[np.float32]:
        """Return [rows, dense columns]. A value is rounded to float32 before its transform."""
        entries = self._schema.dense
        by_column = np.empty((len(entries), self._rows), np.float32)
        with np.errstate(over="ignore"):
            for at, entry in enumerate(entries):
                # By way of a double, as the same integer in a column with gaps goes.
                by_column[at] = self._numbers(entry.name).astype(np.float64, copy=False)
        missing = np.array([entry.missing for entry in entries], np.float32)
        np.copyto(by_column, missing[:, None], where=np.isnan(by_column))
        for at in np.flatnonzero(np.isinf(by_column).any(axis=1)).tolist():
            self._note(entries[at].name, np.isinf(by_column[at]), "a number that fits float32")
        values = by_column.T.copy()
        signed_log1p(values, np.array([entry.transform == "log1p" for entry in entries], bool))
        return values

    def keys(self) -> list[pa.Array]:
        """Return each categorical column's keys as text, row after row."""
        wanted = f"a key: a whole number that its type holds exactly, or {_WANTED['text']}"
        entries = self._schema.categorical
        found = (
            self._read(entry.name, wanted, cells.last_keys, entry.length, entry.separator)
            if entry.length
            else self._read(entry.name, wanted, cells.keys)
            for entry in entries
        )
        pairs = zip(entries, found, strict=True)
        return [cells.without_point_zero(keys) if entry.type else keys for entry, keys in pairs]

    def carried(self, name: str, dtype: str) -> pa.Array:
        wanted = _WANTED.get(dtype, "a number")
        return self._read(name, wanted, cells.carried, dtype, decimal_comma=self._decimal_comma)

    def _numbers(self, name: str) -> NDArray[Any]:
        wanted = "a number" + " with a decimal comma, as this file has" * self._decimal_comma
        return self._read(name, wanted, cells.numbers, decimal_comma=self._decimal_comma)

    def _read(
        self, name: str, wanted: str, read: Callable[..., tuple[T, cells.Bad]], *how: Any, **so: Any
    ) -> T:
        column = self._columns[name] if name in self._columns else pa.nulls(self._rows)
        try:
            values, bad = read(column, *how, **so)
        except cells.WrongTypeError as remedy:
            raise SourceError(f"{self._where} has {column.type} in {name}. {remedy}.") from None
        if bad is not None:
            self._note(name, bad, wanted)
        return values

    def _note(self, name: str, bad: NDArray[np.bool_], wanted: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            if row not in self.faults:
                self.faults[row] = (
                    f"has {_shown(self._columns[name][row])} for {name}, not {wanted}"
                )


def _shown(cell: pa.Scalar) -> str:
    try:
        return repr(cut_short(str(cell.as_py()), 40)) if cell.is_valid else "an empty cell"
    except (ValueError, OverflowError):  # Bytes that are not text, or a year past 9999.
        return "a value"
