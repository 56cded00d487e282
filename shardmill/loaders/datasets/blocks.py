"""Sources whose samples are TFRecord records, read a block at a time."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from shardmill.loaders.datasets.base import Source
from shardmill.loaders.datasets.fetching import Shelf
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import BLOCKS_IN_PLAY, Blocks

if TYPE_CHECKING:
    from shardmill.formats.tfrecord import RecordBlock

_REMOTE_STEPS_AHEAD = 16


class BlockSource(Source):
    def __init__(self, block_rows: int, file_rows: Indices, *, is_local: bool) -> None:
        self._blocks = Blocks(block_rows, file_rows)
        self._block_rows, self._file_rows, self._is_local = block_rows, file_rows, is_local
        self._size = int(file_rows.sum())
        self._first_rows = np.cumsum(file_rows) - file_rows
        file_blocks = -(-file_rows // block_rows)
        self._first_blocks = np.cumsum(file_blocks) - file_blocks
        self._steps_ahead = 0 if is_local else _REMOTE_STEPS_AHEAD
        # A window also touches the two blocks at its ends, and the next is being fetched. The
        # short last block of each file is small, but takes a place too.
        self._shelf: Shelf[int, RecordBlock] = Shelf(2 * BLOCKS_IN_PLAY + min(len(file_rows), 4096))

    def __len__(self) -> int:
        return self._size

    @abstractmethod
    def _fetch_block(self, file: int, block: int, rows: int) -> "RecordBlock": ...

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """Each sample's file, and its record within the file."""
        files = np.searchsorted(self._first_rows, indices, side="right") - 1
        return files, indices - self._first_rows[files]

    def _block_numbers(self, indices: Indices) -> tuple[Indices, Indices]:
        files, records = self._locate(indices)
        blocks = records // self._block_rows
        return self._first_blocks[files] + blocks, records - blocks * self._block_rows

    def _run_ahead(self, indices: Indices) -> None:
        if not self._is_local:
            self._shelf.start(_distinct(self._block_numbers(indices)[0])[0], self._load)

    def _gather(self, indices: Indices) -> tuple[list["RecordBlock"], Indices, Indices]:
        """The blocks that hold the samples; for each sample, which of them, and where in it."""
        numbers, within = self._block_numbers(indices)
        distinct, which = _distinct(numbers)
        return self._shelf.get(distinct, self._load), which, within

    def _load(self, number: int) -> "RecordBlock":
        file = int(np.searchsorted(self._first_blocks, number, side="right")) - 1
        block = number - int(self._first_blocks[file])
        rows = min(self._block_rows, int(self._file_rows[file]) - block * self._block_rows)
        return self._fetch_block(file, block, rows)


def _distinct(numbers: Indices) -> tuple[list[int], Indices]:
    """`np.unique` with its inverse, several times faster where there are few values."""
    ordered = np.sort(numbers)
    distinct = ordered[np.flatnonzero(np.diff(ordered, prepend=-1))]
    places = np.empty(ordered.max(initial=0) + 1, np.int64)  # Only the pages touched are made.
    places[distinct] = np.arange(len(distinct))
    return distinct.tolist(), places[numbers]
