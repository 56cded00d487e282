"""Turn JSON objects into a table. A field whose values have no one type becomes JSON text."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill.tasks.sources.documents import failed_download

MAX_FIELDS = 1000

_MAX_LINE_CHARACTERS = 16 * 2**20
_MOST_INNER_FIELDS = 200  # With more, an object is a map whose keys are data.
_DEEPEST = 16
_JSON_TEXT = {b"holds": b"json"}


def json_lines(stream: "io.BufferedReader[Any]", url: str) -> Iterator[dict[str, Any]]:
    """Yield the object on each line that is not blank."""
    if (head := stream.peek(64)[:64]) and (problem := failed_download(head)):
        raise SourceError(f"{url} {problem}. Copy or download it again.")
    text, number = io.TextIOWrapper(stream, json.detect_encoding(head), "surrogateescape"), 0
    while line := text.readline(_MAX_LINE_CHARACTERS + 1):
        number += 1
        if line.strip():
            yield _object(f"{url}, line {number},", line)


def _object(place: str, line: str) -> dict[str, Any]:
    try:
        if len(line) > _MAX_LINE_CHARACTERS:
            raise ValueError(f"it is over the limit of {_MAX_LINE_CHARACTERS:,} characters")
        line.encode()  # Raises for the bytes that were not UTF-8.
        found = json.loads(line.removeprefix("\ufeff"))  # Joined files each bring their mark.
        if isinstance(found, dict):
            return found
        problem = "it is no object"
    except UnicodeError as error:
        raise SourceError(f"{place} is not UTF-8. Save the file as UTF-8.") from error
    except json.JSONDecodeError as error:
        problem = f"{error.msg}: column {error.colno}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise SourceError(f"{place} cannot be read ({problem}). Write one JSON object on each line.")


def table_of(url: str, rows: Sequence[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names) > MAX_FIELDS:
        raise SourceError(
            f"{url} has {len(names):,} different fields, over the limit of {MAX_FIELDS:,}. "
            "Give every sample the same fields."
        )
    columns = [_column(_text(name), [row.get(name) for row in rows]) for name in names]
    return pa.table([cells for _, cells in columns], pa.schema(field for field, _ in columns))


def is_json_text(field: pa.Field) -> bool:
    """Tell whether the field holds lists or objects, written as text."""
    return bool(field.metadata == _JSON_TEXT)


def _column(name: str, values: list[Any]) -> tuple[pa.Field, pa.Array]:
    if _have_one_type(values, _DEEPEST):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            cells = pa.array(values)
            return pa.field(name, cells.type), cells
    # Beside lists or objects, a text keeps its quotes, so that every cell can be parsed.
    is_nested = any(isinstance(value, dict | list) for value in values)

    def as_text(value: Any) -> str:
        is_plain = isinstance(value, str) and not is_nested
        return _text(value if is_plain else json.dumps(value, ensure_ascii=False))

    field = pa.field(name, pa.large_string(), metadata=_JSON_TEXT if is_nested else None)
    return field, pa.array([None if v is None else as_text(v) for v in values], field.type)


def _text(text: str) -> str:
    """JSON can spell half of a character, as a caption that was cut inside an emoji has."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _have_one_type(values: list[Any], depth: int) -> bool:
    """Tell whether they have one type that Parquet stores. pyarrow would read true as 1.0."""
    values = [value for value in values if value is not None]
    kinds = {*map(type, values)}
    if kinds == {list}:
        return depth > 0 and _have_one_type([*chain.from_iterable(values)], depth - 1)
    if kinds == {dict}:
        names = {*chain.from_iterable(values)}
        inner = (_have_one_type([value.get(name) for value in values], depth - 1) for name in names)
        return depth > 0 and 0 < len(names) <= _MOST_INNER_FIELDS and all(inner)
    return len(kinds) <= 1 or kinds == {int, float}
