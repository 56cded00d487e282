"""The shuffle of blocks that hold different numbers of samples, as a view's blocks do.

The blocks are permuted into one sequence, which the lanes of lanes.py then read. A block's place in
that sequence depends on the lengths before it, so each epoch has a table with a row for each block.
"""

import numpy as np

from shardmill.loaders.order.permutation import Indices, key_of, permute


class UnevenShuffle:
    """One epoch's permutation of the numbers below `edges[-1]`.

    Args:
        edges: Where each block starts, and then the end. A block may be empty.
        longest: A longer block is dealt out to several runs, which are read at different times.
            Otherwise a block that is drawn from very often would fill whole batches.
        in_play: How many blocks the shuffle draws from at a time.
    """

    def __init__(self, edges: Indices, longest: int, in_play: int, key: int) -> None:
        self._size, self._in_play, self._key = int(edges[-1]), in_play, key
        lengths = np.diff(edges)
        self._is_uniform = np.count_nonzero(lengths) <= in_play
        if self._is_uniform:
            return
        runs = -(-lengths // longest)
        stops = np.cumsum(runs)
        numbers = permute(np.arange(stops[-1]), int(stops[-1]), key_of("runs", key))
        blocks = np.repeat(np.arange(len(runs)), runs)[numbers]
        strides = runs[blocks]
        offsets = numbers - stops[blocks] + strides
        # Run r has the numbers firsts[r], firsts[r] + strides[r], ... from place starts[r] on.
        counts = -((offsets - lengths[blocks]) // strides)
        self._starts, self._firsts = np.cumsum(counts) - counts, edges[blocks] + offsets
        self._strides = strides.astype(np.min_scalar_type(strides.max()))

    def at(self, positions: Indices, global_batch: int) -> Indices:
        if self._is_uniform:
            return permute(positions, self._size, self._key)
        from shardmill.loaders.order.lanes import places_in_lanes  # Numba loads slowly.

        mean = max(1, self._size // len(self._starts))
        places = places_in_lanes(
            positions, self._size, mean, self._in_play, global_batch, self._key
        )
        runs = np.searchsorted(self._starts, places, side="right") - 1
        return np.asarray(self._firsts[runs] + (places - self._starts[runs]) * self._strides[runs])
