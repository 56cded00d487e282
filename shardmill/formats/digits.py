"""Numbers of up to eight digits, read from a whole 8-byte word at a time."""

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, load64, trailing_zeros

EMPTY_KEY = -1

_EACH = 0x0101010101010101  # Times a byte, that byte in all eight places.
_LOW_HALVES, _HIGH_HALVES = 0x0F * _EACH, ~(0x0F * _EACH)


@inline
def read_decimal(text: Bytes, at: int) -> tuple[int, int]:
    """Return the value and the count of the digits that begin the 8 bytes at `at`."""
    digits = load64(text, at) ^ 0x30 * _EACH
    others = (digits | (digits & _LOW_HALVES) + 6 * _EACH) & _HIGH_HALVES
    count: int = trailing_zeros(others) >> 3
    half = 32 - 4 * count  # A single shift by 64 bits is undefined.
    value = digits << half << half
    value = value * 10 + (value >> 8) & 0x00FF00FF00FF00FF
    value = value * 100 + (value >> 16) & 0x0000FFFF0000FFFF
    return value * 10000 + (value >> 32) & 0xFFFFFFFF, count


@inline
def hex_to_keys(words: NDArray[np.int64], modulo: int) -> bool:
    """Replace each big-endian word of 8 hexadecimal digits by its key, and 0 by EMPTY_KEY.

    Return whether every word was one or the other. Without a branch or an integer division, the
    loop compiles to vector instructions.
    """
    faults, inverse = 0, 1 / modulo
    for at in range(len(words)):
        word = words[at]
        letters = word >> 6 & _EACH
        digits = (word & _LOW_HALVES) + 9 * letters
        # Spelled out again in lower case, only real digits give the same bytes.
        spelled = digits + 0x30 * _EACH + 0x27 * (digits + 6 * _EACH >> 4 & _EACH)
        faults |= (spelled ^ (word | letters << 5)) | digits & _HIGH_HALVES if word else 0
        value = (digits | digits >> 4) & 0x00FF00FF00FF00FF
        value = (value | value >> 8) & 0x0000FFFF0000FFFF
        value = (value | value >> 16) & 0xFFFFFFFF
        key = value - int(value * inverse) * modulo  # Only a whole quotient can be rounded down.
        words[at] = (0 if key == modulo else key) if word else EMPTY_KEY
    return faults == 0


def key_type(modulo: int) -> type[np.int32 | np.int64]:
    return np.int32 if modulo <= 2**31 else np.int64
