"""Criteo's raw rows as dense values and keys, by the rules that metadata.json records."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._words import some
from shardmill.features import cells
from shardmill.features.criteo import hex_keys, plain_cells, whole_numbers
from shardmill.features.criteo_names import CRITEO_DENSE, CRITEO_IDS, feature_places
from shardmill.formats.arrow_types import is_list
from shardmill.formats.delimited import column_name
from shardmill.formats.dense import CLIPPED_TO, dense_features

Fail = Callable[[int, str], Exception]  # From a row, and words that follow "row 7 ...".
Read = Callable[[pa.Array], tuple[NDArray[Any], cells.Bad]]

_NAMES = [
    f"{mark}{n + 1}" for mark, size in (("I", CRITEO_DENSE), ("C", CRITEO_IDS)) for n in range(size)
]


def pick(names: tuple[str, ...]) -> dict[str, int]:
    if (places := feature_places([*map(column_name, names)])) is None:
        raise SourceError(
            f"The columns are {some(names, shown=50)}. Give 13 named like I1 to I13 and "
            "26 named like C1 to C26, with none missing."
        )
    return dict(zip(_NAMES, places, strict=True))


def dense_and_keys(
    columns: Mapping[str, pa.Array], rows: int, metadata: Mapping[str, Any], fail: Fail
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    rules, items = metadata["rules"], list(columns.items())
    numbers, ids = items[:CRITEO_DENSE], items[CRITEO_DENSE:]
    if "dense_add" in rules:
        missing = rules["dense_missing"]
        raw = _read(
            numbers, rows, lambda c: whole_numbers(plain_cells(c), missing), "a whole number", fail
        )
        raw += rules["dense_add"]
    else:  # The source was binaries, whose values were ready.
        raw = _read(numbers, rows, _floats, "a number", fail)
    if rules["clip_dense"] and metadata["dense_log"]:
        raw[(raw <= -3) & np.isfinite(raw)] = CLIPPED_TO
    with np.errstate(over="ignore"):
        dense = dense_features(raw, log=metadata["dense_log"])
    for row, column in np.argwhere(~np.isfinite(dense))[:1].tolist():
        name, values = numbers[column]
        raise fail(row, f"has {values[row]} for {name}, whose dense value is not finite")
    if modulo := rules.get("modulo"):
        keys = _read(
            ids, rows, lambda c: hex_keys(plain_cells(c), modulo), "a hexadecimal id", fail
        )
        return dense, keys
    sizes = zip(ids, metadata["hotness_per_table"], metadata["vocab_sizes"], strict=True)
    return dense, np.hstack(
        [_given_ids(*item, hotness, size, fail) for item, hotness, size in sizes]
    )


def _floats(column: pa.Array) -> tuple[NDArray[Any], cells.Bad]:
    values, bad = cells.numbers(column)
    return values.astype(np.float64), bad


def _read(
    columns: Sequence[tuple[str, pa.Array]], rows: int, read: Read, wanted: str, fail: Fail
) -> NDArray[Any]:
    """Return [rows, columns]. Those of one type are read in one go, which one row needs."""
    by_type, found = defaultdict(list), None
    for at, (_, column) in enumerate(columns):
        by_type[column.type].append(at)
    for kind, places in by_type.items():
        if cells.family(kind) not in ("text", "numbers", None):
            raise SourceError(f"The rows have {kind} in {columns[places[0]][0]}, not {wanted}.")
        values, bad = read(pa.concat_arrays([columns[at][1] for at in places]))
        if bad is not None and bad.any():
            column, row = divmod(int(bad.argmax()), rows)
            name, own = columns[places[column]]
            raise fail(row, f"has {str(own[row])[:40]!r} for {name}, not {wanted}")
        found = np.empty((len(columns), rows), values.dtype) if found is None else found
        found[places] = values.reshape(len(places), rows)
    assert found is not None, "Criteo has columns of both sorts."
    return found.T


def _given_ids(
    name: str, column: pa.Array, hotness: int, size: int, fail: Fail
) -> NDArray[np.int64]:
    values = column.flatten() if is_list(column.type) else column
    lengths = np.asarray(column.value_lengths()) if is_list(column.type) else np.ones(len(column))
    for row in np.flatnonzero(lengths != hotness)[:1].tolist():
        raise fail(row, f"does not have {hotness} ids for {name}")
    ids, bad = whole_numbers(plain_cells(values), None)
    for at in np.flatnonzero(bad | (ids < 0) | (ids >= size))[:1].tolist():
        raise fail(
            at // hotness, f"has {values[at]} for {name}, whose ids run from 0 to {size - 1}"
        )
    return ids.reshape(len(column), hotness)
