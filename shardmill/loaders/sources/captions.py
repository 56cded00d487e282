"""Image paths and captions from a CSV file."""

import codecs
import csv
import io
import os
from collections.abc import Iterator
from functools import cached_property

from shardmill._errors import SourceError
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.sources.base import Source
from shardmill.store.locations import Location, open_file
from shardmill.store.records import digest
from shardmill.store.retries import with_retries

_COLUMNS = ("image_path", "txt")
_HEADER_WITHIN_LINES = 20


class CLIPDataSource(Source):
    """`(path, text)` from the columns `image_path` and `txt`. Every caption stays text.

    Relative paths start from the CSV's folder, or else from the working directory.
    """

    def __init__(self, csv_file: Location) -> None:
        storage, _ = open_file(csv_file)
        self.csv_file = storage.root
        self._pairs = list(_read_pairs(storage.root, with_retries(lambda: storage.read(""))))
        self._folder = storage.root.rpartition("/")[0]
        if not self._pairs:
            raise SourceError(f"{storage.root} has a header but no rows. Check the file.")
        first = self._pairs[0][0]
        if storage.is_local and not os.path.exists(self._path(first)) and os.path.exists(first):
            self._folder = os.getcwd()

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        return f"CLIPDataSource({self.csv_file!r})"

    def _path(self, path: str) -> str:
        return path if "://" in path else os.path.join(self._folder, path)

    def _samples(self, indices: Indices) -> Iterator[tuple[str, str]]:
        pairs = map(self._pairs.__getitem__, indices.tolist())
        return ((self._path(path), text) for path, text in pairs)

    def _where(self, index: int) -> str:
        return self._path(self._pairs[index][0])

    @cached_property
    def _content_id(self) -> str:
        return digest(self._pairs)


def _read_pairs(url: str, data: bytes) -> Iterator[tuple[str, str]]:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        lines = io.StringIO(data.decode("utf-16" if is_utf16 else "utf-8-sig"), newline="")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"{url}, line {line}, is not UTF-8. Save it as UTF-8 CSV.") from error
    header_line, delimiter, is_spaced, names = _find_header(url, lines)
    path_at, text_at = map(names.index, _COLUMNS)
    rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    try:
        for row in rows:
            if not any(cell.strip() for cell in row):
                continue
            if len(row) <= max(path_at, text_at) or any(row[len(names) :]):
                raise csv.Error(f"it has {len(row)} cells and the header has {len(names)}")
            if not row[path_at].strip():
                raise csv.Error("its image_path is empty")
            yield row[path_at].strip(), row[text_at]
    except csv.Error as error:
        raise SourceError(
            f"{url}, line {header_line + rows.line_num}: {error}. "
            "Give each row a path and a caption, and quote a caption that holds the delimiter."
        ) from error


def _find_header(url: str, lines: Iterator[str]) -> tuple[int, str, bool, list[str]]:
    for number, line in zip(range(1, _HEADER_WITHIN_LINES + 1), lines, strict=False):
        for delimiter in ",;\t|":
            cells = line.split(delimiter)
            names = [cell.strip().strip('"').strip().lower().replace(" ", "_") for cell in cells]
            while names and not names[-1]:
                names.pop()
            if all(names.count(column) == 1 for column in _COLUMNS):
                return number, delimiter, f"{delimiter} " in line, names
    raise SourceError(f"{url} has no header with one image_path and one txt column. Add one.")
