"""The Parquet tables of a version: its files, and the source rows that it left out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.store import filenames
from shardmill.store.versions import Version

ORIGIN_FIELDS = [
    pa.field("split", pa.string()),
    pa.field("partition", pa.string()),
    pa.field("shard", pa.string()),
]

# Every kind's manifest has these, after the origin, and adds columns of its own.
FILE_FIELDS = [
    pa.field("row", pa.int64()),  # The first source row of the file's range, within its shard.
    pa.field("rows", pa.int64()),  # Samples in the file.
    pa.field("path", pa.string()),  # From the dataset's root.
    pa.field("size", pa.int64()),
    pa.field("sha256", pa.string()),
]

REJECTED_SCHEMA = pa.schema(
    [
        *ORIGIN_FIELDS,
        ("row", pa.int64()),
        ("label", pa.int64()),  # Null for a kind that has no classes.
        ("check", pa.string()),
        ("reason", pa.string()),
    ]
)


# The `check` of a row that --drop-leaked left out. Such a row is sound, and no limit applies.
DROPPED = "dropped_as_leaked"


def encode_table(table: pa.Table, *, plain: bool = False) -> bytes:
    """`plain` is quicker where values seldom repeat."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", row_group_size=2**17, use_dictionary=not plain)
    return bytes(sink.getvalue())


def decode_table(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    # pq.read_table would import pyarrow.dataset, and pandas with it.
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def read_files(version: Version) -> pa.Table:
    """The manifest, with each file's statistics beside it."""
    files, statistics = version.table(filenames.MANIFEST), version.table(filenames.STATISTICS)
    for name in statistics.column_names:
        files = files.append_column(name, statistics[name])
    return files


def row_ranges(table: pa.Table, *keys: str) -> dict[tuple[str, ...], tuple[int, int]]:
    """The first row and the number of rows of each combination, whose rows must lie together."""
    groups = (
        table.select(keys)
        .append_column("at", pa.array(np.arange(len(table))))
        .group_by(keys)
        .aggregate([("at", "min"), ("at", "count")])
        .sort_by("at_min")
    )
    return {tuple(g[k] for k in keys): (g["at_min"], g["at_count"]) for g in groups.to_pylist()}


def read_split(version: Version, split: str, columns: Sequence[str]) -> pa.Table:
    """The manifest's rows of one split, which lie together."""
    table = version.table(filenames.MANIFEST, ["split", *columns])
    counts = table["split"].value_counts().to_pylist()  # In order of first appearance.
    at = [item["values"] for item in counts].index(split)
    start = sum(item["counts"] for item in counts[:at])
    return table.slice(start, counts[at]["counts"]).select(columns)
