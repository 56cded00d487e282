"""Protobuf's varints, a whole 8-byte word at a time."""

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import (
    Bytes,
    count_ones,
    high_bits,
    inline,
    leading_zeros,
    load64,
    store64,
    trailing_zeros,
)

LONGEST_VARINT = 10
_HIGH_BITS = 0x8080808080808080 - 2**64  # As an int64.
_LOW_57 = 2**57 - 1


@inline
def varint_size(value: int) -> int:
    bits: int = 64 - leading_zeros(value | 1)
    return (bits * 9 + 64) >> 6  # ceil(bits / 7) without a division.


@inline
def write_varint(buffer: Bytes, at: int, value: int) -> int:
    """Return the position after the value. Up to 7 bytes beyond that are overwritten."""
    while value >> 56:  # Negative or huge: peel bytes off until the rest fits one word.
        buffer[at] = (value & 0x7F) | 0x80
        value = (value >> 7) & _LOW_57
        at += 1
    size = varint_size(value)
    word = (value & 0x000000000FFFFFFF) | ((value & 0x00FFFFFFF0000000) << 4)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x0FFFC0000FFFC000) << 2)
    word = (word & 0x007F007F007F007F) | ((word & 0x3F803F803F803F80) << 1)
    store64(buffer, at, word | (_HIGH_BITS & ((1 << (8 * size - 8)) - 1)))
    return at + size


@inline
def _value_of(word: int) -> int:
    """Of the varint that begins the word, and ends within it."""
    last_bytes = ~word & _HIGH_BITS
    word &= last_bytes ^ (last_bytes - 1)
    word = (word & 0x007F007F007F007F) | ((word & 0x7F007F007F007F00) >> 1)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x3FFF00003FFF0000) >> 2)
    return (word & 0x000000000FFFFFFF) | ((word & 0x0FFFFFFF00000000) >> 4)


@inline
def read_varints(buffer: Bytes, start: int, values: NDArray[np.int64]) -> int:
    """Fill `values`, and return what `read_varint` would after the last.

    One by one, each must wait for the length of the one before. So the ends in 64 bytes are found
    at once, and the values are then unpacked side by side.
    """
    at, done = start, 0
    while done < len(values) and at + 72 <= len(buffer):
        first, goes_on = at, high_bits(buffer, at)
        run = goes_on & goes_on >> 1
        run &= run >> 2
        if run & run >> 4 & _LOW_57:  # Eight bytes with no end: a value too long for a word.
            break
        ends = ~goes_on
        count = min(count_ones(ends), len(values) - done)
        for index in range(done, done + count):
            values[np.uint64(index)] = load64(buffer, at)
            at = first + trailing_zeros(ends) + 1
            ends &= ends - 1
        done += count
    for index in range(done):
        values[index] = _value_of(values[index])
    for index in range(done, len(values)):
        values[index], at = read_varint(buffer, at)
    return at


@inline
def read_varint(buffer: Bytes, at: int) -> tuple[int, int]:
    """Return the value and the position after it, which is past the buffer if it is malformed."""
    if at + 8 <= len(buffer):
        word = load64(buffer, at)
        last_bytes = ~word & _HIGH_BITS
        if last_bytes:
            return _value_of(word), at + (trailing_zeros(last_bytes) >> 3) + 1
    value = 0
    for index in range(min(LONGEST_VARINT, len(buffer) - at)):
        value |= (buffer[at + index] & 0x7F) << (7 * index)
        if buffer[at + index] < 0x80:
            return value, at + index + 1
    return 0, len(buffer) + 1
