"""From the keys of categorical columns to their ids, by a vocabulary or by a hash."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.features.criteo import EMPTY_KEY
from shardmill.features.id_columns import EMPTY_ID, FIRST_ID, UNKNOWN_ID, IdColumn, vocabularies
from shardmill.formats.hash_table import ABSENT, NO_KEY, NO_TAG, HashTable, Ints, Keys

# Each column's keys as text, row after row, or Criteo's as integers of [rows, columns].
ColumnKeys = Sequence[pa.Array] | NDArray[np.int64]


def seeds_of(names: Sequence[str]) -> Ints:
    """A vocabulary's seed follows from its name, so adding a column changes no stored hash."""
    keys = Keys.of(pa.array(names, pa.string()), np.full(len(names), NO_TAG, np.int32))
    return keys.hashes(np.empty(0, np.int64))


class Numbering:
    """A vocabulary's tag is its place in `vocabularies`."""

    def __init__(self, columns: Sequence[IdColumn]) -> None:
        self.columns, self.vocabularies = columns, vocabularies(columns)
        self.seeds = seeds_of(self.vocabularies)
        tags = [NO_TAG if c.hash else self.vocabularies.index(c.vocabulary) for c in columns]
        self._tags = np.array(tags, np.int32)
        self._lengths = np.array([column.length for column in columns], np.int64)

    def keys(self, found: ColumnKeys, rows: int, *, empty_is_a_key: bool = False) -> Keys:
        """Return the keys of all the columns, column after column."""
        tags = self._tags.repeat(rows * self._lengths)
        if not isinstance(found, np.ndarray):
            return Keys.of(pa.concat_arrays(found), tags)
        values = np.ascontiguousarray(found.T, np.int64).reshape(-1)
        cells = pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])
        keys = Keys.of(cells, tags)
        if not empty_is_a_key:
            keys.sizes[values == EMPTY_KEY] = NO_KEY
        return keys

    def for_each_key(self, by_row: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Repeat each row's flag for its keys, in the order of `keys`."""
        if by_row.all():
            return np.ones(len(by_row) * int(self._lengths.sum()), bool)
        return np.concatenate([by_row.repeat(length) for length in self._lengths])

    def ids(self, keys: Keys, rows: int, table: HashTable) -> Ints:
        """Return [rows, ids]."""
        hashes = keys.hashes(self.seeds)
        ids = table.find(keys, hashes)
        at = 0
        for column in self.columns:
            own = slice(at, at := at + rows * column.length)
            if column.hash:
                hashed = (hashes[own].view(np.uint64) % np.uint64(column.hash)).view(np.int64)
                ids[own] = np.where(ids[own] == NO_KEY, NO_KEY, hashed + FIRST_ID)
        np.copyto(ids, UNKNOWN_ID, where=ids == ABSENT)
        np.maximum(ids, EMPTY_ID, out=ids)
        if len(ids) == rows * len(self.columns):
            return ids.reshape(len(self.columns), rows).T.copy()
        blocks = np.split(ids, rows * self._lengths.cumsum()[:-1])
        return np.hstack([block.reshape(rows, -1) for block in blocks])
