"""A view's weights, laid end to end on the line from 0 to 1 that order/draws.py draws from."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.datasets.views.selections import AT_ONCE, hashed, run_of
from shardmill.loaders.order.draws import Floats
from shardmill.loaders.order.permutation import Indices
from shardmill.store.records import digest

_GROUP = 16  # A running total is stored for every so many rows.


class Weights(Protocol):
    key: str

    def marks(self, indices: Indices) -> Floats:
        """Return where each index's stretch of the line starts. The length gives 1."""

    def at(self, points: Floats) -> Indices:
        """Return the index whose stretch holds each point."""


class RowWeights:
    """Row i weighs `values[i]`, or `palette[values[i]]`, so that a row of a class takes a byte."""

    def __init__(self, values: NDArray[Any], palette: Floats | None = None) -> None:
        self._values, self._palette = values, palette
        self.key = digest(hashed(values), None if palette is None else hashed(palette))
        totals = [np.zeros(1)]
        for start in range(0, len(values) // _GROUP + 1, AT_ONCE // _GROUP):
            stop = min(start + AT_ONCE // _GROUP, len(values) // _GROUP + 1)
            totals.append(self._running(np.arange(start, stop))[:, -1].copy())
        self._before = np.cumsum(np.concatenate(totals))
        self._total = self._before[-1]

    def reordered(self, indices: NDArray[Any]) -> "RowWeights":
        return RowWeights(self._values[indices], self._palette)

    def marks(self, indices: Indices) -> Floats:
        marks = np.empty(len(indices))
        for start in range(0, len(indices), AT_ONCE // _GROUP):
            part = slice(start, start + AT_ONCE // _GROUP)
            groups, within = np.divmod(indices[part], _GROUP)
            passed = self._running(groups)[np.arange(len(groups)), within - 1]
            marks[part] = (self._before[groups] + passed * (within > 0)) / self._total
        return marks

    def at(self, points: Floats) -> Indices:
        # Both limits keep a rounding error from drawing a row that weighs nothing.
        wanted = np.minimum(points * self._total, np.nextafter(self._total, 0))
        groups = run_of(self._before, wanted)
        running = self._running(groups)
        left = np.minimum(wanted - self._before[groups], np.nextafter(running[:, -1], 0))
        return np.asarray(groups * _GROUP + np.count_nonzero(running <= left[:, None], axis=1))

    def _running(self, groups: Indices) -> Floats:
        """Return the running totals within each group, as [groups, _GROUP]."""
        rows = groups[:, None] * _GROUP + np.arange(_GROUP)
        values = self._values.take(rows, mode="clip")
        weights = values if self._palette is None else self._palette[values]
        return np.cumsum(weights * (rows < len(self._values)), axis=1, dtype=np.float64)


class RunWeights:
    """The rows of each run weigh the same, so nothing is stored for a row."""

    def __init__(self, edges: Indices, totals: Floats) -> None:
        self._edges, self._marks = edges, np.concatenate([[0], np.cumsum(totals)])
        self._marks /= self._marks[-1]
        self.key = digest(hashed(edges), hashed(totals))

    def marks(self, indices: Indices) -> Floats:
        return np.asarray(np.interp(indices, self._edges, self._marks))

    def at(self, points: Floats) -> Indices:
        runs = run_of(self._marks, points)
        along = (points - self._marks[runs]) / (self._marks[runs + 1] - self._marks[runs])
        first, stop = self._edges[runs], self._edges[runs + 1]
        return np.asarray(np.minimum(first + (along * (stop - first)).astype(np.int64), stop - 1))
