"""Reading a CSV that lists image files, each with a caption or a label."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.formats.delimited import bad_row, column_name, read_delimited
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.tasks.images import shards
from shardmill.tasks.images.columns import PATH_NAMES, choose_columns
from shardmill.tasks.images.shards import Sample
from shardmill.tasks.options import Options

_READ_BYTES = 2**20
_PARSED_AT_ONCE = 2**16
_BATCH_ROWS = 16
_ROWS_A_PART = 1024  # Of photos, about the bytes of a Parquet part.
_PLAIN_WORDS = {"image", "images", "img", "file", "path"}
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]*)?$"
_NO_LABEL = ["", "-1", "-1.0", "nan"]
_NO_NUMBER = [*_NO_LABEL, "na", "n/a", "null", "none"]


def open_rows(
    storage: Storage, file: FileInfo, options: Options
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    wanted = {column_name(options.image_column)} if options.image_column else {*PATH_NAMES}

    def rank(names: list[str]) -> int:
        # A title may well hold a plain word such as "images".
        found = wanted.intersection(names)
        return (
            2 * bool(found - _PLAIN_WORDS) + (len(names) > 1 or bool(options.image_column))
            if found
            else 0
        )

    stream = io.BufferedReader(PinnedFile(storage, file), _READ_BYTES)
    described = f"a column {options.image_column or 'image_path'}"
    return read_delimited(stream, storage.url(file.key), rank, described)


class ListingShard:
    def __init__(self, storage: Storage, file: FileInfo, options: Options) -> None:
        url, (names, rows) = storage.url(file.key), open_rows(storage, file, options)
        self.columns = choose_columns(url, pa.schema([(n, pa.string()) for n in names]), options)
        target = self.columns.label or self.columns.text
        path_at, target_at = (
            names.index(name) for name in (self.columns.image, target or self.columns.image)
        )
        batches, total = [], 0
        while some := list(islice(rows, _PARSED_AT_ONCE)):
            for line, row in some:
                if len(row) <= max(path_at, target_at):
                    raise bad_row(
                        url, line, f"it has {len(row)} cells and the header has {len(names)}"
                    )
            shards.check_rows(url, total := total + len(some))
            cells = ([row[path_at].strip() for _, row in some], [row[target_at] for _, row in some])
            batches.append(pa.record_batch(list(cells), _SCHEMA))
        self._table = pa.Table.from_batches(batches, _SCHEMA)
        self._label_texts = self._table["target"]
        self.read_labels_as(text=False)

    def read_labels_as(self, *, text: bool) -> None:
        """A CSV has no types. Its labels are numbers if all can be, here and in the other CSVs."""
        if self.columns.label:
            labels = _as_labels(pc.utf8_trim_whitespace(self._label_texts), text)
            self._table = self._table.set_column(1, "target", labels)

    def paths(self) -> pa.Array:
        return self._table["path"].combine_chunks()

    def label_cells(self) -> pa.ChunkedArray:
        nulls = pa.chunked_array([pa.nulls(len(self._table))])
        return self._table["target"] if self.columns.label else nulls

    def bounds(self) -> list[int]:
        rows = len(self._table)
        return [*range(0, rows, min(_ROWS_A_PART, shards.PART_ROWS)), rows]

    def reader(self, start: int, stop: int) -> "_Reader":
        rows = self._table.take(pa.arange(start, stop))  # A slice would pickle the whole table.
        return _Reader(start, rows, bool(self.columns.label), bool(self.columns.text))


_SCHEMA = pa.schema([("path", pa.large_string()), ("target", pa.large_string())])


def _as_labels(cells: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray:
    def without(words: list[str]) -> pa.ChunkedArray:
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(words)), None, cells)

    numbers = without(_NO_NUMBER)
    if as_text or pc.all(pc.match_substring_regex(numbers, _NUMBER)).as_py() is False:
        return without(_NO_LABEL)
    return numbers.cast(pa.float64())


@dataclass(frozen=True)
class _Reader:
    first_row: int
    rows: pa.Table
    is_labelled: bool
    is_captioned: bool

    def batches(self) -> Iterator[list[Sample]]:
        pairs = zip(*self.rows.to_pydict().values(), strict=True)
        samples = (
            Sample(
                row,
                path,
                target if self.is_labelled else None,
                target if self.is_captioned else None,
            )
            for row, (path, target) in enumerate(pairs, self.first_row)
        )
        while batch := list(islice(samples, _BATCH_ROWS)):
            yield batch

    def reads(self) -> tuple[int, int]:
        return 0, 0
