"""The columns of delimited text. A row is one line, so that a file can be cut anywhere."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmill._words import count, some
from shardmill.formats.delimited import NoHeaderError, column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.clicks.tables.base import RawBatch, RawTable
from shardmill.tasks.clicks.tables.text_file import Text
from shardmill.tasks.clicks.tables.text_types import apparent_type
from shardmill.tasks.model.parts import PartSizes

_DELIMITERS = ",\t;|\x01"  # The last is Hive's.
_HEADER_WITHIN_LINES = 20
_QUOTED = r'"(?:[^"\r\n]|"")*"'
# 1,234 could group thousands, so it is no evidence.
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9][0-9]{0,2},[0-9]{3}$)[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
_POINT_ZERO = re.compile(r"-?[0-9]+\.0")
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class DelimitedTable(RawTable):
    text: Text
    sizes: PartSizes
    delimiter: str
    header_lines: int
    is_spaced: bool  # Whether spaces follow each delimiter, and so belong to no cell.
    quotes_all: bool  # If so, "" is an empty cell. Otherwise it is empty text.
    comma_columns: frozenset[str]  # Those whose first cells are numbers with a decimal comma.
    point_zero_columns: frozenset[str]  # Those whose first cells are all like 7.0.
    numbers: frozenset[str] = frozenset()  # The columns that are read as numbers.

    is_text = True

    @classmethod
    def open(
        cls,
        storage: Storage,
        file: FileInfo,
        sizes: PartSizes,
        wanted: Sequence[str],
        header: Sequence[str] = (),
    ) -> "DelimitedTable":
        """The header is the line with the most `wanted` names. Else `header` names the columns."""
        text = Text.open(storage, file)
        lines = text.first_lines()
        skipped, delimiter, names = _find_header(text.url, lines, wanted, header)
        filled = [line for line in lines[skipped:] if line.strip(f'{delimiter} "\r')]
        rows = [_cells(line, delimiter) for line in filled]
        usual = mode(map(len, rows)) if rows else len(names)
        if not any(names[usual:]) and not any(
            any(r[len(names) :]) for r in rows if len(r) == usual
        ):
            names = [*names, *[""] * usual][:usual]  # Some writers end each line with a delimiter.
        whole = (row for row in rows if len(row) == len(names))
        samples = zip(names, zip(*whole, strict=True), strict=False)
        columns = {name: [*filter(None, cells)] for name, cells in samples if any(cells)}
        commas = (
            n
            for n, c in columns.items()
            if delimiter != "," and any(map(_DECIMAL_COMMA.fullmatch, c))
        )
        point_zeros = (n for n, c in columns.items() if all(map(_POINT_ZERO.fullmatch, c)))
        all_quoted = f"{_QUOTED}(?:{re.escape(delimiter)} *{_QUOTED})*"
        unquoted = re.sub(_QUOTED, "", "".join(lines[max(skipped - 1, 0) :][:1]))
        return cls(
            *(storage, file, pa.schema((name, pa.string()) for name in names), text, sizes),
            delimiter=delimiter,
            header_lines=skipped,
            is_spaced=unquoted.count(f"{delimiter} ") == unquoted.count(delimiter) > 0,
            quotes_all=all(re.fullmatch(all_quoted, line.strip()) for line in filled[:20]),
            comma_columns=frozenset(commas),
            point_zero_columns=frozenset(point_zeros),
        )

    def with_numbers(self, names: Sequence[str]) -> "DelimitedTable":
        return replace(self, numbers=frozenset(names))

    @property
    def has_decimal_comma(self) -> bool:
        return bool(self.comma_columns & self.numbers)

    def ranges(self) -> list[tuple[int, int]]:
        return self.text.ranges(self.sizes.text_bytes)

    def reads(self, start: int, stop: int, names: Sequence[str]) -> tuple[int, int]:
        return 1 + -(-(stop - start) // self.sizes.read_bytes), stop - start

    def type_of(self, name: str) -> pa.DataType:
        table = replace(self, sizes=replace(self.sizes, read_bytes=2**18))
        first = next(table.batches(0, self.file.size, [name], _SAMPLE_ROWS), None)
        cells = first.columns[name] if first else pa.nulls(0, pa.string())
        return apparent_type(cells, decimal_comma=name in self.comma_columns)

    def batches(self, start: int, stop: int, names: Sequence[str], rows: int) -> Iterator[RawBatch]:
        passed = 0 if start else self.header_lines
        for block in self.text.blocks(start, stop, self.header_lines, self.sizes.read_bytes):
            columns, errors, lines, total = self._parse(block, names)
            lines += passed + 1
            passed += total
            for at in range(0, max(len(columns), 1), rows):
                own = {row - at: why for row, why in errors.items() if at <= row < at + rows}
                yield RawBatch(columns.slice(at, rows), own, lines[at : at + rows], passed)

    def _parse(
        self, block: bytes, names: Sequence[str]
    ) -> tuple[pa.RecordBatch, dict[int, str], Any, int]:
        """Return the rows, the faulty ones' errors, each row's line, and the count of lines."""
        block = block if block.endswith(b"\n") else block + b"\n"
        if self.is_spaced:
            block = re.sub(
                f"({_QUOTED})| *({re.escape(self.delimiter)}) *".encode(), rb"\1\2", block
            )
        total, errors = block.count(b"\n"), {}
        if (columns := self._read(block, names, total)) is None:
            lines = block.split(b"\n")
            errors = {at: why for at, line in enumerate(lines) if (why := self._fault(line))}
            blanked = (b"" if at in errors or not x.strip() else x for at, x in enumerate(lines))
            columns = self._read(b"\n".join(blanked), names, total)
            assert columns is not None, "Every line that is left is sound."
        is_row = np.ones(total, bool)
        if all(column.null_count for column in columns.columns):
            lines, padding = block.split(b"\n"), f'{self.delimiter} \t"\r'.encode()
            is_empty = reduce(pc.and_, (column.is_null() for column in columns.columns))
            for at in np.flatnonzero(is_empty).tolist():
                is_row[at] = bool(lines[at].strip(padding))
            columns, rows = columns.filter(is_row), is_row.cumsum() - 1
            errors = {int(rows[at]): why for at, why in errors.items() if is_row[at]}
        return columns, errors, np.flatnonzero(is_row), total

    def _read(self, block: bytes, names: Sequence[str], lines: int) -> pa.RecordBatch | None:
        """Return a row for each line, or None if some line is not one row."""
        numbers = [*map(str, range(len(self.columns)))]
        wanted = [numbers[self.columns.names.index(name)] for name in names]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block + b"\n"),  # A last quote that stays open takes this line in.
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 2, column_names=numbers
                ),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=["", "\\N"],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=self.quotes_all,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != lines + 1:
            return None
        return table.rename_columns(list(names)).combine_chunks().to_batches()[0].slice(0, lines)

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        mark = re.escape(self.delimiter)
        return re.compile(f'(?:(?>{_QUOTED})|(?!"))[^{mark}\r]*{mark}')

    def _fault(self, line: bytes) -> str | None:
        try:
            text = line.decode().removesuffix("\r")
        except UnicodeDecodeError:
            return "is not UTF-8: save the file as UTF-8"
        cells, at, text = 0, 0, text + self.delimiter
        while found := self._cell.match(text, at):
            cells, at = cells + 1, found.end()
        if not line.strip() or (at, cells) == (len(text), len(self.columns)):
            return None
        if at < len(text):
            return "has a quote that does not close, or a line break in a cell: a row is one line"
        return f"has {count(cells, 'cell')}, not {len(self.columns)}"


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip("\r")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _find_header(
    url: str, lines: Sequence[str], wanted: Sequence[str], header: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return how many lines come before the rows, the delimiter, and the names."""
    names, first = {*map(column_name, wanted)}, lines[:_HEADER_WITHIN_LINES]
    found = [(n, d, _cells(line, d)) for n, line in enumerate(first, 1) for d in _DELIMITERS]

    def rank(item: tuple[int, str, list[str]]) -> tuple[int, int]:
        return len(names.intersection(map(column_name, item[2]))), sum(map(bool, item[2]))

    best = max(found, key=lambda item: (rank(item)[0], rank(item)[1] > 1), default=None)
    if best and rank(best)[0] > (len(names) // 2 if header else 0):
        return best
    widest = max(found, key=lambda item: len(item[2]), default=(0, "", []))[2]
    for _, delimiter, cells in found:
        if header and len(cells) == len(header):
            return 0, delimiter, list(header)
    if header:
        raise NoHeaderError(
            f"{url} has {len(widest)} columns, but the schema's header names {len(header)}. "
            "Correct the header."
        )
    raise NoHeaderError(
        f"{url} has no header with {some(wanted)}. It starts with: {some(widest, shown=30)}. "
        "Correct the names, or list the columns under `header` in the schema if it has none."
    )
