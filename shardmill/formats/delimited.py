"""A CSV file as people and spreadsheets save it. Every cell stays text."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

from shardmill._errors import SourceError

MAX_CELL_CHARACTERS = 131_072  # The csv module's own limit.
_MAX_LINE_CHARACTERS = 2**20
_HEADER_WITHIN_LINES = 20


def column_name(text: str) -> str:
    return "_".join(text.strip().strip('"').lower().split())


def read_delimited(
    stream: IO[bytes], url: str, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The column names, and each row that is not blank with its last line's number.

    A row may have fewer cells than there are names. `wanted` describes the header, for messages.
    """
    encoding = json.detect_encoding(stream.read(4))  # By its byte order mark, else UTF-8.
    stream.seek(0)
    lines = _lines(io.TextIOWrapper(stream, encoding, "surrogateescape", newline=""), url)
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for delimiter in ",;\t|":
            names = [column_name(cell) for cell in line.split(delimiter)]
            while names and not names[-1]:
                names.pop()
            if is_header(names):
                spaced = f"{delimiter} " in line
                rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
                return names, _rows(rows, url, number, len(names))
    raise SourceError(f"{url} has no header with {wanted}. Add one.")


def _lines(text: IO[str], url: str) -> Iterator[str]:
    number = 0
    try:
        while line := text.readline(_MAX_LINE_CHARACTERS + 1):
            number += 1
            if len(line) > _MAX_LINE_CHARACTERS:
                raise SourceError(
                    f"{url}, line {number}, is over the limit of {_MAX_LINE_CHARACTERS:,} "
                    "characters. Check that the file is a CSV."
                )
            line.encode()  # Raises for the bytes that were not UTF-8.
            yield line
    except UnicodeError as error:
        raise SourceError(f"{url}, line {number}, is not UTF-8. Save it as UTF-8 CSV.") from error


def _rows(rows: Any, url: str, skipped: int, width: int) -> Iterator[tuple[int, list[str]]]:
    try:
        for row in rows:
            if any(row[width:]):
                raise csv.Error(f"it has {len(row)} cells and the header has {width}")
            if any(cell.strip() for cell in row):
                yield skipped + rows.line_num, row[:width]
    except csv.Error as error:
        raise bad_row(url, skipped + rows.line_num, str(error)) from error


def bad_row(url: str, line: int, problem: str) -> SourceError:
    return SourceError(
        f"{url}, line {line}: {problem}. "
        "Give each row all its cells, and quote one that holds the delimiter or a line break."
    )
