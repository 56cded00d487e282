"""The Parquet tables of a version: its files, and the source rows that it left out."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.store import filenames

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


# The `check` of a row that `drop_leaked` left out. No limit on rejected rows counts such a row.
DROPPED = "dropped_as_leaked"


class HasTables(Protocol):
    """A stored version, as this module needs it."""

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table: ...


def encode_table(table: pa.Table, *, plain: bool = False) -> bytes:
    """Return the table as Parquet. `plain` skips dictionaries, for values that seldom repeat."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", row_group_size=2**17, use_dictionary=not plain)
    return bytes(sink.getvalue())


def decode_table(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    # pq.read_table would import pyarrow.dataset, and pandas with it.
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def read_files(version: HasTables, schema: pa.Schema | None = None) -> pa.Table:
    """Return the manifest, with each file's statistics beside it.

    With `schema`, the result has exactly that schema: a column that an older release did not
    store is all nulls, and a column that only a newer release knows is left out.
    """
    files, statistics = version.table(filenames.MANIFEST), version.table(filenames.STATISTICS)
    for name in statistics.column_names:
        files = files.append_column(name, statistics[name])
    return files if schema is None else with_schema(files, schema)


def with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [_column_or_nulls(table, field.name).cast(field.type) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def row_ranges(table: pa.Table, *keys: str) -> dict[tuple[str, ...], tuple[int, int]]:
    """Map each combination of `keys` to its first row and row count. Its rows must be adjacent."""
    groups = (
        table.select(keys)
        .append_column("at", pa.array(np.arange(len(table))))
        .group_by(keys)
        .aggregate([("at", "min"), ("at", "count")])
        .sort_by("at_min")
    )
    return {tuple(g[k] for k in keys): (g["at_min"], g["at_count"]) for g in groups.to_pylist()}


def read_split(version: HasTables, split: str, columns: Sequence[str]) -> pa.Table:
    """Return the manifest's rows of one split. A column that the version lacks is all nulls."""
    table = version.table(filenames.MANIFEST, ["split", *columns])
    counts = table["split"].value_counts().to_pylist()  # In order of first appearance.
    at = [item["values"] for item in counts].index(split)
    start = sum(item["counts"] for item in counts[:at])
    rows = table.slice(start, counts[at]["counts"])
    return pa.table([_column_or_nulls(rows, name) for name in columns], names=list(columns))


def _column_or_nulls(table: pa.Table, name: str) -> pa.ChunkedArray | pa.Array:
    return table[name] if name in table.column_names else pa.nulls(len(table))
