"""A CSV file as people and spreadsheets save it. Every cell stays text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, TypeVar

from shardmill._errors import SourceError

MAX_CELL_CHARACTERS = 131_072  # The csv module's own limit.
_MAX_LINE_CHARACTERS = 2**20
_HEADER_WITHIN_LINES = 20
_SWALLOWED_ROW = re.compile(r"[\r\n][^\r\n]*\.(jpe?g|png|webp|gif|bmp|tiff?|avif)[,;\t|]", re.I)
_ESCAPED = re.compile(r'"[^"]*(""[^"]*)+"')

T = TypeVar("T")
Rows = Iterator[tuple[int, list[str]]]


class NoHeaderError(SourceError):
    """No line near the start of the file is the wanted header."""


class _UnquotedTabsError(SourceError):
    """The quotes of a tab-separated file make no sense as quoting, so they may be its text."""


def column_name(text: str) -> str:
    return "_".join(text.strip().strip('"').lower().split())


def read_delimited(
    stream: "io.BufferedReader[Any]",
    url: str,
    rank: Callable[[list[str]], int],
    wanted: str,
    *,
    quoting: bool = True,
) -> tuple[list[str], Rows]:
    """Return the column names, and the rows that are not blank, each with its last line's number.

    `rank` scores a line's cells as a header, with 0 for no header, and the first line with the best
    score is taken. `wanted` describes the header, for error messages. A row may have fewer cells
    than there are names. Without `quoting`, a quote is a character like any other.
    """
    encoding = json.detect_encoding(stream.peek(4)[:4])  # By its byte order mark, else UTF-8.
    lines = _lines(io.TextIOWrapper(stream, encoding, "surrogateescape", newline=""), url)
    first = list(islice(lines, _HEADER_WITHIN_LINES))
    found = [
        (number, delimiter, _names(line, delimiter))
        for number, line in enumerate(first, 1)
        for delimiter in ",;\t|"
    ]
    best = max(found, key=lambda item: rank(item[2]), default=None)
    if best is None or not rank(best[2]):
        raise NoHeaderError(f"{url} has no header with {wanted}. Add one.")
    number, delimiter, names = best
    spaced = f"{delimiter} " in re.sub(r'"[^"]*"', "", first[number - 1])
    rest = chain(first[number:], lines)
    style: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    rows = csv.reader(
        rest, delimiter=delimiter, strict=True, skipinitialspace=spaced, quoting=style
    )
    may_be_unquoted = delimiter == "\t" and '"' not in first[number - 1]
    return names, _rows(rows, url, number, len(names), may_be_unquoted)


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    names = [column_name(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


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


def _rows(rows: Any, url: str, skipped: int, width: int, may_be_unquoted: bool) -> Rows:
    last, is_literal = 0, rows.dialect.quoting == csv.QUOTE_NONE
    try:
        for row in rows:
            if rows.line_num > last + 1 and any(map(_SWALLOWED_ROW.search, row)):
                raise csv.Error(f"a quote opened on line {skipped + last + 1} takes in other rows")
            if is_literal and any(map(_ESCAPED.fullmatch, row)):
                raise csv.Error("it is quoted, and other lines are not")
            last = rows.line_num
            if any(row[width:]):
                raise csv.Error(f"it has {len(row)} cells and the header has {width}")
            if any(cell.strip() for cell in row):
                yield skipped + rows.line_num, row[:width]
    except csv.Error as error:
        problem = bad_row(url, skipped + rows.line_num, str(error))
        raise (_UnquotedTabsError(*problem.args) if may_be_unquoted else problem) from error


def bad_row(url: str, line: int, problem: str) -> SourceError:
    remedy = "Give each row all its cells, and quote one that holds the delimiter or a line break."
    if "field limit" in problem:
        remedy = "Shorten that cell, or close a quote that was left open before it."
    return SourceError(f"{url}, line {line}: {problem}. {remedy}")


def quoted_or_not(read: Callable[[bool], T]) -> T:
    """Call `read` with `quoting`, and again without if the file is a TSV that has none."""
    try:
        return read(True)
    except _UnquotedTabsError:
        with suppress(SourceError):
            return read(False)
        raise
