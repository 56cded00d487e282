"""Read a column of labels, whichever type its writer gave it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.formats.arrow_types import is_text, plain_type
from shardmill.tasks.images.options import MAX_CLASSES

UNLABELLED = -1

Labels = NDArray[np.int64]

_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]*([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?$"  # Not 007 or 1e5.
_NEGATIVE = re.compile(r"-[0-9]+(\.0*)?")
_NO_LABEL = ["", "-1", "-1.0", "nan", "\\n"]  # The last is Hive's \N.
_NO_NUMBER = [*_NO_LABEL, "na", "n/a", "null", "none"]


def labels_from_text(cells: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray:
    """Type labels that a format without types holds: as numbers if all can be, unless `as_text`."""

    def without(words: list[str]) -> pa.ChunkedArray:
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(words)), None, cells)

    def share(pattern: str) -> float | None:
        return cast(float | None, pc.mean(pc.match_substring_regex(numbers, pattern)).as_py())

    numbers = without(_NO_NUMBER)
    may_be_thousands = share(r"^[1-9][0-9]*\.000$") and share(r"^[0-9]+$")  # 1.000 beside 7.
    if as_text or may_be_thousands or share(_NUMBER) not in (1, None):
        return without(_NO_LABEL)
    return numbers.cast(pa.float64())


def without_negatives(
    labels: Labels, names: list[str] | None, classes: Collection[str]
) -> tuple[Labels, list[str] | None]:
    """Read a held-out split's -100 and the like as no label, unless it is one of `classes`."""
    if names is None:
        return np.maximum(labels, UNLABELLED), None
    is_kept = np.array([name in classes or not _NEGATIVE.fullmatch(name) for name in names], bool)
    places = np.where(is_kept, np.cumsum(is_kept) - 1, UNLABELLED)
    return np.append(places, UNLABELLED)[labels], [*compress(names, is_kept)]


def read_labels(
    url: str, name: str | None, cells: pa.ChunkedArray
) -> tuple[Labels, list[str] | None]:
    """Return the class numbers. For text, return each cell's index and the distinct names."""
    cells = cells.cast(plain_type(cells.type))
    if is_text(cells.type):
        cells = cells.cast(pa.large_string())
        names = pc.unique(cells).drop_null()
        names = names.filter(pc.not_equal(names, ""))
        if len(names) > MAX_CLASSES:
            raise SourceError(
                f"{url} has {len(names):,} different labels in {name}, over the limit of "
                f"{MAX_CLASSES:,} classes. For captions, give {option('text_column')}."
            )
        places = pc.fill_null(pc.index_in(cells, names), UNLABELLED)
        return np.asarray(places, np.int64), names.to_pylist()
    if pa.types.is_floating(cells.type):  # As pandas writes integers once one is missing.
        values = np.asarray(cells.cast(pa.float64()))
        values = np.where(np.isnan(values), UNLABELLED, values)
        if len(odd := np.flatnonzero((values != np.floor(values)) | np.isinf(values))):
            raise SourceError(
                f"{url}, row {odd[0]}, has {values[odd[0]]} in {name}, which is not a whole "
                f"number and so not a class. Choose another {option('label_column')}, or "
                f"give {option('unlabelled', True)}."
            )
        return np.clip(values, -(2**62), 2**62).astype(np.int64), None
    if pa.types.is_uint64(cells.type):  # Capped, for the range check to name; a cast would wrap.
        cells = pc.min_element_wise(cells, pa.scalar(2**63 - 1, pa.uint64()), skip_nulls=False)
    return np.asarray(pc.fill_null(cells.cast(pa.int64()), UNLABELLED), np.int64), None


def read_label_lists(
    url: str, name: str | None, cells: pa.ChunkedArray
) -> tuple[Labels, list[str] | None, Labels]:
    """Read lists as `read_labels` does their items, and also return each label's row.

    A class counts once in a row, a negative number is padding, and a null list is unlabelled.
    """
    lists = cells.combine_chunks()
    labels, names = read_labels(url, name, pa.chunked_array([lists.flatten()]))
    rows = np.asarray(pc.list_parent_indices(lists.drop_null()), np.int64)
    rows = np.flatnonzero(lists.is_valid())[rows]
    lengths = pc.unique(pc.list_value_length(lists).drop_null()).to_pylist()
    if names is None and len(lengths) == 1 and lengths[0] > 2 and np.isin(labels, (0, 1)).all():
        raise SourceError(
            f"{url} has lists of {lengths[0]} zeros and ones in {name}, which look multi-hot. "
            "Write each image's class numbers or names instead, such as [2, 5]. Or give "
            f"{option('unlabelled', True)}, and carry the lists with {option('columns', [name])}."
        )
    nulls = np.flatnonzero(lists.is_null())
    pairs = [np.column_stack([rows, labels])[labels >= 0], np.c_[nulls, nulls * 0 + UNLABELLED]]
    rows, labels = np.unique(np.concatenate(pairs), axis=0).T
    return labels, names, rows


def labels_of(cell: Iterable[Any] | None, classes: Mapping[str, int]) -> list[int] | None:
    return (
        cell if cell is None else sorted({label_of(item, classes) for item in cell} - {UNLABELLED})
    )


def each_label(files: pa.Table, *others: str) -> pa.Table:
    """Return `label` and other columns, with a row for each label of a list."""
    lists, table = files["labels"], files.select(["label", *others])
    if lists.null_count == len(lists):
        return table
    listed = table.take(pc.list_parent_indices(lists)).set_column(
        0, "label", pc.list_flatten(lists)
    )
    return pa.concat_tables([listed, table.filter(lists.is_null())])


def source_labels(files: pa.Table, is_multi_label: bool) -> Labels:
    """Return the class that each image has in the source, by which files are numbered."""
    labels = files["label"]
    if not is_multi_label and files["source_labels"].null_count < len(files):
        labels = pc.coalesce(pc.list_element(files["source_labels"], 0), labels)
    return np.asarray(labels.to_numpy(), np.int64)


def label_of(cell: Any, classes: Mapping[str, int]) -> int:
    """Read one cell, without `read_labels`, so that the gate compares two independent readings."""
    if isinstance(cell, str):
        return classes.get(cell, UNLABELLED)
    return UNLABELLED if cell is None or math.isnan(cell) else max(int(cell), UNLABELLED)
