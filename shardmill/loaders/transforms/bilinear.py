"""Resizing, mirroring, normalising and transposing an image in one pass, inside a kernel.

The rounding is that of OpenCV's `INTER_LINEAR`, so the levels are the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, load64, outlined
from shardmill.formats.vectors import Vector, as_type, load_8, load_16, shuffler, store, view

LEAST_SIZE = 16  # A row of the output must fill a vector.
OVERREAD = 8  # Bytes that are read past the source's last pixel, and not used.
_ONE = 2048  # The weights are in fixed point.

_evens, _odds = shuffler(range(0, 16, 2)), shuffler(range(1, 16, 2))
_joined = shuffler(range(16))
_as_pixels = shuffler(8 * channel + x for x in range(8) for channel in range(3))


class Resizer(NamedTuple):
    """The form of the output, and the memory that one thread works in."""

    size: int
    channels_first: bool
    scale: NDArray[Any]  # For each level of a row, in the output's dtype, as is the next.
    shift: NDArray[Any]
    offsets: NDArray[np.uint32]  # For each column, the bytes to its two pixels in a source row
    weights: NDArray[np.int16]  # Their weights: [2, columns]
    pairs: NDArray[np.int64]  # Those pixels
    rows: NDArray[np.int16]  # The last even and odd source row, resized across

    @classmethod
    def of(
        cls, size: int, channels_first: bool, scale: NDArray[Any], shift: NDArray[Any]
    ) -> "Resizer":
        """`scale` and `shift` have a number for each channel."""
        columns = size + -size % 8
        spread = np.repeat if channels_first else np.tile
        return cls(
            *(size, channels_first, spread(scale, columns), spread(shift, columns)),
            np.zeros(columns, np.uint32),
            np.zeros((2, columns), np.int16),
            np.zeros(columns, np.int64),
            np.zeros((2, 3 * columns), np.int16),
        )


@inline
def _source_of(place: int, length: int, size: int) -> tuple[int, Any]:
    """The source pixel at or before an output pixel's centre, and how far past it that is."""
    centre = np.float32((place + 0.5) * (1 / (size / length)) - 0.5)
    before = math.floor(centre)
    return before, centre - np.float32(before)


@inline
def _weights(past: Any) -> tuple[int, int]:
    return round((np.float32(1) - past) * np.float32(_ONE)), round(past * np.float32(_ONE))


@outlined
def resize(
    resizer: Resizer,
    pixels: Bytes,
    stride: int,
    width: int,
    height: int,
    mirror: bool,
    out: NDArray[Any],
) -> None:
    """`pixels` begins with the source's first pixel, and its rows are `stride` bytes apart."""
    size, rows = resizer.size, resizer.rows
    for x in range(size):
        before, past = _source_of(size - 1 - x if mirror else x, width, size)
        resizer.offsets[x] = 3 * max(before, 0)
        is_inside = 0 <= before < width - 1
        resizer.weights[0, x], resizer.weights[1, x] = _weights(past) if is_inside else (_ONE, 0)
    newest = -1
    for y in range(size):
        before, past = _source_of(y, height, size)
        above, below = max(before, 0), min(before + 1, height - 1)
        for row in range(max(above, newest + 1), below + 1):
            _across(resizer, pixels[row * stride :], rows[row & 1])
        newest, sources = below, (rows[above & 1], rows[below & 1])
        if resizer.channels_first:
            for channel in range(3):
                first, target = channel * len(resizer.offsets), out[(channel * size + y) * size :]
                _down(resizer, sources, _weights(past), first, target[:size])
        else:
            _down(resizer, sources, _weights(past), 0, out[3 * size * y : 3 * size * (y + 1)])


@inline
def _blend(left: Vector, right: Vector, weights: Any) -> Vector:
    return as_type((left & 255) * weights[0] + (right & 255) * weights[1] >> 4, np.int16)


@inline
def _across(resizer: Resizer, source: Bytes, row: NDArray[np.int16]) -> None:
    offsets, pairs, columns = resizer.offsets, resizer.pairs, len(resizer.offsets)
    for x in range(resizer.size):
        pairs[x] = load64(source, offsets[x])
    for x in range(0, columns, 8):
        words = view(load_8(pairs, x), np.int32)
        low, high = _evens(words, words), _odds(words, words)
        weights = (
            as_type(load_8(resizer.weights[0], x), np.int32) & 0xFFF,
            as_type(load_8(resizer.weights[1], x), np.int32) & 0xFFF,
        )
        red, green = _blend(low, low >> 24, weights), _blend(low >> 8, high, weights)
        blue = _blend(low >> 16, high >> 8, weights)
        if resizer.channels_first:
            store(row, x, red)
            store(row, columns + x, green)
            store(row, 2 * columns + x, blue)
        else:
            store(row, 3 * x, _as_pixels(_joined(red, green), _joined(blue, blue)))


@inline
def _weighted(row: NDArray[np.int16], at: int, weight: int) -> Vector:
    return as_type(as_type(load_16(row, at), np.int32) * np.int16(weight) >> 16, np.int16)


@inline
def _down(resizer: Resizer, rows: Any, weights: Any, first: int, out: NDArray[Any]) -> None:
    for step in range(0, len(out), 16):
        x = min(step, len(out) - 16)  # The last vector overlaps the one before.
        at = first + x
        levels = _weighted(rows[0], at, weights[0]) + _weighted(rows[1], at, weights[1]) + 2 >> 2
        scaled = as_type(levels, out.dtype.type) * load_16(resizer.scale, at)
        store(out, x, scaled + load_16(resizer.shift, at))
