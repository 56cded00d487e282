"""Finding alike perceptual hashes among millions, without comparing every pair.

The hashes are sorted once for each choice of 3 of their 8 bytes of sign bits, with those bytes
first. Two that differ in at most 5 bits share 3 whole bytes, so in some order they lie together.
Each is compared only with the few that follow it, which bounds the work whatever the data.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from shardmill._threads import ordered_map, usable_cores
from shardmill.formats.jit import count_ones, kernel
from shardmill.formats.perceptual_hash import are_alike, sign_bits

Ints = NDArray[np.int64]

_WINDOW = 16
_MOST_BITS_APART = 12
_MOST_SORTS_AT_ONCE = 4
_WORTH_THREADS = 50_000


def least_among_alike(hashes: NDArray[np.int8], groups: Ints, values: Ints) -> Ints:
    """For each hash, the least of each column of `values` over itself and those like it.

    Column 0 looks only within the hash's own group.
    """
    bits, count = sign_bits(hashes), len(hashes)
    words, places = bits.view(np.int64)[:, 0], np.arange(count)
    low = (1 << count.bit_length()) - 1

    def sorted_by(first: tuple[int, ...]) -> tuple[Ints, Ints]:
        # Little-endian, so the last bytes lead. The lowest bits make room for the place.
        keys = bits.take([*(at for at in range(8) if at not in first), *first], axis=1)
        order = np.sort(keys.view(np.int64)[:, 0] & ~low | places) & low
        return order, words[order]

    least = values.copy()
    threads = min(usable_cores(), _MOST_SORTS_AT_ONCE) if count > _WORTH_THREADS else 1
    for order, in_order in ordered_map(sorted_by, combinations(range(8), 3), threads):
        _compare_windows(order, in_order, hashes, groups, values, least)
    return least


@kernel
def _compare_windows(
    order: Ints, words: Ints, hashes: NDArray[np.int8], groups: Ints, values: Ints, least: Ints
) -> None:
    for at in range(len(order)):
        for later in range(at + 1, min(at + 1 + _WINDOW, len(order))):
            if count_ones(words[at] ^ words[later]) > _MOST_BITS_APART:
                continue
            a, b = order[at], order[later]
            if are_alike(hashes, a, b):
                for column in range(0 if groups[a] == groups[b] else 1, values.shape[1]):
                    least[a, column] = min(least[a, column], values[b, column])
                    least[b, column] = min(least[b, column], values[a, column])
