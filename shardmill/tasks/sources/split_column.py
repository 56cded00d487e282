"""Reading the split of each row from a column of its file."""

import re
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.formats.arrow_types import is_text, plain_type
from shardmill.formats.delimited import column_name
from shardmill.tasks.sources.splits import checked_split
from shardmill.tasks.sources.unread import split_if_any

MAX_SPLITS = 100

_NAMED_FOR_SPLITS = re.compile(r"split|subset|set|is_?(train|test|val)[a-z]*")


def has_split_column(names: Iterable[str]) -> bool:
    return any(_NAMED_FOR_SPLITS.fullmatch(column_name(name)) for name in names)


def unread_split_notes(shards: Iterable[str]) -> list[str]:
    """Warn of these shards, whose split column is not read, unless their paths name a split."""
    merged = [shard for shard in shards if not split_if_any(shard)]
    note = (
        f"The split column of {some(merged)} is not read, so all its rows are in one split. "
        f"To keep splits apart, name it with {option('split_column')}."
    )
    return [note] if merged else []


def find_column(url: str, names: list[str], column: str) -> str:
    for name in sorted(names, key=lambda name: name != column):
        if column_name(name) == column_name(column):
            return name
    raise SourceError(
        f"{url} has no column {column!r}, and is in no {column}=VALUE folder. Its columns are: "
        f"{some(names, shown=50)}. Correct {option('split_column')}."
    )


def splits_of_rows(
    url: str, column: str, cells: pa.ChunkedArray, place: Callable[[int], str] = "row {}".format
) -> pa.ChunkedArray:
    """Return the name of each row's split."""
    kind = plain_type(cells.type)
    tests = (is_text, pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if not (any(test(kind) for test in tests) or pa.types.is_null(kind)):
        raise SourceError(f"{url} has {kind} in {column}. Write each split as text or a number.")
    texts = cells.cast(kind).cast(pa.string())
    values = pc.unique(texts)
    if len(values) > MAX_SPLITS:
        raise SourceError(
            f"{url} has {len(values):,} different values in {column}, over the limit of "
            f"{MAX_SPLITS} splits. Choose another {option('split_column')}."
        )
    places = pc.index_in(texts, values)
    rows = (pc.index(places, number).as_py() for number in range(len(values)))
    names = [
        checked_split(f"{url}, {place(row)},", column, value)
        for row, value in zip(rows, values.to_pylist(), strict=True)
    ]
    return pa.array(names, pa.string()).take(places)
