"""From YCbCr to RGB, a row at a time, with libjpeg's rounding.

Each function may read and write up to `SLACK` bytes past the end of its row.
"""

import numpy as np

from shardmill.formats.baseline.idct import clamped
from shardmill.formats.jit import Bytes, inline
from shardmill.formats.vectors import Vector, as_type, load_8, load_16, shuffler, store, view

SLACK = 64

_without_fourths = shuffler(at for at in range(32) if at % 4 != 3)


@inline
def _blend(plane: Bytes, near: int, far: int) -> Vector:
    return as_type(load_16(plane, near), np.uint16) * 3 + as_type(load_16(plane, far), np.uint16)


@inline
def upsample(
    plane: Bytes, near: int, far: int, count: int, is_halved_down: bool, out: Bytes
) -> None:
    """Double `count` chroma samples, which begin at `near` in one row and at `far` in the next.

    Each new sample is 3/4 its own and 1/4 its neighbour's, in each direction that was halved.
    """
    even_bias, odd_bias = (8, 7) if is_halved_down else (4, 8)
    for x in range(0, count, 16):
        own = _blend(plane, near + x, far + x) * 3
        even = own + _blend(plane, near + x - 1, far + x - 1) + even_bias >> 4
        odd = own + _blend(plane, near + x + 1, far + x + 1) + odd_bias >> 4
        store(out, 2 * x, view(even | odd << 8, np.uint8))


@inline
def to_rgb(luma: Bytes, blue: Bytes, red: Bytes, count: int, out: Bytes) -> None:
    for x in range(0, count, 8):
        y = (as_type(load_8(luma, x), np.int32) << 16) + (1 << 15)
        cb, cr = as_type(load_8(blue, x), np.int32) - 128, as_type(load_8(red, x), np.int32) - 128
        r, g, b = y + cr * 91881 >> 16, y - cb * 22554 - cr * 46802 >> 16, y + cb * 116130 >> 16
        pixels = view(clamped(r) | clamped(g) << 8 | clamped(b) << 16, np.uint8)
        store(out, 3 * x, _without_fourths(pixels, pixels))
