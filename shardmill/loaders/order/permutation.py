"""A keyed permutation of 0..n-1 that is computed, never stored."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Words = NDArray[Any]  # Always uint64, which NumPy's stubs lose in arithmetic with an int.

ROUNDS = 8
FEWEST_BITS = 4
GOLDEN, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def key_of(*parts: int | str) -> int:
    """Hash the whole tuple to 64 bits, so that (1, 2) and (2, 1) give unrelated keys."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def _scramble(word: int) -> int:
    """SplitMix64's finaliser."""
    word = (word ^ word >> 30) * MIX_1 % 2**64
    word = (word ^ word >> 27) * MIX_2 % 2**64
    return word ^ word >> 31


def permute(positions: Indices, size: int, key: int) -> Indices:
    """Return the index that the permutation of 0..size-1 puts at each position.

    A Feistel network permutes the next power of two; a value that lands past `size` goes through
    it again until it lands inside.
    """
    bits, key = max((size - 1).bit_length(), FEWEST_BITS), _scramble(key)
    values = _feistel(positions.astype(np.uint64), bits, key)
    outside = np.flatnonzero(values >= size)
    while len(outside):
        values[outside] = again = _feistel(values[outside], bits, key)
        outside = outside[again >= size]
    return values.view(np.int64)


def _feistel(values: Words, bits: int, key: int) -> Words:
    widths = (bits - bits // 2, bits // 2)
    halves = [values >> widths[1], values & (1 << widths[1]) - 1]
    for step in range(ROUNDS):
        side = step & 1
        mixed = (halves[1 - side] + (key + (step << 56)) % 2**64) * GOLDEN
        halves[side] ^= (mixed ^ mixed >> 29) * MIX_1 >> 64 - widths[side]
    return halves[0] << widths[1] | halves[1]
