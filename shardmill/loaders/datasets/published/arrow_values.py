"""From a row of an Arrow column to a sample's value, and how such values are batched.

Both follow from the column's type and from where it has nulls, so every row has the same form.
Arrow's own `to_numpy` is avoided, because it imports pandas where that is installed.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.loaders.datasets.listed import Listed

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


class _Form(NamedTuple):
    convert: Callable[[pa.Array], Any]  # Gives a value for each row.
    listed: Listed
    is_dense: bool = False  # Whether `convert` gives one NumPy array, rather than a list.


class ColumnValues:
    """A column's values by row. Each is a copy, which an operation may change."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._chunks = column.chunks
        self._starts = [0, *accumulate(map(len, self._chunks))]
        self._convert, self.listed, _ = _form_of(self._chunks)

    def __getitem__(self, row: int) -> Any:
        number = bisect_right(self._starts, row) - 1
        return self._convert(self._chunks[number].slice(row - self._starts[number], 1))[0]


def numbers_in(array: pa.Array) -> NDArray[Any]:
    """Return a read-only view of numbers or times that have no nulls."""
    dtype = _dtype_of(array.type)
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _dtype_of(kind: pa.DataType) -> np.dtype[Any]:
    types = pa.types
    if types.is_timestamp(kind):
        return np.dtype(f"datetime64[{kind.unit}]")
    if types.is_duration(kind):
        return np.dtype(f"timedelta64[{kind.unit}]")
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"{letter}{kind.byte_width}")


def _form_of(chunks: Sequence[pa.Array]) -> _Form:
    form = _form_without_nulls(chunks)
    if not any(chunk.null_count for chunk in chunks):
        return form

    def convert(array: pa.Array) -> list[Any]:
        rows = (array.slice(at, 1) for at in range(len(array)))
        return [None if row.null_count else form.convert(row)[0] for row in rows]

    return _Form(convert, {(): "objects"})


def _form_without_nulls(chunks: Sequence[pa.Array]) -> _Form:
    kind = chunks[0].type
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(kind, _form_without_nulls([chunk.storage for chunk in chunks]))
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType | pa.Bool8Type):
        stored = _form_without_nulls([chunk.storage for chunk in chunks])
        return stored._replace(convert=lambda array: stored.convert(array.storage))
    if isinstance(kind, pa.DictionaryType):
        decoded = _form_of([chunk.dictionary for chunk in chunks])
        return decoded._replace(convert=lambda array: decoded.convert(array.dictionary_decode()))
    if isinstance(kind, pa.StructType):
        return _structs(chunks)
    if isinstance(kind, _LISTS + _LIST_VIEWS) and not isinstance(kind, pa.MapType):
        return _lists(chunks)
    return _single_values(kind)


def _single_values(kind: pa.DataType) -> _Form:
    types = pa.types
    if types.is_boolean(kind) or isinstance(kind, pa.Bool8Type):
        return _Form(lambda array: np.array(array.to_pylist(), bool), {}, is_dense=True)
    if types.is_date(kind) or types.is_time(kind):
        unit = kind.unit if types.is_time(kind) else "D" if types.is_date32(kind) else "ms"
        dtype = f"timedelta64[{unit}]" if types.is_time(kind) else f"datetime64[{unit}]"
        return _Form(lambda array: numbers_in(array).astype(dtype), {}, is_dense=True)
    if any(test(kind) for test in (types.is_integer, types.is_floating, types.is_temporal)):
        return _Form(lambda array: numbers_in(array).copy(), {}, is_dense=True)
    if kind in _TEXTS:
        return _Form(_as_python, {})  # Each loader has its own way to batch text.
    is_bytes = kind in _BYTES or types.is_fixed_size_binary(kind)
    return _Form(_as_python, {(): "bytes" if is_bytes else "objects"})


def _as_python(array: pa.Array) -> Any:
    return array.to_pylist()


def _structs(chunks: Sequence[pa.Array]) -> _Form:
    fields = zip(*(chunk.flatten() for chunk in chunks), strict=True)
    forms = dict(zip(chunks[0].type.names, map(_form_of, fields), strict=True))

    def convert(array: pa.Array) -> list[dict[str, Any]]:
        columns = {name: form.convert(array.field(name)) for name, form in forms.items()}
        return [{name: values[at] for name, values in columns.items()} for at in range(len(array))]

    listed = {(n, *keys): items for n, form in forms.items() for keys, items in form.listed.items()}
    return _Form(convert, listed)


def _lists(chunks: Sequence[pa.Array]) -> _Form:
    kind, inner = chunks[0].type, _form_of([chunk.flatten() for chunk in chunks])

    def stacked(array: pa.Array) -> Any:
        items = inner.convert(array.flatten())
        return items.reshape(len(array), kind.list_size, *items.shape[1:])

    def apart(array: pa.Array) -> list[Any]:
        items = inner.convert(array.flatten())
        lengths = [len(row) for row in array]
        return [items[start:stop] for start, stop in pairwise([0, *accumulate(lengths)])]

    if inner.is_dense and isinstance(kind, pa.FixedSizeListType):
        return _Form(stacked, {}, is_dense=True)
    return _Form(apart, {(): "arrays" if inner.is_dense else "objects"})


def _tensors(kind: pa.FixedShapeTensorType, flat: _Form) -> _Form:
    axes = [0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape)))]

    def convert(array: pa.Array) -> Any:
        values = flat.convert(array.storage)
        if not flat.is_dense:
            return values
        return np.ascontiguousarray(values.reshape(len(array), *kind.shape).transpose(axes))

    return flat._replace(convert=convert)
