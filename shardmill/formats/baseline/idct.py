"""The inverse DCT of one block, with the constants and rounding of libjpeg's accurate method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, store64
from shardmill.formats.vectors import (
    Vector,
    as_type,
    greater,
    lane,
    lesser,
    load_8,
    shuffler,
    view,
)

# Past this sum of a column's coefficients, libjpeg-turbo's 16-bit arithmetic may overflow.
_MOST_IN_A_COLUMN = 2900

Eight = Any  # A tuple of eight vectors, of eight int32 each.

# A transpose in three rounds, each of which is one instruction on AVX2.
_low_ones = shuffler([0, 8, 1, 9, 4, 12, 5, 13])
_high_ones = shuffler([2, 10, 3, 11, 6, 14, 7, 15])
_low_twos = shuffler([0, 1, 8, 9, 4, 5, 12, 13])
_high_twos = shuffler([2, 3, 10, 11, 6, 7, 14, 15])
_low_fours = shuffler([0, 1, 2, 3, 8, 9, 10, 11])
_high_fours = shuffler([4, 5, 6, 7, 12, 13, 14, 15])


@inline
def _one_pass(inputs: Eight, bias: int, shift: int) -> Eight:
    """Loeffler's factorisation, in each lane. Its constants have 13 bits after the point."""
    x0, x1, x2, x3, x4, x5, x6, x7 = inputs
    total, difference = (x0 + x4 << 13) + bias, (x0 - x4 << 13) + bias
    turned = (x2 + x6) * 4433
    outer, inner = turned + x2 * 6270, turned - x6 * 15137
    even0, even1, even2, even3 = (
        total + outer,
        difference + inner,
        difference - inner,
        total - outer,
    )

    shared = (x7 + x3 + x5 + x1) * 9633
    a, b = shared - (x7 + x3) * 16069, shared - (x5 + x1) * 3196
    c, d = (x7 + x1) * 7373, (x5 + x3) * 20995
    odd0, odd1 = x1 * 12299 - c + b, x3 * 25172 - d + a
    odd2, odd3 = x5 * 16819 - d + b, x7 * 2446 - c + a
    return (
        even0 + odd0 >> shift,
        even1 + odd1 >> shift,
        even2 + odd2 >> shift,
        even3 + odd3 >> shift,
        even3 - odd3 >> shift,
        even2 - odd2 >> shift,
        even1 - odd1 >> shift,
        even0 - odd0 >> shift,
    )


@inline
def _transposed_halves(a: Vector, b: Vector, c: Vector, d: Vector) -> Any:
    e, f, g, h = _low_ones(a, b), _low_ones(c, d), _high_ones(a, b), _high_ones(c, d)
    return _low_twos(e, f), _high_twos(e, f), _low_twos(g, h), _high_twos(g, h)


@inline
def _transposed(rows: Eight) -> Eight:
    (a, b, c, d), (e, f, g, h) = _transposed_halves(*rows[:4]), _transposed_halves(*rows[4:])
    low = _low_fours(a, e), _low_fours(b, f), _low_fours(c, g), _low_fours(d, h)
    return low + (_high_fours(a, e), _high_fours(b, f), _high_fours(c, g), _high_fours(d, h))  # noqa: RUF005


@inline
def clamped(levels: Vector) -> Vector:
    return lesser(greater(levels, 0), 255)


@inline
def _packed(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    return clamped(a) | clamped(b) << 8 | clamped(c) << 16 | clamped(d) << 24


@inline
def _row(block: NDArray[np.int16], steps: NDArray[np.int32], at: int) -> Vector:
    return as_type(load_8(block, at), np.int32) * load_8(steps, at)


@inline
def _four_rows(block: NDArray[np.int16], steps: NDArray[np.int32], at: int) -> Any:
    first, second = _row(block, steps, at), _row(block, steps, at + 8)
    return first, second, _row(block, steps, at + 16), _row(block, steps, at + 24)


@inline
def _magnitudes(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    return greater(a, a * -1) + greater(b, b * -1) + greater(c, c * -1) + greater(d, d * -1)


@inline
def inverse_dct(
    block: NDArray[np.int16], steps: NDArray[np.int32], plane: Bytes, at: int, stride: int
) -> bool:
    """Write a block's pixels, with its corner at `at`. False if libjpeg's might differ."""
    upper, lower = _four_rows(block, steps, 0), _four_rows(block, steps, 32)
    rows = _one_pass(upper + lower, 1 << 10, 11)
    columns = _one_pass(_transposed(rows), (1 << 17) + (128 << 18), 18)
    left, right = _packed(*columns[:4]), _packed(*columns[4:])
    low, high = view(_low_ones(left, right), np.int64), view(_high_ones(left, right), np.int64)
    for number in range(4):
        row = number + (number & 2)
        store64(plane, at + row * stride, lane(low, number))
        store64(plane, at + (row + 2) * stride, lane(high, number))
    excess = greater(_magnitudes(*upper) + _magnitudes(*lower) - _MOST_IN_A_COLUMN, 0)
    pairs = view(excess, np.int64)
    return not lane(pairs, 0) | lane(pairs, 1) | lane(pairs, 2) | lane(pairs, 3)
