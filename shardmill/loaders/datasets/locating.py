"""Finding the blocks that hold a batch's records. It is compiled, since batches are large."""

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import kernel
from shardmill.loaders.order.lanes import last_at_most
from shardmill.loaders.order.permutation import Indices

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def locate(
    indices: Indices, first_rows: Indices, first_blocks: Indices, block_rows: int
) -> tuple[list[int], Indices, Indices]:
    """Return the distinct blocks, which of those each index is in, and its place in that block.

    `first_rows` and `first_blocks` are each file's, and last those of a file after them all.
    """
    most = min(len(indices), int(first_blocks[-1]))
    (which, within), distinct = np.empty((2, len(indices)), np.int64), np.empty(most, np.int64)
    slots = np.zeros(4 << most.bit_length(), np.int32)
    files, given = (first_rows, first_blocks), np.require(indices, np.int64, ["C", "W"])
    if (count := _locate(given, *files, block_rows, slots, distinct, which, within)) < 0:
        raise IndexError("A record is outside the dataset.")
    return distinct[:count].tolist(), which, within


@kernel
def _locate(
    indices: Indices,
    first_rows: Indices,
    first_blocks: Indices,
    block_rows: int,
    slots: NDArray[np.int32],
    distinct: Indices,
    which: Indices,
    within: Indices,
) -> int:
    """`slots` is a hash table of positions in `distinct`, plus 1."""
    count = 0
    for at in range(len(indices)):
        if not 0 <= indices[at] < first_rows[-1]:
            return -1
        file = last_at_most(first_rows, indices[at])
        block, within[at] = divmod(indices[at] - first_rows[file], block_rows)
        number = first_blocks[file] + block
        slot = number * _GOLDEN >> 32 & len(slots) - 1
        while slots[slot] and distinct[slots[slot] - 1] != number:
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            distinct[count] = number
            slots[slot] = count = count + 1
        which[at] = slots[slot] - 1
    return count
