"""Read the lines of one click log, or only those that a column puts in one split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.readers.base import ClickShard, click_batch, error_column
from shardmill.tasks.clicks.readers.dialect import LABEL, Dialect, bad_cell
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.tables.text_file import Text
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.split_column import find_column, splits_of_rows
from shardmill.tasks.sources.splits import split_order

if TYPE_CHECKING:
    from shardmill.formats.click_lines import Grammar, Lines


@dataclass(frozen=True)
class Log(ClickShard):
    text: Text
    dialect: Dialect
    schema: Schema
    rules: Rules
    sizes: PartSizes
    folder_label: int | None

    knows_rows = False

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.text.storage, self.text.file

    @property
    def is_labelled(self) -> bool:
        return LABEL in self.dialect.roles or self.folder_label is not None

    @property
    def unread_columns(self) -> Sequence[str]:
        return self.dialect.spare_columns

    def ranges(self) -> list[tuple[int, int]]:
        return self.text.ranges(self.sizes.text_bytes)

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        return 1 + -(-(stop - start) // self.sizes.read_bytes), stop - start

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        return (batch for batch, _, _ in self._parsed(start, stop))

    def with_splits(
        self, column: str, start: int, stop: int
    ) -> Iterator[tuple[pa.RecordBatch, pa.ChunkedArray]]:
        """Yield each batch with its rows' splits."""
        name = find_column(self.text.url, [*self.dialect.names], column)
        for batch, lines, text in self._parsed(start, stop):
            yield batch, self._splits(name, batch["line"], lines, text)

    def _splits(self, name: str, numbers: pa.Array, lines: "Lines", text: bytes) -> pa.ChunkedArray:
        """A line with too few or too many cells gets null: which cell is its split is unknown."""
        from shardmill.formats.click_lines import BAD_CELL

        at, is_whole = self.dialect.names.index(name), lines.faults[:, 0] <= BAD_CELL
        rows = (self._cells(text, first) for first in lines.faults[is_whole, 2].tolist())
        cells = ["".join(row[at : at + 1]).strip(' "') for row in rows]
        found = splits_of_rows(
            self.text.url,
            name,
            pa.chunked_array([cells], pa.string()),
            lambda row: f"line {numbers.filter(is_whole)[row]}",
        )
        return found.take(pa.array(is_whole.cumsum() - 1, mask=~is_whole))

    def _cells(self, text: bytes, start: int) -> list[str]:
        line = text[start : text.index(b"\n", start)].decode(errors="replace")
        return line.rstrip("\r").split(self.dialect.delimiter)

    def _parsed(self, start: int, stop: int) -> Iterator[tuple[pa.RecordBatch, "Lines", bytes]]:
        from shardmill.formats.click_lines import parse

        header_lines = self.dialect.header_lines
        passed = 0 if start else header_lines
        for block in self.text.blocks(start, stop, header_lines, self.sizes.read_bytes):
            text, at = block if block.endswith(b"\n") else self._finished(block + b"\n"), 0
            while at < len(text):
                lines, at, more = parse(text, at, self.batch_rows, self._grammar)
                batch, passed = self._batch(lines, passed, text), passed + more
                yield batch.replace_schema_metadata({"lines": str(passed)}), lines, text

    @property
    def _grammar(self) -> "Grammar":
        from shardmill.formats.click_lines import Grammar

        dialect, rules = self.dialect, self.rules
        shape = (
            self.schema.width("dense"),
            self.schema.width("categorical"),
            dialect.roles,
            ord(dialect.delimiter),
            dialect.fewest_cells,
            dialect.most_cells,
            dialect.id_digits,
        )
        return Grammar(*shape, rules.dense_missing or 0, rules.modulo or 1)

    def _finished(self, text: bytes) -> bytes:
        """The file has no last newline. That is usual, and so is a download that broke off."""
        from shardmill.formats.click_lines import TOO_FEW_CELLS, parse

        dialect, start = self.dialect, text.rfind(b"\n", 0, -1) + 1
        lines, _, _ = parse(text, start, 1, self._grammar)
        last = (
            text[start:].split(dialect.delimiter.encode())[-1].strip(b' "\r\n').removesuffix(b"\\N")
        )
        is_short_id = dialect.roles[-1] < LABEL and 0 < len(last) < dialect.id_digits
        if len(lines.faults) and (lines.faults[0, 0] == TOO_FEW_CELLS or is_short_id):
            raise SourceError(
                f"{self.text.url} is cut short: it ends in the middle of a line. "
                "Copy or download it again."
            )
        return text

    def _batch(self, lines: "Lines", lines_before: int, text: bytes) -> pa.RecordBatch:
        from shardmill.formats.click_lines import BAD_CELL

        def why_unreadable(fault: int, cell: int, start: int) -> str:
            cells = self._cells(text, start)
            if fault != BAD_CELL:
                return f"has {len(cells)} cells, not {len(self.dialect.roles)}"
            return bad_cell(cells[cell], self.dialect.roles[cell])

        if self.folder_label is not None:
            lines.labels.fill(self.folder_label)
        faulty = np.flatnonzero(lines.faults[:, 0]).tolist()
        errors = {row: why_unreadable(*lines.faults[row, :3].tolist()) for row in faulty}
        return click_batch(
            *(lines.labels if self.is_labelled else None, lines.dense, lines.keys),
            line=lines.faults[:, 3] + lines_before + 1,
            **error_column(len(lines.labels), errors),
        )


@dataclass(frozen=True)
class _Split(Log):
    """The lines of a log that a column puts in one split."""

    column: str
    split: str
    first_split: str  # It takes the lines whose split cannot be told, so they are rejected once.

    @property
    def unread_columns(self) -> Sequence[str]:
        spare = self.dialect.spare_columns
        return [name for name in spare if column_name(name) != column_name(self.column)]

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for batch, splits in self.with_splits(self.column, start, stop):
            is_own = pc.equal(splits.fill_null(self.first_split), self.split)
            yield batch.filter(is_own.combine_chunks())


def by_split(log: ClickShard, column: str) -> dict[str, ClickShard]:
    assert isinstance(log, Log), "This reader opened it."
    if not log.dialect.names:
        raise SourceError(
            f"{log.text.url} has no header, and is in no {column}=VALUE folder. "
            f"Add a header, or leave out {option('split_column')}."
        )
    found: set[str] = set()
    for _, splits in log.with_splits(column, 0, log.text.file.size):
        found.update(pc.unique(splits.drop_null()).to_pylist())
    names = sorted(found, key=split_order) or ["train"]
    return {s: _Split(**vars(log), column=column, split=s, first_split=names[0]) for s in names}
