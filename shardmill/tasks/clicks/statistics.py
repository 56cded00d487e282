"""The statistics kept for each TFRecord part, and how those of many parts merge.

- A dense value's bin is the top 13 bits of its float32, so bins fit any scale and always add up.
- A table's sample is every id whose hash is below a limit, with the rows that have it. All parts
  sample the same ids, so below their lowest limit the sum is the exact sample of them all.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]

BIN_SHIFT = 19
BINS = 2 ** (32 - BIN_SHIFT)
HASHES = 2**32

FIELDS = [
    pa.field("other_labels", pa.int64()),  # Rows whose label is neither 0 nor 1.
    pa.field("dense_bins", pa.list_(pa.int32())),  # column * BINS + bin
    pa.field("dense_counts", pa.list_(pa.int32())),
    pa.field("id_limits", pa.list_(pa.int64())),
    pa.field("id_hashes", pa.list_(pa.int64())),  # table * HASHES + hash
    pa.field("id_counts", pa.list_(pa.int32())),
    pa.field("common_ids", pa.list_(pa.list_(pa.int64()))),  # From evenly spaced rows.
    pa.field("common_counts", pa.list_(pa.list_(pa.int64()))),
]

_IN_ORDER = np.concatenate([np.arange(BINS - 1, BINS // 2 - 1, -1), np.arange(BINS // 2)])
with np.errstate(invalid="ignore"):
    # Each bin's value nearest zero, in ascending order.
    BIN_VALUES = (_IN_ORDER << BIN_SHIFT).astype(np.uint32).view(np.float32).astype(np.float64)


def _flat(column: Any) -> Ints:
    return np.asarray(pc.list_flatten(column).to_numpy(), np.int64)


def dense_counts(parts: pa.Table, columns: int) -> Ints:
    """Count the rows in each bin, as [columns, BINS] in the order of `BIN_VALUES`."""
    bins, counts = _flat(parts["dense_bins"]), _flat(parts["dense_counts"])
    found = np.bincount(bins, counts, columns * BINS).astype(np.int64)
    found = found.reshape(columns, BINS)
    found[:, 0] += found[:, BINS // 2]  # -0.0 is 0.
    found[:, BINS // 2] = 0
    return found[:, _IN_ORDER]


def quantile(counts: Ints, share: float) -> float:
    """Return a quantile of one column, rounded toward zero to its bin."""
    running = np.cumsum(counts)
    return float(BIN_VALUES[np.searchsorted(running, max(share * running[-1], 0.5))])


@dataclass(frozen=True)
class IdSample:
    limits: Ints  # One for each table.
    keys: Ints  # Sorted and distinct: table * HASHES + hash.
    counts: Ints

    @staticmethod
    def limits_of(columns: int, *tables: pa.Table) -> Ints:
        found = np.concatenate([_flat(table["id_limits"]) for table in tables])
        rows = sum(map(len, tables))
        return np.asarray(found.reshape(rows, columns).min(axis=0, initial=HASHES))

    @classmethod
    def of(cls, columns: int, *tables: pa.Table) -> "IdSample":
        parts = pa.concat_tables(t.select(["id_limits", "id_hashes", "id_counts"]) for t in tables)
        limits = cls.limits_of(columns, parts)
        keys, counts = _flat(parts["id_hashes"]), _flat(parts["id_counts"])
        sampled = keys % HASHES < limits[keys // HASHES]
        keys, places = np.unique(keys[sampled], return_inverse=True)
        return cls(limits, keys, np.bincount(places, counts[sampled], len(keys)).astype(np.int64))

    def by_table(self, values: Any = None) -> NDArray[Any]:
        """Sum one value for each key within each table. By default, count the keys."""
        return np.bincount(self.keys // HASHES, values, len(self.limits))

    def distinct(self) -> Ints:
        """Count the ids in use: exact where the limit never fell, and otherwise an estimate."""
        return np.asarray(self.by_table() * (HASHES // self.limits), np.int64)

    def is_partial(self) -> NDArray[np.bool_]:
        return self.limits < HASHES

    def are_in(self, parts: pa.Table) -> NDArray[np.bool_]:
        """For each key, whether some of `parts`, which are among this sample's, have it."""
        return np.isin(self.keys, _flat(parts["id_hashes"]), kind="sort")


def common_ids(parts: pa.Table, columns: int) -> list[Counter[int]]:
    """For each table, the occurrences of ids that are among the most common of some part."""
    found = [Counter[int]() for _ in range(columns)]
    for part in parts.select(["common_ids", "common_counts"]).to_pylist():
        for counter, ids, counts in zip(found, *part.values(), strict=True):
            counter.update(dict(zip(ids, counts, strict=True)))
    return found
