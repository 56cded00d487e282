"""Read one file of a click log as its declared schema says."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._words import some
from shardmill.features import cells
from shardmill.features.declared import RawRows
from shardmill.features.schema import Carried, ClickSchema
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import ClickShard, click_batch, error_column
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.tables.base import RawBatch, RawTable
from shardmill.tasks.clicks.tables.delimited import DelimitedTable
from shardmill.tasks.clicks.tables.text_types import NAMED_FOR_TIMES
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.sources.split_column import find_column, splits_of_rows
from shardmill.tasks.sources.splits import split_order

_VALUES_AT_ONCE = 2**19


class _Split(NamedTuple):
    column: str
    name: str
    first: str  # It takes the lines whose split cannot be told, so they are rejected once.


@dataclass(frozen=True)
class DeclaredShard(ClickShard):
    table: RawTable
    declared: ClickSchema
    schema: Schema
    rules: Rules
    names: Mapping[str, str]  # The file's own name for each of the schema's that it has.
    constants: Mapping[str, str | None]  # The columns that only its folders give.
    split: _Split | None = None  # Set if it is only the rows that a column puts in one split.

    @classmethod
    def open(
        cls,
        table: RawTable,
        declared: ClickSchema,
        in_folders: Mapping[str, str | None],
        options: ClickOptions,
    ) -> "DeclaredShard":
        names = {name: own for name in declared.names if (own := table.find(name)) is not None}
        constants = {name: value for name, value in in_folders.items() if name not in names}
        required = dict.fromkeys(entry.name for entry in declared.entries if not entry.optional)
        if absent := [name for name in required if name not in names and name not in constants]:
            raise SourceError(
                f"{table.url} has no column {some(absent)}. Its columns are: "
                f"{some(table.columns.names, shown=50)}. Correct the file or the schema. If some "
                "files lack a column, give it `optional: true` in the schema."
            )
        types = {e.name: _carried_type(table, e, names, constants) for e in declared.columns}
        if isinstance(table, DelimitedTable):
            floats = (name for name, dtype in types.items() if dtype.startswith("float"))
            numbers = (declared.label, *(entry.name for entry in declared.dense), *floats)
            table = table.with_numbers([names[name] for name in numbers if name in names])
        schema = declared.as_columns(types)
        shard = cls(table, declared, schema, Rules.for_schema(declared, options), names, constants)
        if not table.is_text:  # A column of a wrong type fails now, and not after a scan.
            shard._convert(RawBatch(pa.RecordBatch.from_pylist([], table.columns)))
        return shard

    @property
    def knows_rows(self) -> bool:
        return not (self.table.is_text or self.split)

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.table.storage, self.table.file

    @property
    def is_labelled(self) -> bool:
        return self.declared.label in self.names or self.declared.label in self.constants

    @property
    def batch_rows(self) -> int:
        return max(min(2 * super().batch_rows, _VALUES_AT_ONCE // (self.rules.id_width + 1)), 1)

    @property
    def unread_columns(self) -> Sequence[str]:
        known = {*map(column_name, (*self._read, *self.declared.ignore, ""))}
        return [name for name in self.table.columns.names if column_name(name) not in known]

    @property
    def notes(self) -> Sequence[str]:
        text = "These columns are not in the schema, and are left out: {}. "
        dtypes = {column.name: column.dtype for column in self.schema.columns if column.dtype}
        not_times = [
            f"{entry.name} is carried as {dtypes[entry.name]}"
            for entry in (self.declared.columns if self.table.is_text else ())
            if not entry.type and dtypes[entry.name] != "timestamp"
            if NAMED_FOR_TIMES.fullmatch(column_name(entry.name))
        ]
        like_floats = (
            self.table.point_zero_columns if isinstance(self.table, DelimitedTable) else ()
        )
        keys = (entry.name for entry in self.declared.categorical if not entry.type)
        return [
            *note_on(
                [name for name in keys if self.names.get(name) in like_floats],
                "The keys of {} are written like 7.0, as pandas writes integers with gaps, and "
                "7 would be another key. Give the column `type: integer` in the schema.",
            ),
            *note_on(self.unread_columns, text + "Declare them, or list them under `ignore`."),
            *note_on(
                not_times,
                "{}, since only times like 2026-01-31 23:59:00 are read as times. "
                "Write them so, or give the column a `type` in the schema.",
            ),
        ]

    @property
    def column_types(self) -> Mapping[str, str]:
        declared, table = self.declared, self.table
        own = {} if table.is_text else {n: table.type_of(own) for n, own in self.names.items()}
        found = {name: sort for name, kind in own.items() if (sort := cells.family(kind))}
        found |= {c.name: c.dtype for c in self.schema.columns if c.dtype}
        free = {entry.name for entry in declared.entries if entry.mixed_types}
        free |= {entry.name for entry in declared.columns if entry.type}
        return {name: sort for name, sort in found.items() if name not in free}

    @property
    def _read(self) -> list[str]:
        return [
            *dict.fromkeys([*self.names.values(), *([self.split.column] if self.split else [])])
        ]

    def ranges(self) -> list[tuple[int, int]]:
        return self.table.ranges()

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        return self.table.reads(start, stop, self._read)

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for raw in self.table.batches(start, stop, self._read, self.batch_rows):
            batch = self._convert(raw)
            if split := self.split:
                splits = self._splits(raw, split.column, start).fill_null(split.first)
                batch = batch.filter(pc.equal(splits, split.name).combine_chunks())
            yield batch.replace_schema_metadata({"lines": str(raw.lines_passed)})

    def by_split(self, wanted: str) -> dict[str, ClickShard]:
        column, found = find_column(self.table.url, self.table.columns.names, wanted), set()
        whole = [(0, self.table.file.size)] if self.table.is_text else self.ranges()
        for start, stop in whole:
            row = start
            for raw in self.table.batches(start, stop, [column], _VALUES_AT_ONCE):
                found.update(pc.unique(self._splits(raw, column, row).drop_null()).to_pylist())
                row += len(raw.columns)
        names = sorted(found, key=split_order) or ["train"]
        return {name: replace(self, split=_Split(column, name, names[0])) for name in names}

    def _splits(self, raw: RawBatch, column: str, first_row: int) -> pa.ChunkedArray:
        """Return each row's split, or null if its cells cannot be told apart."""
        is_whole = np.ones(len(raw.columns), bool)
        is_whole[list(raw.errors)] = False

        def place(row: int) -> str:
            lines = raw.lines
            return f"row {first_row + row}" if lines is None else f"line {lines[is_whole][row]}"

        values = pa.chunked_array([raw.columns[column].filter(is_whole)])
        found = splits_of_rows(self.table.url, column, values, place)
        return found.take(pa.array(is_whole.cumsum() - 1, mask=~is_whole))

    def _convert(self, raw: RawBatch) -> pa.RecordBatch:
        count, declared = len(raw.columns), self.declared
        columns = {name: raw.columns[own] for name, own in self.names.items()}
        columns |= {
            n: pa.repeat(pa.scalar(v, pa.string()), count) for n, v in self.constants.items()
        }
        rows = RawRows(
            declared, columns, count, self.table.url, decimal_comma=self.table.has_decimal_comma
        )
        rows.faults |= raw.errors
        labels, dense, more = rows.labels() if self.is_labelled else None, rows.dense(), {}
        if declared.categorical:
            pairs = zip(rows.keys(), self.rules.hotness_per_table, strict=True)
            lists = [pa.FixedSizeListArray.from_arrays(*pair) for pair in pairs]
            more["keys"] = pa.StructArray.from_arrays(lists, self.schema.names("categorical"))
        if declared.columns:
            values = [rows.carried(c.name, c.dtype) for c in self.schema.columns if c.dtype]
            more["carried"] = pa.StructArray.from_arrays(values, self.schema.names("carried"))
        if raw.lines is not None:
            more["line"] = raw.lines
        no_ids = np.empty((count, 0), np.int64)
        return click_batch(labels, dense, no_ids, **more, **error_column(count, rows.faults))


def _carried_type(
    table: RawTable, entry: Carried, names: Mapping[str, str], constants: Mapping[str, str | None]
) -> str:
    if entry.type or entry.name in constants:
        return entry.type or "text"
    kind = table.type_of(names[entry.name]) if entry.name in names else pa.null()
    try:
        return cells.carried_type(kind)
    except cells.WrongTypeError as remedy:
        found = "no values" if kind == pa.null() else kind
        raise SourceError(f"{table.url} has {found} in {entry.name}. {remedy}.") from None
