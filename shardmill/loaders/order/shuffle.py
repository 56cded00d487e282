"""From a position in an epoch to a sample's index: a pure function of seed and epoch."""

from dataclasses import dataclass
from typing import NamedTuple

from shardmill.loaders.order.permutation import Indices, key_of, permute

# Users rely on the order for a seed. Any change to it, anywhere in this package, needs a new
# version, and states of the old one must keep their order.
ORDER_VERSION = 1

BLOCKS_IN_PLAY = 256  # Over all lanes: what one global batch mixes, and what memory must hold.


class Blocks(NamedTuple):
    """A source that is read in runs of `rows` samples, counted from the start of each file."""

    rows: int
    file_rows: Indices


@dataclass(frozen=True)
class Order:
    size: int
    shuffle: bool
    seed: int
    global_batch: int
    blocks: Blocks | None = None

    def indices(self, epoch: int, positions: Indices) -> Indices:
        if not self.shuffle:
            return positions
        key = key_of("order", self.seed, epoch)
        if self.blocks is None or self.size <= BLOCKS_IN_PLAY * self.blocks.rows:
            return permute(positions, self.size, key)
        from shardmill.loaders.order.lanes import shuffle_in_lanes  # Numba loads slowly.

        rows, file_rows = self.blocks
        return shuffle_in_lanes(positions, file_rows, rows, BLOCKS_IN_PLAY, self.global_batch, key)
