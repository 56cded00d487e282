"""A keyed permutation of 0..n-1 that is computed, never stored."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]
Words = NDArray[Any]  # Always uint64, which NumPy's stubs lose in arithmetic with an int.

_ROUNDS = 8
_FEWEST_BITS = 4


def key_of(*parts: int | str) -> int:
    """64 bits from the whole tuple, so that (1, 2) and (2, 1) have nothing in common."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def scramble(words: Words) -> Words:
    """SplitMix64's finaliser."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> 31))


def permute(positions: Indices, size: ArrayLike, key: ArrayLike) -> Indices:
    """Where each position goes. `size` and `key` are one value, or one for each position.

    A Feistel network permutes the next power of two; a value that lands past `size` goes through
    it again until it lands inside.
    """
    values = positions.astype(np.uint64)  # [n]
    sizes = np.atleast_1d(np.asarray(size, np.uint64))  # [1] or [n]
    keys = scramble(np.atleast_1d(np.asarray(key, np.uint64)))  # [1] or [n]
    bits = np.maximum(np.frexp((sizes - 1).astype(np.float64))[1], _FEWEST_BITS).astype(np.uint64)
    values = _feistel(values, bits, keys)
    outside = np.flatnonzero(values >= sizes)
    while len(outside):
        its_size, its_bits, its_key = (
            a if len(a) == 1 else a[outside] for a in (sizes, bits, keys)
        )
        values[outside] = again = _feistel(values[outside], its_bits, its_key)
        outside = outside[again >= its_size]
    return values.view(np.int64)


def _feistel(values: Words, bits: Words, keys: Words) -> Words:
    low_bits = bits >> 1
    halves = [values >> low_bits, values & ((1 << low_bits) - 1)]
    shifts = [64 - (bits - low_bits), 64 - low_bits]  # Keep a hash's top bits, as many as a half.
    for step in range(_ROUNDS):
        side = step & 1
        mixed = (halves[1 - side] + (keys + np.uint64(step << 56))) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> 29
        mixed *= np.uint64(0xBF58476D1CE4E5B9)
        halves[side] ^= mixed >> shifts[side]
    return (halves[0] << low_bits) | halves[1]
