"""Checking what users give to the methods that make views."""

from collections.abc import Iterable, Mapping
from numbers import Real
from operator import index as as_index
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill._words import plain, some
from shardmill.loaders.datasets.views.selections import Mask
from shardmill.loaders.order.permutation import Indices


def as_share(name: str, value: Any, *, may_be_all: bool) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < 1 or (may_be_all and value == 1))):
        most = "at most" if may_be_all else "below"
        raise UsageError(f"{name} is {value!r}. Give a share above 0 and {most} 1, such as 0.1.")
    return float(value)


def as_seed(value: Any) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise UsageError(f"seed is {value!r}. Give a whole number of 0 or more.")
    return as_index(value)


def as_mask(condition: Any, size: int) -> Mask:
    if isinstance(condition, pa.Array | pa.ChunkedArray) and condition.type == pa.bool_():
        condition = condition.fill_null(False)
    mask = _as_array(condition)
    if mask.dtype != bool or mask.shape != (size,):
        raise UsageError(
            f"filter got {_described(condition, mask)}. Give {size:,} booleans, one for each "
            'sample, or an expression such as pyarrow.compute.field("label") == 3.'
        )
    return mask


def as_indices(given: Any, size: int) -> Indices:
    indices = np.arange(*given.indices(size)) if isinstance(given, slice) else _as_array(given)
    if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
        raise UsageError(
            f"select got {_described(given, indices)}. Give a list of whole numbers, or a slice. "
            "Booleans go to filter()."
        )
    if len(outside := indices[(indices < -size) | (indices >= size)]):
        raise UsageError(
            f"select got the index {outside[0]}, but there are {size:,} samples. "
            "Give indices of the dataset that you select from."
        )
    return indices.astype(np.int64) % size


def as_weights(given: Any, size: int) -> NDArray[np.float32]:
    """Scale the weights so that the greatest is 1, which float32 can hold."""
    weights = _as_array(given)
    if weights.dtype.kind not in "biuf" or weights.shape != (size,):
        raise UsageError(
            f"weighted got {_described(given, weights)}. "
            f"Give {size:,} numbers, one for each sample."
        )
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise UsageError(
            f"The weight of sample {bad[0]} is {weights[bad[0]]}. Give finite numbers of 0 or more."
        )
    if not weights.any():
        raise UsageError("Every weight is 0, so nothing can be drawn. Give some a weight above 0.")
    np.divide(weights, weights.max(), out=(scaled := np.empty(size, np.float32)), dtype=np.float64)
    return scaled


def as_partitions(given: Any, rows: Mapping[str, int], dataset: Any) -> list[str]:
    known = [name for name in rows if name and rows[name]]
    listed = (
        plain(some(known, shown=3) + f", up to {known[-1]}" * (len(known) > 3)) if known else ""
    )
    if not known:
        raise UsageError(f"{dataset!r} has no partitions. Leave out partitions=.")
    if isinstance(given, slice):
        try:
            names = known[given]
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"partitions is {given!r}. Slice by position, as in slice(-7, None), or list names."
            ) from error
    else:
        names = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"{dataset!r} has no partition {unknown[0]!r}. Give names as text, from: {listed}."
        )
    if not names:
        raise UsageError(
            f"partitions={given!r} names no partition of {dataset!r}. It has: {listed}."
        )
    return [*map(str, names)]


def _as_array(given: Any) -> NDArray[Any]:
    if isinstance(given, range):
        return np.arange(given.start, given.stop, given.step)
    try:
        return np.asarray(given)
    except (ValueError, TypeError):
        return np.array(None)


def _described(given: Any, array: NDArray[Any]) -> str:
    return f"{array.dtype} {list(array.shape)}" if array.ndim else f"a {type(given).__name__}"
