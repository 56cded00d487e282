"""The dense transforms, log(x + 3) and log1p, with the same bits on every CPU.

NumPy and libm pick a routine for the CPU, and their last bits differ. This one uses only
+, -, * and / on doubles, which IEEE 754 fixes, and rounds once to float32.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import inline, kernel

CLIPPED_TO = -2  # What `clip_dense` raises a lower value to. log(x + 3) is then 0.

_LN_2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def dense_features(raw: NDArray[Any], *, log: bool) -> NDArray[np.float32]:
    """The float32 values of `den_fea`. With `log`, x at or below -3 gives NaN."""
    values = np.array(raw, np.float32, order="C")
    if log:
        _log_plus_three(values.reshape(-1))
    return values


def signed_log1p(values: NDArray[np.float32], columns: NDArray[np.bool_]) -> None:
    """Replace each x in these columns of [rows, columns] by sign(x) * log(1 + |x|)."""
    if columns.any():
        _signed_log1p(values, columns)


@inline
def _log(x: float) -> float:
    # x = m * 2**k with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 * atanh((m - 1) / (m + 1)).
    bits = np.float64(x).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z / 13)))))
    return float(np.int32(k) * _LN_2 + 2 * s * series)


@kernel
def _log_plus_three(values: NDArray[np.float32]) -> None:
    for index in range(len(values)):
        shifted = values[index] + np.float32(3)  # In float32, as TensorFlow adds.
        logged = _log(shifted)
        values[index] = logged if 0 < shifted < math.inf else math.nan


@kernel
def _signed_log1p(values: NDArray[np.float32], columns: NDArray[np.bool_]) -> None:
    for row in range(len(values)):
        for column in range(len(columns)):
            x = float(values[row, column])
            if columns[column]:
                size = abs(x)
                # 1 + x would lose the digits of a tiny x.
                logged = size - size * size / 2 if size < 1e-5 else _log(1 + size)
                values[row, column] = math.copysign(logged, x)
