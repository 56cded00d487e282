"""A version's dense and sparse columns as tables, from the statistics of its parts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.store.manifest import row_ranges
from shardmill.tasks.clicks.statistics import IdSample, dense_counts, quantile

_QUANTILES = {"minimum": 0, "median": 0.5, "p99": 0.99, "maximum": 1}
_DENSE_SCHEMA = pa.schema(
    {"split": "string", "column": "int64", **dict.fromkeys(_QUANTILES, "double")}
)


def dense_columns(manifest: pa.Table, columns: int) -> pa.Table:
    rows = [
        {"split": split, "column": column}
        | {name: quantile(counts, share) for name, share in _QUANTILES.items()}
        for (split,), where in row_ranges(manifest, "split").items()
        for column, counts in enumerate(dense_counts(manifest.slice(*where), columns))
        if counts.any()
    ]
    return pa.Table.from_pylist(rows, _DENSE_SCHEMA)


def id_columns(manifest: pa.Table, vocab_sizes: Sequence[int]) -> pa.Table:
    sample, sizes = IdSample.of(len(vocab_sizes), manifest), np.array(vocab_sizes, np.int64)
    highest = np.array(manifest["highest_ids"].to_pylist(), np.int64).reshape(
        len(manifest), len(sizes)
    )
    highest = highest.max(axis=0, initial=-1)
    used = np.minimum(sample.distinct(), highest + 1)
    return pa.table(
        {
            "column": np.arange(len(sizes)),
            "vocab_size": sizes,
            "highest_id": highest,
            "ids_used": used,
            "is_estimate": sample.is_partial(),
            "share_used": used / np.maximum(sizes, 1),
        }
    )
