"""Collating samples into a batch of NumPy arrays that has the samples' structure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.datasets.listed import Listed, listed_within
from shardmill.loaders.timing import Stage
from shardmill.loaders.transforms.deferred import DeferredArray, WholeField
from shardmill.loaders.workers.buffers import Allocate, batch_array


class MismatchError(ValueError):
    """A sample's shape or fields differ from those of the batch's first sample."""


def collate(
    samples: Iterable[Any],
    count: int,
    *,
    text_as_array: bool = False,
    allocate: Allocate = batch_array,
    listed: Listed | None = None,
) -> Any:
    """Stack `count` samples into one batch.

    Tuples, lists and dicts keep their structure. Text, and any other object, becomes a list.
    So does each field that `listed` names.
    Each array is copied as its sample arrives, while it is still in the CPU's cache.
    """
    column: _Column | None = None
    for row, sample in enumerate(samples):
        if column is None:
            column = _column_for(sample, listed or {}, count, text_as_array, allocate)
        column.put(row, sample)
    assert column is not None, "A batch is never empty."
    return column.batch()


def with_text_as_arrays(batch: Any) -> Any:
    """Give a dataset's own batch of named columns the form that `text_as_array` gives."""
    if type(batch) is dict:
        return {key: with_text_as_arrays(column) for key, column in batch.items()}
    is_text = isinstance(batch, list) and all(isinstance(item, str) for item in batch)
    return np.array(batch) if is_text else batch


def collate_columns(samples: Sequence[Any], listed: Listed, others: Callable[[Any], Any]) -> Any:
    """Batch typed columns as `collate` does, and give what is not NumPy's to a framework."""
    first = samples[0]
    if () in listed:
        return list(samples)
    if type(first) is dict:
        return {
            key: collate_columns([s[key] for s in samples], listed_within(listed, key), others)
            for key in first
        }
    if isinstance(first, np.ndarray | np.generic):
        return collate(samples, len(samples))
    return others(samples)


def _column_for(
    first: Any, listed: Listed, count: int, text_as_array: bool, allocate: Allocate
) -> "_Column":
    def for_field(key: Any) -> _Column:
        return _column_for(first[key], listed_within(listed, key), count, text_as_array, allocate)

    if isinstance(first, WholeField):
        return _Whole(first)
    if isinstance(first, DeferredArray):
        return _Deferred(allocate((count, *first.shape), first.dtype))
    if () in listed:
        return _Column(as_array=False)
    if isinstance(first, Mapping | tuple | list):
        return _Fields(first, for_field)
    if isinstance(first, str | bytes | int | float | complex | np.generic):
        return _Column(as_array=text_as_array or not isinstance(first, str | bytes))
    if hasattr(first, "__array__") or hasattr(first, "__array_interface__"):
        array = np.asarray(first)
        return _Arrays(allocate((count, *array.shape), array.dtype))
    return _Column(as_array=False)


class _Column:
    def __init__(self, *, as_array: bool) -> None:
        self._values: list[Any] = []
        self._as_array = as_array

    def put(self, row: int, value: Any) -> None:
        if self._as_array and value is None:
            raise MismatchError("it has None where the first has a value")
        self._values.append(value)

    def batch(self) -> Any:
        return np.array(self._values) if self._as_array else self._values


class _Arrays(_Column):
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def put(self, row: int, value: Any) -> None:
        value = np.asarray(value)
        if value.shape != self._array.shape[1:]:  # Assigning would broadcast.
            raise MismatchError(
                f"it has shape {value.shape} where the first has {self._array.shape[1:]}"
            )
        if value.dtype != self._array.dtype:  # Assigning would truncate.
            self._widen(np.result_type(self._array, value), row)
        self._array[row] = value

    def _widen(self, dtype: np.dtype[Any], rows: int) -> None:
        if dtype != self._array.dtype:
            filled, self._array = self._array[:rows], np.empty(self._array.shape, dtype)
            self._array[:rows] = filled

    def batch(self) -> Any:
        return self._array


class _Deferred(_Arrays):
    def put(self, row: int, value: Any) -> None:
        if not isinstance(value, DeferredArray) or value.shape != self._array.shape[1:]:
            raise MismatchError("its image is not where the first has its own")
        with Stage("transform"):
            value.write(self._array[row])


class _Whole(_Column):
    def __init__(self, field: WholeField) -> None:
        self._field = field

    def put(self, row: int, value: Any) -> None:
        if value is not self._field:
            raise MismatchError("its image is not where the first has its own")

    def batch(self) -> Any:
        return self._field.array()


class _Fields(_Column):
    def __init__(self, first: Any, column_for: Callable[[Any], _Column]) -> None:
        self._type, self._is_mapping = type(first), isinstance(first, Mapping)
        keys = first if self._is_mapping else range(len(first))
        self._columns = {key: column_for(key) for key in keys}

    def put(self, row: int, value: Any) -> None:
        if self._is_mapping:
            fits = isinstance(value, Mapping) and value.keys() == self._columns.keys()
        else:
            fits = isinstance(value, (tuple, list)) and len(value) == len(self._columns)
        if not fits:
            raise MismatchError(f"it does not have the first's fields, {list(self._columns)}")
        for key, column in self._columns.items():
            column.put(row, value[key])

    def batch(self) -> Any:
        fields = {key: column.batch() for key, column in self._columns.items()}
        if self._is_mapping:
            return fields
        return getattr(self._type, "_make", self._type)(fields.values())
