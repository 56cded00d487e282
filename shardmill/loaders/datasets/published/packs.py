"""Images in tar shards: how they are cut into blocks, and how remote blocks are fetched."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from shardmill._errors import StorageError
from shardmill._threads import usable_memory
from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.loaders.cache.ring import BlockRing
from shardmill.loaders.datasets.published.image_index import ImageIndex
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import BLOCKS_IN_PLAY, Blocks
from shardmill.loaders.ranks import ranks_on_this_host
from shardmill.storage.base import Storage
from shardmill.storage.retries import with_retries

# These three shape the shuffled order, so they cannot change.
_BLOCK_IMAGES = 24  # Fewer if the images are so large that 256 blocks would not fit in play.
_BYTES_IN_PLAY = 2**30
_MOST_BLOCKS_IN_PLAY = 2**14

# A host's ranks share the blocks in play. One at a shuffle window's edge stays for two windows.
_HOST_BYTES = 2 * _BYTES_IN_PLAY
_RANK_BYTES = 2**30  # Each rank also needs room for the batches that it reads ahead.
_MOST_ANNOUNCED = 2**16  # Loops that were abandoned leave images that are never read.
_MOST_BLOCKS_AHEAD = 2**12


def cut_into_blocks(index: ImageIndex) -> tuple[Blocks, Indices]:
    """Return the blocks to shuffle, and the first image of each range that is fetched whole.

    Blocks are counted from the split's start, so a block that spans two tars is two ranges.
    """
    tars = index.tar_bounds()
    images, pairs = int(tars[-1]), zip(tars[:-1].tolist(), tars[1:].tolist(), strict=True)
    size = sum(index.span(stop - 1)[1] - index.span(first)[0] for first, stop in pairs)
    blocks = blocks_for(images, size)
    return blocks, np.union1d(np.arange(0, images, blocks.rows), tars)


def blocks_for(images: int, size: int) -> Blocks:
    """Return the blocks of a split with so many images, and so many bytes."""
    images_in_play = _BYTES_IN_PLAY * images // size
    rows = min(max(images_in_play // BLOCKS_IN_PLAY, 1), _BLOCK_IMAGES)
    in_play = min(max(images_in_play // rows, BLOCKS_IN_PLAY), _MOST_BLOCKS_IN_PLAY)
    return Blocks(rows, np.array([images]), in_play)


class RemotePacks:
    """Fetches whole ranges for the images that are announced, if that is worth it.

    The bytes are not checked here. An image that `take` does not give must be read alone.
    """

    def __init__(self, storage: Storage, index: ImageIndex, bounds: Indices) -> None:
        self._storage, self._index, self._bounds = storage, index, bounds
        ranks = ranks_on_this_host()
        limit = min(_HOST_BYTES + ranks * _RANK_BYTES, usable_memory() // 2) // ranks
        self._ring = BlockRing(len(bounds) - 1, limit)
        self._fetches: PrefetchCache[int, None] = PrefetchCache(_MOST_BLOCKS_AHEAD)
        self._by_process: dict[int, dict[int, bool]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    def expect_block_order(self) -> None:
        self._ring.expect_blocks()

    def announce(self, images: Iterable[int]) -> list[int]:
        """Start fetching the images' ranges. Return the images that are better fetched alone."""
        announced, by_block, alone = self._announced, defaultdict(list), []
        if len(announced) > _MOST_ANNOUNCED:
            announced.clear()
        for image in images:
            if image not in announced:
                by_block[self._block_of(image)].append(image)
        for block, wanted in by_block.items():
            start, stop = self._span(block)
            share = (stop - start) * len(wanted) // len(self._images_in(block))
            is_whole = self._ring.is_worth_fetching(block, stop - start, share)
            announced.update(dict.fromkeys(wanted, is_whole))
            if not is_whole:
                alone += wanted
            elif block not in self._ring:
                self._fetches.start([block], self._fetch)
        return alone

    def take(self, image: int) -> bytes | None:
        block = self._block_of(image)
        if self._announced.get(image) and block not in self._ring:
            self._fetches.get([block], self._fetch)
        self.forget(image)  # Not sooner: a block with no announced image is not fetched.
        first = self._span(block)[0]
        start, stop = self._index.span(image)
        return self._ring.take(block, start - first, stop - first)

    def forget(self, image: int) -> None:
        self._announced.pop(image, None)

    @property
    def _announced(self) -> dict[int, bool]:
        """Maps each image that this process is about to read to whether its range is fetched."""
        return self._by_process.setdefault(os.getpid(), {})

    def _block_of(self, image: int) -> int:
        return int(self._bounds.searchsorted(image, side="right")) - 1

    def _images_in(self, block: int) -> range:
        return range(*self._bounds[block : block + 2].tolist())

    def _span(self, block: int) -> tuple[int, int]:
        images = self._images_in(block)
        return self._index.span(images[0])[0], self._index.span(images[-1])[1]

    def _fetch(self, block: int) -> None:
        read = partial(self._read_if_needed, block)
        # The images are then read alone, so only those that are affected fail.
        with suppress(StorageError, OSError):
            self._ring.fill(block, len(self._images_in(block)), read)
        self._fetches.forget(block)

    def _read_if_needed(self, block: int) -> bytes | None:
        """Return the block's bytes, or None if this process waits for none of its images.

        While a fetch is queued, its images may be read from a copy that another worker fetched.
        """
        images = self._images_in(block)
        if not any(map(self._announced.get, images)):
            return None
        path, _ = self._index.file(images[0])
        return with_retries(partial(self._storage.read_range, path, *self._span(block)))
