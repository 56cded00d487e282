"""The order of a view: its weights are drawn, and its split's blocks are read one at a time.

An epoch has a slot for each sample. The slots are shuffled, and then each is filled: with the
sample of that number, or with a draw by weight. Either way, a block's slots are neighbours.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.loaders.datasets.views.selections import Selection, edges_of, run_of
from shardmill.loaders.datasets.views.weights import RowWeights, Weights
from shardmill.loaders.order.draws import points, slots_before
from shardmill.loaders.order.permutation import Indices, key_of, permute
from shardmill.loaders.order.shuffle import Blocks, Order
from shardmill.loaders.order.uneven import UnevenShuffle


class Epochs:
    """What all the orders of one view share.

    Args:
        blocks: The split's `cheap_runs`.

    Attributes:
        mean_run: The samples that an epoch takes from a block that it reads, or 0 without blocks.
    """

    def __init__(
        self, selection: Selection, weights: Weights | None, blocks: Blocks | None
    ) -> None:
        self._size, self._blocks, self.mean_run = selection.size, blocks, 0
        self._by_block = None  # For rows that are out of order: the indices, sorted by block.
        edges = selection.edges
        if edges is None and (stored := selection.whole.edges) is not None:
            of_rows = run_of(stored, selection.near(np.arange(self._size)))
            self._by_block = np.argsort(of_rows, kind="stable").astype(
                np.min_scalar_type(self._size)
            )
            edges = edges_of(np.bincount(of_rows))
            if isinstance(weights, RowWeights):
                weights = weights.reordered(self._by_block)
        self.weights = weights
        if edges is not None:
            self._edges: NDArray[Any] = edges if weights is None else weights.marks(edges)
            self.mean_run = self._size // int(np.count_nonzero(np.diff(self._slot_edges(0))))
        # Two, because a batch can span the end of an epoch.
        self._shuffles: PrefetchCache[int, UnevenShuffle] = PrefetchCache(2)

    def filled(self, slots: Indices, key: int) -> Indices:
        """Return the index of the sample in each slot."""
        if self.weights is not None:
            slots = self.weights.at(points(slots, self._size, key))
        return slots if self._by_block is None else self._by_block[slots].astype(np.int64)

    def shuffled(self, positions: Indices, key: int, global_batch: int) -> Indices:
        """Return the slot at each position."""
        if not self.mean_run:
            return permute(positions, self._size, key)
        [shuffle] = self._shuffles.get([key], self._shuffle)
        return shuffle.at(positions, global_batch)

    def _shuffle(self, key: int) -> UnevenShuffle:
        assert self._blocks
        longest, in_play = 2 * self._blocks.rows, self._blocks.in_play
        return UnevenShuffle(self._slot_edges(key), longest, in_play, key)

    def _slot_edges(self, key: int) -> Indices:
        return self._edges if self.weights is None else slots_before(self._edges, self._size, key)


@dataclass(frozen=True, kw_only=True)
class ViewOrder(Order):
    epochs: Epochs

    def indices(self, epoch: int, positions: Indices) -> Indices:
        key, epochs = key_of("order", self.seed, epoch), self.epochs
        if self.shuffle:
            return epochs.filled(epochs.shuffled(positions, key, self.global_batch), key)
        return positions if epochs.weights is None else epochs.filled(positions, key)
