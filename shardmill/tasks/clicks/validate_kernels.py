"""Compiled passes over every row: before it is written, and after it is decoded again."""

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import kernel

GOOD, BAD_LABEL, BAD_DENSE, BAD_ID = range(4)


@kernel
def find_faults(
    dense: NDArray[np.float32],
    ids: NDArray[np.int64],
    labels: NDArray[np.float32],
    vocab_sizes: NDArray[np.int64],
    verdicts: NDArray[np.uint8],
) -> int:
    """Give each row its first fault, and return how many rows have one."""
    bad = 0
    for row in range(len(labels)):
        finite = inside = True
        for column in range(dense.shape[1]):
            finite &= np.isfinite(dense[row, column])
        for column in range(ids.shape[1]):
            inside &= (ids[row, column] >= 0) & (ids[row, column] < vocab_sizes[column])
        if labels[row] != 0 and labels[row] != 1:
            verdicts[row] = BAD_LABEL
        else:
            verdicts[row] = BAD_DENSE if not finite else GOOD if inside else BAD_ID
        bad += verdicts[row] != GOOD
    return bad


@kernel
def differing_rows(
    dense: NDArray[np.float32],
    ids: NDArray[np.int64],
    labels: NDArray[np.float32],
    other_dense: NDArray[np.float32],
    other_ids: NDArray[np.int64],
    other_labels: NDArray[np.float32],
) -> int:
    different = 0
    for row in range(len(labels)):
        same = labels[row] == other_labels[row]
        for column in range(dense.shape[1]):
            same &= dense[row, column] == other_dense[row, column]
        for column in range(ids.shape[1]):
            same &= ids[row, column] == other_ids[row, column]
        different += not same
    return different


@kernel
def raise_maxima(ids: NDArray[np.int64], maxima: NDArray[np.int64]) -> None:
    for row in range(len(ids)):
        for column in range(ids.shape[1]):
            maxima[column] = max(maxima[column], ids[row, column])


@kernel
def count_rows_with(
    wanted: int, ids: NDArray[np.int64], edges: NDArray[np.int64], counts: NDArray[np.int64]
) -> None:
    """Table t has the ids from `edges[t]` up to the next edge."""
    for row in range(len(ids)):
        for table in range(len(counts)):
            has_it = False
            for column in range(edges[table], edges[table + 1]):
                has_it |= ids[row, column] == wanted
            counts[table] += has_it
