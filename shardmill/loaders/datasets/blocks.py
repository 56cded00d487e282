"""A base for datasets of TFRecord records, which are read a block at a time."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import BLOCKS_IN_PLAY, Blocks

if TYPE_CHECKING:
    from shardmill.formats.tfrecord import RecordBlock

_REMOTE_STEPS_AHEAD = 16


class BlockDataset(Dataset):
    def __init__(self, block_rows: int, file_rows: Indices, *, is_local: bool) -> None:
        self.cheap_runs = Blocks(block_rows, file_rows)
        self._block_rows, self._file_rows, self._is_local = block_rows, file_rows, is_local
        self._size = int(file_rows.sum())
        self._first_rows = np.cumsum([0, *file_rows], dtype=np.int64)
        self._first_blocks = np.cumsum([0, *-(-file_rows // block_rows)], dtype=np.int64)
        self._block_numbers(np.empty(0, np.int64))  # Forked workers inherit the loaded kernel.
        self.steps_ahead = 0 if is_local else _REMOTE_STEPS_AHEAD
        # Twice the blocks in play, because a shuffle window also touches the blocks at its ends
        # while the next ones are fetched. Each file's short last block needs a place too.
        self._cache: PrefetchCache[int, RecordBlock] = PrefetchCache(
            2 * BLOCKS_IN_PLAY + min(len(file_rows), 4096)
        )

    def __len__(self) -> int:
        return self._size

    @abstractmethod
    def _fetch_block(self, file: int, block: int, rows: int) -> "RecordBlock": ...

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """Return each sample's file, and its record number within that file."""
        files = np.searchsorted(self._first_rows, indices, side="right") - 1
        return files, indices - self._first_rows[files]

    def _block_numbers(self, indices: Indices) -> tuple[list[int], Indices, Indices]:
        from shardmill.loaders.datasets.locating import locate  # Numba loads slowly.

        return locate(indices, self._first_rows, self._first_blocks, self._block_rows)

    def read_ahead(self, indices: Indices) -> None:
        if not self._is_local:
            self._cache.start(self._block_numbers(indices)[0], self._load)

    def _blocks_for(self, indices: Indices) -> tuple[list["RecordBlock"], Indices, Indices]:
        """Return the blocks that hold the samples, each sample's block, and its place in it."""
        distinct, which, within = self._block_numbers(indices)
        return self._cache.get(distinct, self._load), which, within

    def _load(self, number: int) -> "RecordBlock":
        file = int(np.searchsorted(self._first_blocks, number, side="right")) - 1
        block = number - int(self._first_blocks[file])
        rows = min(self._block_rows, int(self._file_rows[file]) - block * self._block_rows)
        return self._fetch_block(file, block, rows)
