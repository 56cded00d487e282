"""A version's dense and sparse columns as tables, from the statistics of its parts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.store.manifest import row_ranges
from shardmill.tasks.clicks.statistics import IdSample, dense_counts, quantile

_QUANTILES = {"minimum": 0, "median": 0.5, "p99": 0.99, "maximum": 1}
_UNKNOWN_SCHEMA = pa.schema(
    {"split": "string", "column": "int64", "name": "string", "rows": "int64", "share": "double"}
)
_DENSE_SCHEMA = pa.schema(
    {"split": "string", "column": "int64", "name": "string", **dict.fromkeys(_QUANTILES, "double")}
)


def dense_columns(manifest: pa.Table, names: Sequence[str]) -> pa.Table:
    rows = [
        {"split": split, "column": column, "name": names[column]}
        | {name: quantile(counts, share) for name, share in _QUANTILES.items()}
        for (split,), where in row_ranges(manifest, "split").items()
        for column, counts in enumerate(dense_counts(manifest.slice(*where), len(names)))
        if counts.any()
    ]
    return pa.Table.from_pylist(rows, _DENSE_SCHEMA)


def id_columns(manifest: pa.Table, names: Sequence[str], vocab_sizes: Sequence[int]) -> pa.Table:
    sample, sizes = IdSample.of(len(vocab_sizes), manifest), np.array(vocab_sizes, np.int64)
    highest = np.array(manifest["highest_ids"].to_pylist(), np.int64).reshape(
        len(manifest), len(sizes)
    )
    highest = highest.max(axis=0, initial=-1)
    used = np.minimum(sample.distinct(), highest + 1)
    return pa.table(
        {
            "column": np.arange(len(sizes)),
            "name": pa.array(names, pa.string()),
            "vocab_size": sizes,
            "highest_id": highest,
            "ids_used": used,
            "is_estimate": sample.is_partial(),
            "share_used": used / np.maximum(sizes, 1),
        }
    )


def unknown_keys(manifest: pa.Table, names: Sequence[str]) -> pa.Table:
    """Count each split's rows that have the unknown id in each column, if there is such an id."""
    rows = []
    for (split,), where in row_ranges(manifest, "split").items():
        files = manifest.slice(*where).select(["rows", "unknown_rows"]).to_pydict()
        if None not in files["unknown_rows"]:
            counts, total = map(sum, zip(*files["unknown_rows"], strict=True)), sum(files["rows"])
            rows += [
                {"split": split, "column": at, "name": names[at], "rows": n, "share": n / total}
                for at, n in enumerate(counts)
            ]
    return pa.Table.from_pylist(rows, _UNKNOWN_SCHEMA)
