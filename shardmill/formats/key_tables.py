"""Sets of keys as bitmaps, and the table from a key to its id.

Key k of a column is bit k + 1, since the key of an empty cell is -1. A word of the table holds 32
bits of the set and, above them, how many keys come before: one read gives a key's rank.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import count_ones, inline, kernel

Keys = NDArray[np.int32]
Words = NDArray[np.int64]

UNKNOWN = -1
_WORDS_AT_ONCE = 2**16


def empty_set(columns: int, modulo: int) -> Words:
    """Its pages take memory only once a key falls in them."""
    return np.zeros((columns, modulo // 64 + 1), np.int64)


def add_keys(words: Words, keys: NDArray[np.int64]) -> None:
    """`keys` is [rows, columns]."""
    if keys.shape[1] != len(words) or not _add_keys(words, np.ascontiguousarray(keys, np.int64)):
        raise ValueError("A key is outside the set's range.")


def used_words(words: Words) -> NDArray[np.intp]:
    return np.flatnonzero(words.astype(bool))  # NumPy searches booleans twice as fast.


def keys_in(words: Words) -> Iterator[Keys]:
    """Of one column, ascending."""
    used = used_words(words)
    for start in range(0, len(used), _WORDS_AT_ONCE):
        some = used[start : start + _WORDS_AT_ONCE]
        bits = np.flatnonzero(np.unpackbits(words[some].view(np.uint8), bitorder="little"))
        yield (some[bits >> 6] * 64 + (bits & 63) - 1).astype(np.int32)


class KeyTable:
    def __init__(self, sizes: Sequence[int], modulo: int, columns: Iterator[Keys]) -> None:
        """Each of `columns` has its keys in the order of their ids."""
        self._words = np.zeros((len(sizes), modulo // 32 + 1), np.int64)
        self._firsts = np.cumsum([0, *sizes], dtype=np.int64)
        self._ids = np.empty(self._firsts[-1], np.int32)  # By column, then by the key's rank.
        for column, (size, keys) in enumerate(zip(sizes, columns, strict=True)):
            ids = self._ids[self._firsts[column] :][:size]
            if len(keys) != size or not _index(np.array(keys, np.int32), self._words[column], ids):
                raise ValueError("A key is there twice, or is outside the table's range.")

    def ids(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """[rows, columns], with UNKNOWN for a key that the table lacks."""
        if keys.shape[1] != len(self._words):
            raise ValueError("The keys have other columns than the table.")
        ids = np.array(keys, np.int64, order="C")
        _look_up(ids, self._words, self._firsts, self._ids)
        return ids


@kernel
def _add_keys(words: Words, keys: NDArray[np.int64]) -> bool:
    for row in range(len(keys)):
        for column in range(keys.shape[1]):
            bit = keys[row, column] + 1
            if not 0 <= bit >> 6 < words.shape[1]:
                return False
            words[column, bit >> 6] |= 1 << (bit & 63)
    return True


@inline
def _rank(word: int, bit: int) -> int:
    return int((word >> 32) + count_ones(word & ((1 << (bit & 31)) - 1)))


@kernel
def _index(keys: Keys, words: Words, ids: NDArray[np.int32]) -> bool:
    for number in range(len(keys)):
        bit = int(keys[number]) + 1
        if not 0 <= bit >> 5 < len(words):
            return False
        words[bit >> 5] |= 1 << (bit & 31)
    before = 0
    for at in range(len(words)):
        ones = count_ones(words[at])
        if ones:  # The others stay untouched, and so take no memory.
            words[at] |= before << 32
            before += ones
    for number in range(len(keys)):
        bit = int(keys[number]) + 1
        ids[_rank(words[bit >> 5], bit)] = number
    return before == len(keys)


@kernel
def _look_up(
    keys: NDArray[np.int64], words: Words, firsts: NDArray[np.int64], ids: NDArray[np.int32]
) -> None:
    # Column by column, and ranks before ids, so that the cache misses of many rows overlap.
    for column in range(keys.shape[1]):
        for row in range(len(keys)):
            bit = keys[row, column] + 1
            word = words[column, bit >> 5] if 0 <= bit >> 5 < words.shape[1] else 0
            keys[row, column] = _rank(word, bit) if word >> (bit & 31) & 1 else UNKNOWN
        for row in range(len(keys)):
            if keys[row, column] != UNKNOWN:
                keys[row, column] = ids[firsts[column] + keys[row, column]]
