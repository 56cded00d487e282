"""Find the copies among images: the same bytes, or the nearest hash whose pixels agree.

Only direct matches count. A chain of small differences, as between video frames, joins nothing.
An image is compared with one candidate for each sort of copy, so the work grows with the images.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._threads import ordered_map, usable_cores
from shardmill.formats.same_picture import are_same_picture
from shardmill.storage.base import MissingFileError
from shardmill.storage.retries import with_retries
from shardmill.store.spill import release_pages
from shardmill.tasks.images.copy_sorts import CONFLICT, REPEAT
from shardmill.tasks.images.labels import UNLABELLED

Ints = NDArray[np.int64]

_NONE = np.iinfo(np.int64).max
_AT_ONCE = 2**17


class Pairs(NamedTuple):
    rows: Ints
    others: Ints  # The row of a copy of each.
    exact: NDArray[np.bool_]  # Whether their bytes are equal.

    def where(self, wanted: NDArray[np.bool_] | Ints) -> "Pairs":
        return Pairs(self.rows[wanted], self.others[wanted], self.exact[wanted])


class Candidates:
    """Searches a table that has the manifest's order and its split, label, sha256 and likeness."""

    def __init__(self, files: pa.Table, *, exact_only: bool = False) -> None:
        self._files, self._exact_only = files, exact_only
        self._rows = np.arange(len(files))
        self._splits, self._labels = _numbered(files["split"]), files["label"].to_numpy()

    def pairs(self, sort: int) -> Pairs:
        """Return the rows that may have a copy of this sort."""
        alike = self._alike[sort]  # First, since finding these takes the most memory.
        exact = self._is_copy(sort, self._equal[sort])
        others = np.where(exact, self._equal[sort], alike)
        return Pairs(self._rows, others, exact).where(self._is_copy(sort, others))

    def _is_copy(self, sort: int, others: Ints) -> NDArray[np.bool_]:
        if sort == CONFLICT:
            return np.asarray((self._labels[others] != self._labels) & (self._labels != UNLABELLED))
        differ_in = self._rows if sort == REPEAT else self._splits
        return np.asarray(differ_in[others] != differ_in)

    @cached_property
    def _equal(self) -> list[Ints]:
        """For each sort, a row with the same bytes."""
        codes, rows = _codes(self._files["sha256"]), self._rows
        firsts, places = _within_splits(codes, self._splits)
        lowest, highest = (found[codes] for found in self._label_extremes(codes, rows))
        first, last = _least(codes, rows)[codes], -_least(codes, -rows)[codes]
        return [firsts[places], first, last, self._other_label(rows, lowest, highest)]

    @cached_property
    def _alike(self) -> list[Ints]:
        """For each sort, the row with the nearest hash, or else the row itself."""
        hashes = self._files["likeness"]
        rows = np.flatnonzero(pc.is_valid(hashes).to_numpy())
        if self._exact_only or not len(rows):
            return [self._rows] * (CONFLICT + 1)

        # Equal hashes are one group, or a thousand copies of a picture would hide its neighbours.
        firsts, groups = _within_splits(_codes(hashes)[rows], self._splits[rows])
        firsts, (lowest, highest) = rows[firsts], self._label_extremes(groups, rows)
        found = self._nearest(firsts, lowest, highest)
        is_mixed = (self._labels[lowest] != self._labels[highest])[groups]
        for sort, nearest in enumerate(found):
            own, found[sort] = nearest[groups], self._rows.copy()
            if sort == CONFLICT:
                own = np.where(is_mixed, groups, own)
                found[sort][rows] = self._other_label(rows, lowest[own], highest[own])
            else:
                is_later = (firsts[groups] != rows) & (sort == REPEAT)
                found[sort][rows] = firsts[np.where(is_later, groups, own)]
        return found

    def _nearest(self, firsts: Ints, lowest: Ints, highest: Ints) -> list[Ints]:
        """For each sort, each group's nearest. A group is given by three of its rows."""
        from shardmill.tasks.images.neighbours import nearest_alike  # Numba loads slowly.

        traits = np.empty((len(firsts), 4), np.int32)
        traits[:, 0], traits[:, 1] = self._splits[firsts], firsts
        traits[:, 2], traits[:, 3] = self._labels[lowest], self._labels[highest]
        return nearest_alike(_as_matrix(self._files["likeness"], firsts), traits)

    def _label_extremes(self, groups: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """Return each group's row with the lowest label, and with the highest. None comes last."""
        labels, count = self._labels[rows], max(len(self._rows), 1)
        top = labels.max(initial=0) + 1
        orders = (np.where(labels == UNLABELLED, top, key) for key in (labels, top - 1 - labels))
        lowest, highest = (_least(groups, order * count + rows) % count for order in orders)
        return lowest, highest

    def _other_label(self, rows: Ints, lowest: Ints, highest: Ints) -> Ints:
        return np.where(self._labels[lowest] != self._labels[rows], lowest, highest)


def need_pixels(pairs: Pairs, files: pa.Table) -> NDArray[np.bool_]:
    """Mark the pairs that must be decoded. Equal files, or equal JPEG scans, are copies already."""
    same_scan = pc.equal(*(files["scan_hash"].take(rows) for rows in (pairs.rows, pairs.others)))
    return np.asarray(~(pairs.exact | same_scan.fill_null(False).to_numpy()))


def confirmed(
    found: Sequence[Pairs], files: pa.Table, read: Callable[[int], bytes], threads: int = 1
) -> list[Pairs]:
    """Keep the pairs whose bytes or pixels agree. `read` returns a row's image."""

    def keys(pairs: Pairs) -> list[tuple[int, int]]:
        return [*map(tuple, np.sort(np.column_stack([pairs.rows, pairs.others])).tolist())]

    def agree(rows: tuple[int, int]) -> bool:
        try:
            return are_same_picture(*with_retries(lambda: [*map(read, rows)]))
        except (MissingFileError, OSError, SyntaxError, ValueError):
            return False  # A lost or altered file has a check of its own.

    masks = [need_pixels(pairs, files) for pairs in found]
    compared = [keys(pairs.where(mask)) for pairs, mask in zip(found, masks, strict=True)]
    wanted = sorted({key for own in compared for key in own})
    verdicts = ordered_map(agree, wanted, max(threads, usable_cores()))
    is_same, kept = dict(zip(wanted, verdicts, strict=True)), []
    for pairs, mask, own in zip(found, masks, compared, strict=True):
        keep = ~mask
        keep[mask] = [is_same[key] for key in own]
        kept.append(pairs.where(keep))
    return kept


def _numbered(column: pa.ChunkedArray) -> Ints:
    """Number a few distinct values in order of first appearance."""
    return np.asarray(pc.index_in(column, pc.unique(column)), np.int64)


def _codes(column: pa.ChunkedArray) -> Ints:
    """Return the first row that has each row's value. Sorting takes less memory than hashing."""
    ranks = np.asarray(pc.rank(column, tiebreaker="dense")).view(np.int64)
    release_pages()
    return _least(ranks, np.arange(len(ranks)))[ranks]


def _as_matrix(hashes: pa.ChunkedArray, rows: Ints) -> NDArray[np.int8]:
    """Return these rows of a column of fixed-size bytes, without joining its chunks first."""
    matrix, order = np.empty((len(rows), hashes.type.byte_width), np.int8), np.argsort(rows)
    for start in range(0, len(rows), _AT_ONCE):
        places = order[start : start + _AT_ONCE]
        first, last = rows[places[[0, -1]]]
        own = hashes.slice(first, last - first + 1).take(rows[places] - first).combine_chunks()
        matrix[places] = np.frombuffer(own.buffers()[1], np.int8).reshape(len(places), -1)
        release_pages()
    return matrix


def _least(groups: Ints, values: Ints) -> Ints:
    least = np.full(groups.max(initial=-1) + 1, _NONE)
    np.minimum.at(least, groups, values)
    return least


def _within_splits(codes: Ints, splits: Ints) -> tuple[Ints, Ints]:
    """The first row of each combination, and each row's combination."""
    keys = codes * (splits.max(initial=0) + 1) + splits
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, places
