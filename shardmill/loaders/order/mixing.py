"""The order of a mixture: which dataset fills each position, and with which of its samples."""

from dataclasses import dataclass

import numpy as np

from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import Ordering


@dataclass(frozen=True)
class MixedOrder:
    """The first dataset takes its share of the positions, evenly spread.

    The second takes its share of the positions that remain, and so on.
    """

    orders: list[Ordering]
    sizes: list[int]
    shares: list[int]

    def indices(self, epoch: int, positions: Indices) -> Indices:
        size = sum(self.sizes)
        indices, rows = np.empty_like(positions), np.arange(len(positions))
        places = positions + epoch * size  # Counted across epochs, so rounding loses no share.
        for number, order in enumerate(self.orders):
            share, total = self.shares[number], sum(self.shares[number:])
            before = _taken(places, share, total)
            mine = _taken(places + 1, share, total) > before
            rounds, within = np.divmod(before[mine], self.sizes[number])
            for lap in np.unique(rounds).tolist():
                inner = order.indices(lap, within[rounds == lap])
                indices[rows[mine][rounds == lap]] = inner + sum(self.sizes[:number])
            rows, places = rows[~mine], (places - before)[~mine]
        return indices


def _taken(places: Indices, share: int, total: int) -> Indices:
    """Compute places * share // total without overflowing 64 bits."""
    return places // total * share + places % total * share // total
