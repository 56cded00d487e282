"""The Parquet tables of a version: its files, and the source rows that it left out."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.store import filenames, spill

_GROUP_ROWS = 2**17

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
        ("id", pa.string()),  # Only of an image that was removed.
    ]
)

# The `check` of a sound row that is left out on purpose. No limit on rejected rows counts these.
DROPPED, REMOVED = ON_PURPOSE = "dropped_as_leaked", "removed"

# While a version is built, its carried columns go with the manifest, under names with this prefix.
CARRIED = "carried:"


class HasTables(Protocol):
    """A stored version, as this module needs it."""

    @property
    def own_documents(self) -> list[str]: ...

    def document(self, name: str) -> bytes: ...

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table: ...


def encode_table(table: pa.Table, *, plain: bool = False) -> bytes:
    """Return the table as Parquet. `plain` skips dictionaries, for values that seldom repeat."""
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", use_dictionary=not plain) as file:
        for start in range(0, len(table) or 1, _GROUP_ROWS):
            # In one piece, so that the bytes do not depend on how the table was put together.
            file.write_table(table.slice(start, _GROUP_ROWS).combine_chunks())
            spill.release_pages()
    return sink.getvalue()


def decode_table(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    # pq.read_table would import pyarrow.dataset, and pandas with it.
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def _read_whole(version: HasTables, name: str) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(version.document(name)))
    if file.metadata.num_rows < spill.ROWS:
        return file.read(use_threads=False)
    groups = range(file.num_row_groups)
    return spill.spilled(file.read_row_group(group, use_threads=False) for group in groups)


def read_files(version: HasTables, schema: pa.Schema | None = None) -> pa.Table:
    """Return the manifest, with each file's statistics and carried columns beside it.

    With `schema`, the other columns are exactly that schema's: a column that an older release did
    not store is all nulls, and a column that only a newer release knows is left out.
    """
    files = with_columns(
        *(_read_whole(version, name) for name in (filenames.MANIFEST, filenames.STATISTICS))
    )
    if filenames.COLUMNS in version.own_documents:
        files = with_carried(files, _read_whole(version, filenames.COLUMNS))
    return files if schema is None else with_schema(files, schema)


def with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give the table this schema, apart from its carried columns, which stay as they are."""
    own = pa.schema(field for field in schema if not field.name.startswith(CARRIED))
    columns = [_column_or_nulls(table, field.name).cast(field.type) for field in own]
    return with_carried(pa.Table.from_arrays(columns, schema=own), carried_in(table))


def with_columns(table: pa.Table, columns: pa.Table | Mapping[str, Any]) -> pa.Table:
    """Replace the columns that the table has, and append the others."""
    for name in columns.column_names if isinstance(columns, pa.Table) else columns:
        if (at := table.schema.get_field_index(name)) < 0:
            table = table.append_column(name, columns[name])
        else:
            table = table.set_column(at, name, columns[name])
    return table


def carried_in(table: pa.Table) -> pa.Table:
    """Return the table's carried columns, under their plain names."""
    names = [name for name in table.column_names if name.startswith(CARRIED)]
    return table.select(names).rename_columns([name.removeprefix(CARRIED) for name in names])


def without_carried(table: pa.Table) -> pa.Table:
    return table.select([name for name in table.column_names if not name.startswith(CARRIED)])


def with_carried(table: pa.Table, carried: pa.Table) -> pa.Table:
    named = {CARRIED + name: carried[name] for name in carried.column_names}
    return with_columns(without_carried(table), named)


def row_ranges(table: pa.Table, *keys: str) -> dict[tuple[str, ...], tuple[int, int]]:
    """Map each combination of `keys` to its first row and row count. Its rows must be adjacent."""
    groups = (
        table.select(keys)
        .append_column("at", pa.array(np.arange(len(table))))
        .group_by(keys, use_threads=False)
        .aggregate([("at", "min"), ("at", "count")])
        .sort_by("at_min")
    )
    return {tuple(g[k] for k in keys): (g["at_min"], g["at_count"]) for g in groups.to_pylist()}


def read_split(version: HasTables, split: str, columns: Sequence[str]) -> pa.Table:
    """Return the manifest's rows of one split. A column that the version lacks is all nulls."""
    table = version.table(filenames.MANIFEST, ["split", *columns])
    rows = table.slice(*_range_of(table["split"], split))
    return pa.table([_column_or_nulls(rows, name) for name in columns], names=list(columns))


def split_range(version: HasTables, split: str) -> tuple[int, int]:
    """Return a split's first row in the manifest, and its row count."""
    return _range_of(version.table(filenames.MANIFEST, ["split"])["split"], split)


def _range_of(splits: pa.ChunkedArray, split: str) -> tuple[int, int]:
    counts = splits.value_counts().to_pylist()  # In order of first appearance.
    at = [item["values"] for item in counts].index(split)
    return sum(item["counts"] for item in counts[:at]), counts[at]["counts"]


def _column_or_nulls(table: pa.Table, name: str) -> pa.ChunkedArray | pa.Array:
    return table[name] if name in table.column_names else pa.nulls(len(table))
