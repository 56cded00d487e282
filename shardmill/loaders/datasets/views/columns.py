"""Evaluating a filter on columns, and hashing a column's values for a holdout."""

import pickle
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import UsageError
from shardmill._words import plain
from shardmill.loaders.datasets.views.selections import AT_ONCE, Mask
from shardmill.loaders.order.draws import Floats, uniform
from shardmill.store.records import sha256

_ROW = "\0row"  # No column has this name.


def unknown_column(dataset: Any, name: Any, names: Sequence[str]) -> UsageError:
    return UsageError(
        f"{dataset!r} has no column {name!r}. Its columns are: {plain(', '.join(names))}."
    )


def exact_key(expression: pc.Expression) -> str:
    """Identify an expression. Its text cannot, because that leaves out most of a long list."""
    try:
        return sha256(pickle.dumps(expression))
    except pa.ArrowException as error:
        raise UsageError(
            f'Cannot filter by {expression}: {error}. Give columns by name, as in field("label").'
        ) from error


def names_in(expression: pc.Expression, names: Sequence[str]) -> list[str]:
    """Return the columns that an expression may use. Arrow tells them only in its text."""
    text = str(expression)
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]


def matches(
    expression: pc.Expression, table: pa.Table, size: int, dataset: Any, names: Sequence[str]
) -> Mask:
    """Return where an expression is true in `size` rows. The last arguments are for errors."""
    mask = np.zeros(size, bool)
    for start in range(0, size, AT_ONCE):
        part = {name: table[name].slice(start, AT_ONCE) for name in table.column_names}
        part[_ROW] = np.arange(start, min(start + AT_ONCE, size))
        try:
            mask[pa.table(part).filter(expression)[_ROW].to_numpy()] = True
        except pa.ArrowException as error:
            if found := re.match(r"No match for FieldRef.*?Name\((.*?)\)", str(error)):
                raise unknown_column(dataset, found[1], names) from error
            types = ", ".join(f"{field.name} is {field.type}" for field in table.schema)
            raise UsageError(
                f"Cannot filter {dataset!r} by {expression}: {error}. Give an expression that is "
                f"true or false for each row{', where ' * bool(types)}{plain(types)}."
            ) from error
    return mask


def lots(values: pa.ChunkedArray, key: int, name: str) -> Floats:
    """Give each value a number in [0, 1) that depends only on its text and `key`.

    Users rely on a holdout never changing, so neither may this.
    """
    from shardmill.loaders.datasets.views.text_hash import hash_texts  # Numba loads slowly.

    try:
        texts = values.cast(pa.large_string()).combine_chunks()
    except pa.ArrowException as error:
        raise UsageError(
            f"The column {name!r} is {values.type}, which cannot name a group. "
            "Give by= a column of text or numbers."
        ) from error
    return uniform(hash_texts(texts), key)
