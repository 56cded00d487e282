"""Criteo's cells, from Arrow columns: whole numbers, and hashes in hexadecimal."""

import binascii
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.formats.arrow_types import BYTES, decoded, is_text, plain_type

# A column's values, and which of its cells cannot be read.
Parsed = tuple[NDArray[np.int64], NDArray[np.bool_]]

EMPTY_KEY = -1
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,3})?")


def keys_of(hashes: NDArray[Any], modulo: int) -> NDArray[np.int64]:
    """Reduce integer hashes to keys. A hash of 32 bits may have been stored with a sign."""
    wide = hashes.astype(np.int64)
    unsigned = np.where((wide < 0) & (wide >= -(2**31)), wide + 2**32, wide).view(np.uint64)
    return (unsigned % np.uint64(modulo)).astype(np.int64)


def plain_cells(cells: pa.Array) -> pa.Array:
    """Return the cells as strings, floats or integers, with null for NaN."""
    kind = plain_type(cells.type)
    if is_text(kind) or kind in BYTES:
        return decoded(cells).cast(pa.string(), safe=False)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):  # pandas' integers with gaps.
        floats = cells.cast(pa.float32() if kind.bit_width <= 32 else pa.float64())
        return pc.if_else(pc.is_nan(floats), None, floats)
    return cells.cast(pa.uint64() if kind == pa.uint64() else pa.int64())


def whole_numbers(cells: pa.Array, missing: int | None) -> Parsed:
    """An empty cell counts as `missing`, or cannot be read if that is None."""
    if is_text(cells.type):
        cells = pc.ascii_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(cells, pa.array(["", "\\N"])), None, cells)
        sound = pc.match_substring_regex(cells, r"^-?[0-9]{1,18}$")
        if pc.all(sound).as_py() is False:
            cells = pa.array(map(_in_digits, cells.to_pylist()), pa.string())
            sound = pc.match_substring_regex(cells, r"^-?[0-9]{1,18}$")
    elif pa.types.is_floating(cells.type):
        sound = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
    else:
        sound = None
    bad = np.zeros(len(cells), bool) if missing is not None else np.asarray(cells.is_null())
    if sound is not None:
        bad, cells = bad | ~np.asarray(sound.fill_null(True)), pc.if_else(sound, cells, None)
    return np.asarray(cells.cast(pa.int64(), safe=False).fill_null(missing or 0)), bad


def _in_digits(cell: str | None) -> str | None:
    """Respell a whole number such as 1E+03 or 7.0, and leave any other cell as it is."""
    if cell and NUMBER.fullmatch(cell.lower()) and (value := Decimal(cell)) == int(value):
        return str(int(value))
    return cell


def hex_keys(cells: pa.Array, modulo: int) -> Parsed:
    if not is_text(cells.type):  # NVTabular stores each hash as the integer that it spells.
        hashes, bad = whole_numbers(cells, 0)
        if cells.type == pa.float32():  # It has rounded a larger hash to another.
            bad = bad | (np.abs(hashes) > 2**24)
        return np.where(np.asarray(cells.is_null()), EMPTY_KEY, keys_of(hashes, modulo)), bad
    from shardmill.formats.click_columns import plain_hex_keys  # Numba is slow to import.

    if plain_hex_keys(cells, modulo, keys := np.empty(len(cells), np.int64)):
        return keys, np.zeros(len(cells), bool)  # As in all of Criteo's own data.
    keys.fill(EMPTY_KEY)
    cells = pc.ascii_trim_whitespace(cells.fill_null(""))
    cells = pc.if_else(pc.equal(cells, "\\N"), "", cells)
    bad = ~np.asarray(pc.match_substring_regex(cells, "^[0-9a-fA-F]{0,16}$"))
    filled = ~bad & (_characters(cells)[0] > 0)
    digits = _characters(pc.ascii_lpad(cells.filter(filled), 16, "0"))[1]
    keys[filled] = np.frombuffer(binascii.unhexlify(digits), ">u8") % np.uint64(modulo)
    return keys, bad


def _characters(cells: pa.Array) -> tuple[NDArray[np.int32], memoryview]:
    """Return each string's length in bytes, and all their bytes in one piece."""
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.diff(ends), memoryview(data or b"")[ends[0] : ends[-1]]
