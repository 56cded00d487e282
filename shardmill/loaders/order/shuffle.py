"""From a position in an epoch to a sample's index: a pure function of seed and epoch."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shardmill.loaders.order.permutation import Indices, key_of, permute

# Users rely on the order for a seed. Any change to it, anywhere in this package, needs a new
# version, and states saved under the old version must keep their order.
ORDER_VERSION = 1

BLOCKS_IN_PLAY = 256  # The blocks that one global batch mixes. Memory must hold them all.


class Ordering(Protocol):
    def indices(self, epoch: int, positions: Indices) -> Indices:
        """Return the index of the sample at each position of the epoch."""


class Blocks(NamedTuple):
    """The runs of neighbouring samples that a dataset reads together, for `Dataset.cheap_runs`.

    Attributes:
        rows: The samples in a run. Runs are counted from the start of each file.
        file_rows: An int64 array with the number of samples in each file.
        in_play: How many runs the shuffle draws from at a time. At least 64.

    Example:
        cheap_runs = Blocks(4096, np.array([1_000_000, 250_000]))
    """

    rows: int
    file_rows: Indices
    in_play: int = BLOCKS_IN_PLAY


@dataclass(frozen=True)
class Order:
    """A uniform shuffle, or a block shuffle if `blocks` is given and the dataset is large."""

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

        rows, file_rows, in_play = self.blocks
        return shuffle_in_lanes(positions, file_rows, rows, in_play, self.global_batch, key)
