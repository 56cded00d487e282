"""Sets of keys as bitmaps, and the table from a key to its id.

Key k of a column is bit k + 1, since the key of an empty cell is -1. A word of the table holds 32
bits of the set and, above them, how many keys come before: one read gives a key's rank.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import count_ones, inline, kernel, prefetch, trailing_zeros

Keys = NDArray[np.int32]
Words = NDArray[np.int64]

UNKNOWN = -1
ERASED = -2  # In place of a key whose id is no longer given.
_ROWS_AHEAD = 6  # Their words are asked for early, so that their cache misses overlap.


def empty_set(columns: int, modulo: int) -> Words:
    """Its pages take memory only once a key falls in them."""
    return np.zeros((columns, modulo // 64 + 1), np.int64)


def add_keys(words: Words, keys: NDArray[Any]) -> None:
    """`keys` is [rows, columns]."""
    if keys.shape[1] != len(words) or not _add_keys(words, _whole(keys)):
        raise ValueError("A key is outside the set's range.")


def _whole(keys: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(keys, np.int32 if keys.dtype == np.int32 else np.int64)


def used_words(words: Words) -> NDArray[np.int32]:
    """Return the flat index of each word that is not 0."""
    used = np.empty(np.count_nonzero(words) + 1, np.int32)
    _find_used(words.reshape(-1), used)
    return used[:-1]


def add_words(known: Words, fresh: Words, at: NDArray[np.int32], words: Words) -> None:
    """Add another set's used words to `known`, and the keys that it lacked to `fresh` too."""
    flat = known.reshape(-1), fresh.reshape(-1)
    if known.shape != fresh.shape or len(at) != len(words) or not _add_words(*flat, at, words):
        raise ValueError("A key is outside the set's range.")


def keys_in(words: Words) -> Iterator[Keys]:
    """Of one column, ascending."""
    used = used_words(words)
    if len(used):
        keys = np.empty(_count_keys(words, used), np.int32)
        _list_keys(words, used, keys)
        yield keys


class KeyTable:
    def __init__(self, sizes: Sequence[int], modulo: int, columns: Iterator[Keys]) -> None:
        """Each of `columns` has its keys in the order of their ids."""
        self._words = np.zeros((len(sizes), modulo // 32 + 1), np.int64)
        self._firsts = np.cumsum([0, *sizes], dtype=np.int64)
        self._ids = np.empty(self._firsts[-1], np.int32)  # By column, then by the key's rank.
        self._is_shuffled = np.zeros(len(sizes), bool)  # In the other columns, a rank is the id.
        for column, (size, given) in enumerate(zip(sizes, columns, strict=True)):
            keys, words = np.array(given, np.int32), self._words[column]
            ids = self._ids[self._firsts[column] :][:size]
            self._is_shuffled[column] = is_shuffled = not _index_ascending(keys, words)
            if len(keys) != size or (is_shuffled and not _index(keys, words, ids)):
                raise ValueError("A key is there twice, or is outside the table's range.")

    def ids(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        """[rows, columns], with UNKNOWN for a key that the table lacks."""
        if keys.shape[1] != len(self._words):
            raise ValueError("The keys have other columns than the table.")
        ids = np.empty(keys.shape, np.int64)
        _find_ranks(_whole(keys), self._words, ids)
        _ranks_to_ids(ids, np.flatnonzero(self._is_shuffled), self._firsts, self._ids)
        return ids


@inline
def _prefetch_word(words: Words, column: int, at: int) -> None:
    prefetch(words.ctypes.data + 8 * (column * words.shape[1] + at))


@kernel
def _add_keys(words: Words, keys: NDArray[Any]) -> bool:
    for row in range(len(keys)):
        later = min(row + _ROWS_AHEAD, len(keys) - 1)
        for column in range(keys.shape[1]):
            _prefetch_word(words, column, keys[later, column] + 1 >> 6)
            bit = keys[row, column] + 1
            if not 0 <= bit >> 6 < words.shape[1]:
                return False
            words[column, bit >> 6] |= 1 << (bit & 63)
    return True


@kernel
def _find_used(words: Words, used: NDArray[np.int32]) -> None:
    count = 0
    for at in range(len(words)):
        used[np.uint64(count)] = at  # Always stored, since a branch here would be a guess.
        count += words[at] != 0


@kernel
def _add_words(known: Words, fresh: Words, at: NDArray[np.int32], words: Words) -> bool:
    for number in range(len(at)):
        place = at[number]
        if not 0 <= place < len(known):
            return False
        fresh[place] |= words[number] & ~known[place]
        known[place] |= words[number]
    return True


@kernel
def _count_keys(words: Words, used: NDArray[np.int32]) -> int:
    count = 0
    for at in used:
        count += count_ones(words[at])
    return count


@kernel
def _list_keys(words: Words, used: NDArray[np.int32], keys: Keys) -> None:
    count = 0
    for at in used:
        word = words[at]
        while word:
            bit = trailing_zeros(word)
            keys[count] = 64 * at + bit - 1
            word, count = word ^ 1 << bit, count + 1


@inline
def _rank(word: int, bit: int) -> int:
    return int((word >> 32) + count_ones(word & ((1 << (bit & 31)) - 1)))


@kernel
def _index(keys: Keys, words: Words, ids: NDArray[np.int32]) -> bool:
    left = 0
    for number in range(len(keys)):
        if keys[number] == ERASED:
            continue
        bit, left = int(keys[number]) + 1, left + 1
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
        if keys[number] != ERASED:
            ids[_rank(words[bit >> 5], bit)] = number
    return before == left


@kernel
def _index_ascending(keys: Keys, words: Words) -> bool:
    """Index keys whose ranks are their ids. Return False, with nothing done, for any others."""
    last = UNKNOWN - 1
    for key in keys:
        if key <= last or key + 1 >> 5 >= len(words):
            return False
        last = key
    for number in range(len(keys)):
        bit = int(keys[number]) + 1
        words[bit >> 5] = (words[bit >> 5] or number << 32) | 1 << (bit & 31)
    return True


@kernel
def _find_ranks(keys: NDArray[Any], words: Words, ranks: NDArray[np.int64]) -> None:
    for row in range(len(keys)):
        later = min(row + _ROWS_AHEAD, len(keys) - 1)
        for column in range(keys.shape[1]):
            _prefetch_word(words, column, keys[later, column] + 1 >> 5)
            bit = keys[row, column] + 1
            word = words[column, bit >> 5] if 0 <= bit >> 5 < words.shape[1] else 0
            ranks[row, column] = _rank(word, bit) if word >> (bit & 31) & 1 else UNKNOWN


@kernel
def _ranks_to_ids(
    ranks: NDArray[np.int64],
    columns: NDArray[np.intp],
    firsts: NDArray[np.int64],
    ids: NDArray[np.int32],
) -> None:
    for row in range(len(ranks)):
        later = min(row + _ROWS_AHEAD, len(ranks) - 1)
        for column in columns:
            prefetch(ids.ctypes.data + 4 * (firsts[column] + ranks[later, column]))
            if ranks[row, column] != UNKNOWN:
                ranks[row, column] = ids[firsts[column] + ranks[row, column]]
