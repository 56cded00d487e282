"""Criteo in Parquet, as the Hugging Face Hub has Terabyte, or with the names I1 and C1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill.features.criteo import EMPTY_KEY, hex_keys, plain_cells, whole_numbers
from shardmill.features.criteo_names import CRITEO_DENSE, feature_places
from shardmill.formats.arrow_types import BYTES, is_text, plain_type
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import (
    ClickReader,
    ClickShard,
    click_batch,
    error_column,
    folder_label,
    with_folder_labels,
)
from shardmill.tasks.clicks.readers.dialect import (
    IGNORED,
    LABEL,
    bad_cell,
    refuse_encoded,
    roles_by_name,
)
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.schema import CRITEO
from shardmill.tasks.clicks.tables.parquet import ParquetTable
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import (
    Claim,
    Evidence,
    ShardFiles,
    one_shard_per_file,
    one_shard_per_split,
)
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import (
    explained,
    first_schema,
    parquet_keys,
)
from shardmill.tasks.sources.split_column import find_column, splits_of_rows

_SAMPLE_ROWS = 100
_READ_ROWS = 65_000  # pyarrow builds each column's dictionary anew for every batch.
_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)


class CriteoParquet(ClickReader):
    name = "Criteo Parquet files"
    description = (
        "Criteo in Parquet: label, I1 to I13 and C1 to C26, "
        "or the Hub's integer_feature_1 and categorical_feature_1"
    )

    def claim(self, listing: FileListing, options: ClickOptions) -> Claim:
        keys = parquet_keys(listing)
        if not (keys and feature_places([*map(column_name, first_schema(listing, keys)[1].names)])):
            return Claim([])
        return Claim(keys, Evidence.WEAK)  # Beside logs or binaries, they are a step on the way.

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ClickOptions, sizes: PartSizes
    ) -> list[ShardFiles[ClickShard]]:
        files: list[ShardFiles[ClickShard]] = one_shard_per_file(
            listing, keys, lambda file: _open(listing.storage, file, options, sizes)
        )
        files = with_folder_labels(listing.storage, files)
        return one_shard_per_split(listing, files, options.split_column, _by_split)

    def explain(self, listing: FileListing, options: ClickOptions) -> None:
        if keys := parquet_keys(listing):
            url, found = first_schema(listing, keys)
            if len(found) > 2 * CRITEO_DENSE:
                raise SourceError(
                    f"If {url} is Criteo, it needs 13 columns named like I1 to I13 and 26 named "
                    "like C1 to C26, with none missing. Rename or restore them."
                )


@dataclass(frozen=True)
class _Shard(ClickShard):
    table: ParquetTable
    schema: Schema
    rules: Rules
    names: Sequence[str]  # The file's own, in the order of their roles: dense, ids, any label.
    left_out: Sequence[str]
    folder_label: int | None

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.table.storage, self.table.file

    @property
    def is_labelled(self) -> bool:
        return len(self.names) > LABEL or self.folder_label is not None

    @property
    def unread_columns(self) -> Sequence[str]:
        return self.left_out

    def ranges(self) -> list[tuple[int, int]]:
        return self.table.ranges()

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        ids, is_first = self.names[CRITEO_DENSE:LABEL], start == 0
        for raw in self.table.batches(start, stop, self.names, _READ_ROWS, as_dictionaries=ids):
            columns = [raw.columns[name] for name in self.names]
            if is_first:
                _refuse_encoded(self.table.url, [plain_cells(c[:_SAMPLE_ROWS]) for c in columns])
            is_first = False
            with explained(self.table.storage, self.table.file):  # A dictionary may be damaged.
                yield from self._parse(columns)

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        return self.table.reads(start, stop, self.names)

    def _parse(self, columns: Sequence[pa.Array]) -> Iterator[pa.RecordBatch]:
        from shardmill.formats.click_columns import as_rows
        from shardmill.formats.digits import key_type

        rows, modulo = len(columns[0]), self.rules.modulo or 1
        dense = np.empty((CRITEO_DENSE, rows), np.int64)
        keys = np.empty((LABEL - CRITEO_DENSE, rows), key_type(modulo))
        labels = None if self.folder_label is None else np.full(rows, self.folder_label)
        errors: dict[int, str] = {}
        for role, stored in enumerate(columns):
            if CRITEO_DENSE <= role < LABEL and _plain_keys(
                stored, modulo, keys[role - CRITEO_DENSE]
            ):
                continue
            cells = plain_cells(stored)
            if role < CRITEO_DENSE:
                dense[role], bad = whole_numbers(cells, self.rules.dense_missing or 0)
            elif role < LABEL:
                keys[role - CRITEO_DENSE], bad = hex_keys(cells, modulo)
            else:
                labels, bad = whole_numbers(cells, None)
            for row in np.flatnonzero(bad).tolist():
                cell = cells[row].as_py()
                errors.setdefault(
                    row, bad_cell("" if cell is None else cell, role, self.names[role])
                )
        for start in range(0, rows, self.batch_rows):
            stop = min(start + self.batch_rows, rows)
            own = {row - start: error for row, error in errors.items() if start <= row < stop}
            yield click_batch(
                None if labels is None else labels[start:stop],
                *(as_rows(dense, start, stop), as_rows(keys, start, stop)),
                **error_column(stop - start, own),
            )


def _plain_keys(cells: pa.Array, modulo: int, keys: NDArray[Any]) -> bool:
    """Fill `keys` if the ids are written as Criteo's own are. A dictionary is parsed only once."""
    from shardmill.formats.click_columns import plain_hex_keys

    if not pa.types.is_dictionary(cells.type):
        return plain_hex_keys(cells, modulo, keys)
    distinct = np.empty(len(cells.dictionary), keys.dtype)
    if not plain_hex_keys(cells.dictionary, modulo, distinct):
        return False
    keys[:] = pa.array(distinct).take(cells.indices).fill_null(EMPTY_KEY)
    return True


@dataclass(frozen=True)
class _Split(_Shard):
    """The rows of a file that a column puts in one split."""

    column: str
    split: str

    knows_rows = False

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        is_own, at = pc.equal(_splits(self, self.column, start, stop), self.split), 0
        for batch in super().batches(start, stop):
            yield batch.filter(is_own[at : at + len(batch)].combine_chunks())
            at += len(batch)


def _splits(shard: _Shard, column: str, start: int, stop: int) -> pa.ChunkedArray:
    table = shard.table
    name = find_column(table.url, table.columns.names, column)
    pieces = [raw.columns[name] for raw in table.batches(start, stop, [name], stop - start)]
    return splits_of_rows(
        table.url, name, pa.chunked_array(pieces), lambda row: f"row {start + row}"
    )


def _by_split(shard: ClickShard, column: str) -> dict[str, ClickShard]:
    assert isinstance(shard, _Shard), "This reader opened it."
    found = (pc.unique(_splits(shard, column, *rows)).to_pylist() for rows in shard.ranges())
    return {s: _Split(**vars(shard), column=column, split=s) for s in sorted(set().union(*found))}


def _open(storage: Storage, file: FileInfo, options: ClickOptions, sizes: PartSizes) -> _Shard:
    table = ParquetTable.open(storage, file, sizes)
    url, fields = table.url, list(table.columns)
    if options.split_column:
        fields = [f for f in fields if column_name(f.name) != column_name(options.split_column)]
    roles = roles_by_name(url, [column_name(field.name) for field in fields], [])
    if roles is None:
        raise SourceError(
            f"{url} has only numbers for column names. Name them label, I1 and so on."
        )
    by_role = {role: field for role, field in zip(roles, fields, strict=True) if role != IGNORED}
    for field in by_role.values():
        kind = plain_type(field.type)
        tests = (*_NUMBERS, pa.types.is_boolean, pa.types.is_null)
        if not (any(test(kind) for test in tests) or is_text(kind) or kind in BYTES):
            raise SourceError(
                f"{url} has {field.type} in {field.name}, not one number or id a row. "
                "Write that column as integers or as text."
            )
    names = [by_role[role].name for role in sorted(by_role)]
    left_out = [field.name for field in fields if field.name not in names]
    rules, label = Rules.for_raw_rows(CRITEO, options), folder_label(storage, file.key)
    return _Shard(table, CRITEO, rules, names, left_out, label)


def _refuse_encoded(url: str, columns: Sequence[pa.Array]) -> None:
    def sample(some: Sequence[pa.Array]) -> list[str]:
        cells = (cell for column in some for cell in column.to_pylist())
        return [str(cell).strip().lower() for cell in cells if cell not in (None, "")]

    texts = [column for column in columns[CRITEO_DENSE:LABEL] if is_text(column.type)]
    refuse_encoded(url, sample(columns[:CRITEO_DENSE]), sample(texts))
