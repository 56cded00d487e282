"""Arrow columns of click rows, turned into the keys and the rows that the other kernels take."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.formats.digits import hex_to_keys
from shardmill.formats.jit import Bytes, kernel, load64_big_endian

_BLOCK = 512  # Cells at a time, which stay in the CPU's first cache.


def plain_hex_keys(cells: pa.Array, modulo: int, keys: NDArray[Any]) -> bool:
    """Fill `keys`, if the cells are strings or bytes and each has 8 hexadecimal digits or none."""
    if cells.type not in (pa.string(), pa.binary()) or len(cells) != len(keys):
        return False
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    text = np.frombuffer(data or b"", np.uint8)
    ends.flags.writeable = text.flags.writeable = False  # Or Numba would compile two kernels.
    return _hex_keys(text, ends, modulo, keys, np.empty(_BLOCK, np.int64))


def as_rows(columns: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    """Return `columns[:, start:stop].T` as a C array, several times faster than NumPy does."""
    rows = np.empty(columns[:, start:stop].T.shape, columns.dtype)
    _transpose(columns, start, rows)
    return rows


@kernel
def _hex_keys(
    text: Bytes, ends: NDArray[np.int32], modulo: int, keys: NDArray[Any], spare: NDArray[np.int64]
) -> bool:
    for first in range(0, len(keys), len(spare)):
        some, edges = keys[first : first + len(spare)], ends[first:]
        words = spare[: len(some)]
        for cell in range(len(some)):
            at, size, word = edges[cell], edges[cell + 1] - edges[cell], 0
            if size == 8 and 0 <= at <= len(text) - 8:
                word = load64_big_endian(text, at)
            if size and not word:
                return False
            words[cell] = word
        if not hex_to_keys(words, modulo):
            return False
        for cell in range(len(some)):
            some[cell] = words[cell]
    return True


@kernel
def _transpose(columns: NDArray[Any], start: int, rows: NDArray[Any]) -> None:
    for first in range(0, len(rows), 128):
        block = rows[first : first + 128]
        for column in range(len(columns)):
            values = columns[column, start + first :]
            for row in range(len(block)):
                block[row, column] = values[row]
