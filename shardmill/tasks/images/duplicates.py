"""The pictures that a version holds more than once: the same bytes, or alike by their hash.

Only direct matches count. A chain of small differences, as between video frames, joins nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._spelling import option
from shardmill._words import count
from shardmill.store import filenames
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.model.checks import Check, Row, Table, between

Ints = NDArray[np.int64]

DUPLICATE, LEAK, LABEL_CONFLICT = "duplicate", "leak", "label_conflict"
WARNINGS = {
    "no_duplicate_images": "No picture is in one split twice",
    "no_leaked_images": "No picture is in two splits",
    "no_label_conflicts": "No picture has two labels",
}

# Each row learns the least of these over its copies. A negated one gives the greatest.
_FIRST_IN_SPLIT, _FIRST, _LAST, _LOWEST_LABEL, _HIGHEST_LABEL = range(5)
_NONE = np.iinfo(np.int64).max


class Copies:
    """The copies in a table with the manifest's order and its split, label, sha256 and likeness.

    Each method returns some rows, the row of a copy of each, and whether their bytes are equal.
    """

    def __init__(self, files: pa.Table) -> None:
        self._rows = rows = np.arange(len(files))
        self._splits, self._labels = _codes(files["split"]), files["label"].to_numpy()
        by_label, is_labelled = self._labels * len(rows) + rows, self._labels != UNLABELLED
        labels = (np.where(is_labelled, key, _NONE) for key in (by_label, -by_label))
        values = np.column_stack([rows, rows, -rows, *labels])
        self._exact = _least_among_equal(_codes(files["sha256"]), self._splits, values)
        self._near = _least_among_alike(files["likeness"], self._splits, values)

    def repeats(self) -> tuple[Ints, Ints, Any]:
        """Find the rows with an earlier copy in their split."""
        return self._choose([(least[:, _FIRST_IN_SPLIT], True) for least in self._both], self._rows)

    def leaks(self) -> tuple[Ints, Ints, Any]:
        """Find the rows with a copy in an earlier split."""
        return self._choose([(least[:, _FIRST], True) for least in self._both], self._splits)

    def leaked_from(self) -> tuple[Ints, Ints, Any]:
        """Find the rows with a copy in a later split."""
        return self._choose([(-least[:, _LAST], True) for least in self._both], self._splits)

    def label_conflicts(self) -> tuple[Ints, Ints, Any]:
        options, is_labelled = [], self._labels != UNLABELLED
        for least in self._both:
            lowest, highest = (np.abs(least[:, at]) for at in (_LOWEST_LABEL, _HIGHEST_LABEL))
            lowest, highest = (key % max(len(least), 1) for key in (lowest, highest))
            other = np.where(self._labels[lowest] != self._labels, lowest, highest)
            options.append((other, is_labelled))
        return self._choose(options, self._labels)

    @property
    def _both(self) -> tuple[Ints, Ints]:
        return self._exact, self._near

    def _choose(self, options: list[tuple[Ints, Any]], differ_in: Ints) -> tuple[Ints, Ints, Any]:
        exact, near = ((differ_in[other] != differ_in) & applies for other, applies in options)
        rows = np.flatnonzero(exact | near)
        return rows, np.where(exact, options[0][0], options[1][0])[rows], exact[rows]


def _codes(column: pa.ChunkedArray) -> Ints:
    """Equal values get equal numbers, in order of first appearance."""
    return np.asarray(column.combine_chunks().dictionary_encode().indices.to_numpy(), np.int64)


def _least_by(codes: Ints, values: Ints) -> Ints:
    least = np.full((values.shape[1], codes.max(initial=-1) + 1), _NONE)
    for column, found in enumerate(least):
        np.minimum.at(found, codes, values[:, column])
    return np.ascontiguousarray(least.T)


def _within_splits(codes: Ints, splits: Ints) -> tuple[Ints, Ints]:
    """The first row of each combination, and each row's combination."""
    keys = codes * (splits.max(initial=0) + 1) + splits
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, places


def _least_among_equal(codes: Ints, splits: Ints, values: Ints) -> Ints:
    least = _least_by(codes, values)[codes]
    firsts, places = _within_splits(codes, splits)
    least[:, _FIRST_IN_SPLIT] = firsts[places]
    return least


def _least_among_alike(hashes: pa.ChunkedArray, splits: Ints, values: Ints) -> Ints:
    least, rows = values.copy(), np.flatnonzero(pc.is_valid(hashes).to_numpy())
    if not len(rows):
        return least
    from shardmill.tasks.images.neighbours import least_among_alike  # Numba loads slowly.

    # Equal hashes count as one, or a thousand copies of a picture would hide its neighbours.
    hashes = hashes.drop_null()
    firsts, places = _within_splits(_codes(hashes), splits[rows])
    distinct = hashes.take(firsts).combine_chunks()
    matrix = np.frombuffer(distinct.buffers()[1], np.int8, len(firsts) * hashes.type.byte_width)
    matrix = matrix.reshape(len(firsts), -1).copy()
    found = least_among_alike(matrix, splits[rows][firsts], _least_by(places, values[rows]))
    least[rows] = found[places]
    return least


def find_duplicates(manifest: pa.Table) -> pa.Table:
    """Return the table of duplicates.parquet."""
    copies, tables = Copies(manifest), []
    for problem, (rows, others, exact) in (
        (LEAK, copies.leaks()),
        (LABEL_CONFLICT, copies.label_conflicts()),
        (DUPLICATE, copies.repeats()),
    ):
        columns = {"problem": pa.repeat(problem, len(rows)), "exact": exact}
        for prefix, chosen in (("", rows), ("other_", others)):
            columns[f"{prefix}file"] = chosen
            columns |= {prefix + n: manifest[n].take(chosen) for n in ("split", "name", "label")}
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def duplicate_checks(duplicates: pa.Table, splits: Sequence[str], drops: bool) -> list[Check]:
    dropping = "only out of a split named train" if drops else "out of train"
    listed = f"{filenames.DUPLICATES} lists them."

    def check(name: str, problem: str, what: str, remedy: str) -> Check:
        found = duplicates.filter(pc.field("problem") == problem)
        by_split = {split: found.filter(pc.field("split") == split) for split in splits}

        def explain(row: Row) -> str:
            own = by_split[row["split"]]
            first, exact = own.slice(0, 1).to_pylist()[0], pc.sum(own["exact"]).as_py()
            others = " or ".join(pc.unique(own["other_split"]).to_pylist())
            return (
                f"{row['split']} has {count(len(own), 'image')} {what.format(others)} "
                f"({exact:,} byte for byte, {len(own) - exact:,} alike), "
                f"such as {first['name']} and {first['other_name']}."
            )

        rows = [{"split": split, "images": len(own)} for split, own in by_split.items()]
        table = Table.of(f"{problem}s", rows)
        return Check(name, table, between("images", 0, 0), explain, f"{remedy} {listed}", True)

    return [
        check(
            "no_leaked_images",
            LEAK,
            "also found in {}",
            f"Scores on them will be too good. {option('drop_leaked')} takes copies {dropping}.",
        ),
        check(
            "no_label_conflicts",
            LABEL_CONFLICT,
            "also found under another label",
            "Correct the labels if that is not meant.",
        ),
        check(
            "no_duplicate_images",
            DUPLICATE,
            "that it holds already",
            "Remove the copies from the source if that is not meant.",
        ),
    ]
