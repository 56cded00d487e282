"""From a position in an epoch to a sample's index: a pure function of seed and epoch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.loaders.order.permutation import Indices, key_of, permute, scramble

# Users rely on the order for a seed. Any change to it, here or in permutation.py, needs a new
# version, and states of the old one must keep their order.
ORDER_VERSION = 1

LANES = 64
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
        places = self._through_lanes(positions, self.blocks.rows, key)
        return _to_rows(self._through_blocks(places, self.blocks.rows, key), self.blocks)

    def _through_lanes(self, positions: Indices, block_rows: int, key: int) -> Indices:
        """Positions to places in the sequence of shuffled blocks.

            global batch   | lane 0 | lane 1 | ... |       a rank takes neighbouring lanes
            the sequence   | lane 0: window, window, ... | lane 1: ... | ... | last short batch |

        Each lane reads its own stretch of the sequence, shuffled one window at a time.
        """
        batch = self.global_batch
        steps, lanes = self.size // batch, min(LANES, batch)
        step, slot = np.divmod(positions, batch)
        lane = (slot * lanes + lanes - 1) // batch
        first_slot = lane * batch // lanes
        width = (lane + 1) * batch // lanes - first_slot
        along = step * width + slot - first_slot

        # Windows are staggered, so that the lanes do not all want new blocks at the same step.
        window_rows = BLOCKS_IN_PLAY // lanes * block_rows
        stagger = lane * (window_rows // lanes)
        window = (along + stagger) // window_rows
        begin = np.maximum(window * window_rows - stagger, 0)
        end = np.minimum((window + 1) * window_rows - stagger, steps * width)

        tail = step == steps
        if tail.any():
            rest = self.size - steps * batch
            for values, value in ((first_slot, batch), (begin, 0), (end, rest), (lane, lanes)):
                values[tail] = value
            along[tail], window[tail] = slot[tail], 0
        keys = scramble((window * (LANES + 1) + lane).view(np.uint64)) ^ np.uint64(key)
        return np.asarray(steps * first_slot + begin + permute(along - begin, end - begin, keys))

    def _through_blocks(self, places: Indices, block_rows: int, key: int) -> Indices:
        """Whole blocks are permuted, and the one short block goes in at a keyed place."""
        whole, short = divmod(self.size, block_rows)
        short_at = key_of("short block", key) % (whole + 1) * block_rows
        in_short = (places >= short_at) & (places < short_at + short)
        block, within = np.divmod(
            np.where(places >= short_at + short, places - short, places), block_rows
        )
        distinct, which = np.unique(np.minimum(block, whole - 1), return_inverse=True)
        shuffled = permute(distinct, whole, key)[which]
        return np.asarray(np.where(in_short, whole, shuffled) * block_rows + within)


def _to_rows(places: Indices, blocks: Blocks) -> Indices:
    """Places count every file's whole blocks first and their ends last, so blocks stay aligned."""
    file_starts = np.cumsum(blocks.file_rows) - blocks.file_rows
    ends = blocks.file_rows % blocks.rows
    lengths = np.concatenate([blocks.file_rows - ends, ends])
    first_rows = np.concatenate([file_starts, file_starts + blocks.file_rows - ends])
    stops = np.cumsum(lengths)
    piece = np.searchsorted(stops, places, side="right")
    return np.asarray(places + (first_rows - stops + lengths)[piece])
