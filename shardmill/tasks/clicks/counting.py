"""Taking one file's statistics as its rows go by. `statistics.py` says what they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.click_records import Rows
from shardmill.formats.jit import inline, kernel
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.statistics import BIN_SHIFT, BINS, HASHES

Ints = NDArray[np.int64]

_MOST_SAMPLED_IDS = 256  # Of each table.
_SLOTS = 4 * _MOST_SAMPLED_IDS
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # Spreads consecutive ids more evenly than chance would.
_BLOCK_ROWS = 128  # Taken column by column, so that the test of a hash mostly goes one way.
_ROWS_FOR_COMMON_IDS = 8192
_COMMON_IDS = 8


class Counting:
    def __init__(self, schema: Schema, expected_rows: int) -> None:
        hotness = schema.lengths("categorical")
        self._edges = np.cumsum([0, *hotness])
        self._dense = np.zeros((schema.width("dense"), BINS), np.int32)
        self._limits = np.full(len(hotness), HASHES, np.int64)
        self._sizes = np.zeros(len(hotness), np.int64)
        # An open-addressed set for each table. An entry is a hash, above 31 bits of its rows.
        self._slots = np.zeros((len(hotness), _SLOTS), np.int64)
        self._stride = max(-(-expected_rows // _ROWS_FOR_COMMON_IDS), 1)
        self._sample = [np.empty((0, self._edges[-1]), np.int64)]
        self._rows = 0

    def add(self, rows: Rows) -> None:
        _count_dense(rows.dense.view(np.uint32), self._dense)
        spare = np.empty(_SLOTS, np.int64)
        _sample_ids(rows.ids, self._edges, self._limits, self._sizes, self._slots, spare)
        self._sample.append(rows.ids[-self._rows % self._stride :: self._stride].copy())
        self._rows += len(rows.ids)

    def entry(self) -> dict[str, Any]:
        bins = np.flatnonzero(self._dense)
        slots = np.sort(self._slots, axis=1)
        tables, places = np.nonzero(slots)
        entries, sample = slots[tables, places], np.concatenate(self._sample)
        common_ids, common_counts = [], []
        for start, stop in zip(self._edges, self._edges[1:], strict=False):
            ids, counts = np.unique(sample[:, start:stop], return_counts=True)
            most = np.argsort(-counts, kind="stable")[:_COMMON_IDS]
            common_ids.append(ids[most])
            common_counts.append(counts[most] * self._rows // max(len(sample), 1))
        return {
            "dense_bins": bins,
            "dense_counts": self._dense.reshape(-1)[bins],
            "id_limits": self._limits,
            "id_hashes": tables * HASHES + (entries >> 31),
            "id_counts": entries & 2**31 - 1,
            "common_ids": common_ids,
            "common_counts": common_counts,
        }


@kernel
def _count_dense(bits: NDArray[np.uint32], counts: NDArray[np.int32]) -> None:
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            counts[column, bits[row, column] >> BIN_SHIFT] += 1


@inline
def _slot_for(slots: Ints, hashed: int) -> int:
    at = hashed & _SLOTS - 1
    while slots[at] >> 31 != hashed and slots[at]:
        at = at + 1 & _SLOTS - 1
    return at


@inline
def _keep_below(slots: Ints, limit: int, spare: Ints) -> int:
    kept = 0
    for at in range(_SLOTS):
        if slots[at] and slots[at] >> 31 < limit:
            spare[kept] = slots[at]
            kept += 1
        slots[at] = 0
    for at in range(kept):
        slots[_slot_for(slots, spare[at] >> 31)] = spare[at]
    return kept


@inline
def _is_first_in_row(ids: Ints, row: int, start: int, column: int) -> bool:
    for earlier in range(start, column):  # noqa: SIM110 - Numba has no all().
        if ids[row, earlier] == ids[row, column]:
            return False
    return True


@kernel
def _sample_ids(
    ids: Ints, edges: Ints, limits: Ints, sizes: Ints, all_slots: Ints, spare: Ints
) -> None:
    for first in range(0, len(ids), _BLOCK_ROWS):
        for table in range(len(limits)):
            slots, limit, start = all_slots[table], limits[table], edges[table]
            for column in range(start, edges[table + 1]):
                for row in range(first, min(first + _BLOCK_ROWS, len(ids))):
                    hashed = (ids[row, column] + 1) * _GOLDEN >> 32 & HASHES - 1
                    if hashed >= limit or not _is_first_in_row(ids, row, start, column):
                        continue
                    at = _slot_for(slots, hashed)
                    if slots[at]:
                        slots[at] += 1
                        continue
                    slots[at] = hashed << 31 | 1
                    sizes[table] += 1
                    while sizes[table] > _MOST_SAMPLED_IDS:
                        limit >>= 1
                        sizes[table] = _keep_below(slots, limit, spare)
            limits[table] = limit
