"""The first rows of some of a source's files, column by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._threads import ordered_map
from shardmill._words import some
from shardmill.features import cells
from shardmill.formats.delimited import column_name
from shardmill.tasks.clicks.tables.base import RawTable
from shardmill.tasks.clicks.tables.delimited import DelimitedTable
from shardmill.tasks.clicks.tables.files import in_folders, open_table, table_keys
from shardmill.tasks.clicks.tables.text_types import apparent_type
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import parquet_keys

T = TypeVar("T")

MOST_ROWS = 100_000
MOST_STRAYS = 0.02  # The share of a column's cells that may be of another type than the rest.
_MOST_READ, _MOST_OPENED = 16, 1000  # Files.


@dataclass
class SampledColumn:
    name: str
    files: int = 0  # How many of the opened files have it.
    types: dict[pa.DataType, None] = field(default_factory=dict)  # In the order of the files.
    pieces: dict[int, pa.Array] = field(default_factory=dict)  # By the file's number.
    decimal_comma: bool = False

    @property
    def type(self) -> pa.DataType:
        return next((kind for kind in self.types if cells.family(kind)), pa.null())


@dataclass(frozen=True)
class Sample:
    label: SampledColumn
    others: Sequence[SampledColumn]
    rows: int
    files_read: int
    files_opened: int
    files: int
    is_text: bool


def take_sample(listing: FileListing, label: str, header: Sequence[str]) -> Sample:
    if not (keys := table_keys(listing, [label], header)):
        raise SourceError(
            f"{listing.location} has no Parquet and no delimited text with a column {label}, "
            f"only {some([*listing.files])}. Check the location and the label."
        )
    storage, is_parquet = listing.storage, bool(parquet_keys(listing))

    def open_file(key: str, wanted: Sequence[str]) -> RawTable:
        file = listing.files[key]
        return open_table(storage, file, PartSizes(), wanted, header, is_parquet=is_parquet)

    # A test file may lack the label, so its header is known by the names in another.
    known = [label, *_first_names(lambda key: open_file(key, [label]), keys)]
    chosen = _evenly(keys, _MOST_OPENED)
    tables = [*ordered_map(lambda key: open_file(key, known), chosen, storage.concurrency)]
    read, rows = {*_evenly(range(len(tables)), _MOST_READ)}, 0
    columns: dict[str, SampledColumn] = {}
    for number, table in enumerate(tables):
        names = [name for name in dict.fromkeys(table.columns.names) if name]
        batch = _first_rows(table, names, MOST_ROWS // len(read)) if number in read else None
        rows += len(batch) if batch else 0
        for name in names:
            table.find(name)  # It refuses a name that is there twice.
            column = columns.setdefault(column_name(name), SampledColumn(name))
            column.files += 1
            column.types |= {} if table.is_text else {table.type_of(name): None}
            column.pieces |= {number: batch[name]} if batch else {}
            column.decimal_comma |= (
                isinstance(table, DelimitedTable) and name in table.comma_columns
            )
        for value in in_folders(storage, table.file.key, [label]).values() if batch else ():
            own = columns.setdefault(
                column_name(label), SampledColumn(label, 0, {pa.string(): None})
            )
            own.pieces.setdefault(
                number, pa.repeat(pa.scalar(value, pa.string()), len(batch or ()))
            )
    for column in columns.values() if not is_parquet else ():
        texts = pa.chunked_array(column.pieces.values(), pa.string())
        column.types = {
            apparent_type(texts, decimal_comma=column.decimal_comma, share=1 - MOST_STRAYS): None
        }
    if not rows:
        raise SourceError(
            f"{listing.location} has no rows to draft a schema from. Check the files."
        )
    if (found := columns.pop(column_name(label), None)) is None:
        raise SourceError(
            f"{tables[0].url} has no column {label}. Its columns are: "
            f"{some(tables[0].columns.names, shown=50)}. Name one of them as the label."
        )
    return Sample(
        found, [*columns.values()], rows, len(read), len(tables), len(keys), not is_parquet
    )


def _first_names(open_file: Callable[[str], RawTable], keys: Sequence[str]) -> list[str]:
    errors = []
    for key in _evenly(keys, _MOST_READ):
        try:
            return [name for name in open_file(key).columns.names if name]
        except SourceError as error:
            errors.append(error)
    raise errors[-1]


def _first_rows(table: RawTable, names: Sequence[str], rows: int) -> pa.RecordBatch | None:
    for start, stop in table.ranges():
        for raw in table.batches(start, stop, names, rows):
            is_whole = np.ones(len(raw.columns), bool)
            is_whole[list(raw.errors)] = False
            return raw.columns.filter(is_whole)
    return None


def _evenly(items: Sequence[T], most: int) -> list[T]:
    """The first and the last are among them, since columns come and go over time."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[at] for at in places]
