"""Drawing samples in proportion to their weights, as a pure function of a key.

The weights are laid end to end on a line from 0 to 1, which is cut into as many equal slots as
there are draws. Each slot draws one random point of its own. So a sample is drawn within 2 of its
expected number of times, and neighbouring slots draw neighbouring samples.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.order.permutation import GOLDEN, MIX_1, MIX_2, Indices, Words

Floats = NDArray[np.float64]


def uniform(numbers: NDArray[Any], key: int | Words) -> Floats:
    """Hash each whole number to a float in [0, 1), as SplitMix64 does."""
    words: Words = numbers.astype(np.uint64) * GOLDEN + key
    words = (words ^ words >> 30) * MIX_1
    words = (words ^ words >> 27) * MIX_2
    return np.asarray(((words ^ words >> 31) >> 11) * 2.0**-53)


def points(slots: Indices, size: int, key: int) -> Floats:
    """Return the point that each of these slots draws, out of `size` slots."""
    return np.minimum((slots + uniform(slots, key)) / size, 1 - 2.0**-53)


def slots_before(marks: Floats, size: int, key: int) -> Indices:
    """Count the slots whose point lies before each mark on the line."""
    slots = np.minimum((marks * size).astype(np.int64), size - 1)
    return slots + (points(slots, size, key) < marks)
