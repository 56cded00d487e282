"""Finding alike perceptual hashes among millions, without comparing every pair.

The hashes are sorted once for each choice of 3 of their 8 bytes of sign bits, with those bytes
first. Two that differ in at most 5 bits share 3 whole bytes, so in some order they lie together.
Each is compared only with the few that follow it, which bounds the work whatever the data.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from shardmill._threads import one_ahead
from shardmill.formats.jit import count_ones, kernel
from shardmill.formats.perceptual_hash import NEAR, sign_bits, squared_distance
from shardmill.tasks.images.copy_sorts import CONFLICT, EARLIER, LATER, REPEAT

Ints = NDArray[np.int64]

_SPLIT, _FIRST_ROW, _LOWEST, _HIGHEST = range(4)
_NONE = np.iinfo(np.int64).max
_WINDOW = 16
_WIDEST = 1024  # The window moves on while it finds alike hashes, as among pictures of one layout.
_MOST_BITS_APART = 12


def nearest_alike(hashes: NDArray[np.int8], traits: NDArray[np.int32]) -> list[Ints]:
    """For each sort of copy and each hash, return the nearest alike hash, or else itself.

    `traits` has, for each hash, its images' split, first row, lowest label and highest label.
    """
    count = len(hashes)
    bits = np.concatenate([*map(sign_bits, np.array_split(hashes, 16))])  # In pieces, for memory.
    words, places = bits.view(np.int64)[:, 0], np.arange(count)
    low = (1 << count.bit_length()) - 1

    def sorted_by(first: tuple[int, ...]) -> tuple[Ints, Ints]:
        # Little-endian, so the last bytes lead. The lowest bits make room for the place.
        keys = bits.take([*(at for at in range(8) if at not in first), *first], axis=1)
        order = np.sort(keys.view(np.int64)[:, 0] & ~low | places) & low
        return order, words[order]

    nearest = np.full((count, CONFLICT + 1), _NONE)
    for order, in_order in one_ahead(map(sorted_by, combinations(range(8), 3))):
        _compare_windows(order, in_order, hashes, traits, nearest)
    del hashes
    return [np.where(own == _NONE, places, own % count) for own in nearest.T]


@kernel
def _compare_windows(
    order: Ints, words: Ints, hashes: NDArray[np.int8], traits: NDArray[np.int32], nearest: Ints
) -> None:
    for at in range(len(order)):
        last_alike = at
        for later in range(at + 1, min(at + 1 + _WIDEST, len(order))):
            if later > last_alike + _WINDOW:
                break
            if count_ones(words[at] ^ words[later]) > _MOST_BITS_APART:
                continue
            first, second = order[at], order[later]
            distance = squared_distance(hashes, first, second)
            if distance > NEAR**2:
                continue
            last_alike = later
            for a, b in ((first, second), (second, first)):
                key, gap = distance * len(nearest) + b, traits[b, _SPLIT] - traits[a, _SPLIT]
                if gap or traits[b, _FIRST_ROW] < traits[a, _FIRST_ROW]:
                    sort = EARLIER if gap < 0 else LATER if gap else REPEAT
                    nearest[a, sort] = min(nearest[a, sort], key)
                own, lowest, highest = traits[a, _LOWEST], traits[b, _LOWEST], traits[b, _HIGHEST]
                if highest >= 0 and not own == lowest == highest:
                    nearest[a, CONFLICT] = min(nearest[a, CONFLICT], key)
