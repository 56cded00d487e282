"""Reading the split of each row from a column of its file."""

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.formats.delimited import column_name
from shardmill.tasks.sources.parquet import is_text, plain_type
from shardmill.tasks.sources.splits import checked_split

MAX_SPLITS = 100


def find_column(url: str, names: list[str], column: str) -> str:
    for name in sorted(names, key=lambda name: name != column):
        if column_name(name) == column_name(column):
            return name
    raise SourceError(
        f"{url} has no column {column!r}, and is in no {column}=VALUE folder. Its columns are: "
        f"{some(names, shown=50)}. Correct {option('split_column')}."
    )


def splits_of_rows(
    url: str, column: str, cells: pa.ChunkedArray, first_row: int = 0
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
        checked_split(f"{url}, row {first_row + row},", column, value)
        for row, value in zip(rows, values.to_pylist(), strict=True)
    ]
    return pa.array(names, pa.string()).take(places)
