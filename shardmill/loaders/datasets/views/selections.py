"""Which rows of a published split a view has, as a chain of compact indexes."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import DatasetError
from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import BLOCKS_IN_PLAY, Blocks
from shardmill.store.records import digest

Mask = NDArray[np.bool_]

AT_ONCE = 2**18  # Rows in one step of a pass over a split, which bounds its temporary arrays.


def edges_of(counts: NDArray[Any]) -> Indices:
    """Return where each run of these lengths starts, and then the end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def run_of(edges: NDArray[Any], values: NDArray[Any]) -> Indices:
    """Return the run that holds each value. It is never an empty run."""
    return np.searchsorted(edges, values, side="right") - 1


def hashed(array: NDArray[Any]) -> str:
    little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return hashlib.sha256(little.data).hexdigest()


class Selection:
    """Every row of a split. Each subclass selects from a `parent`.

    Attributes:
        key: Identifies the rows and their order, within one split.
        file_key: Identifies which rows of a file are selected, in any version that has the file.
        edges: For a split that is read in blocks: where the rows from each of its blocks start
            here, and then the end. None if it has no blocks, or if the rows are out of order.
    """

    parent: "Selection | None" = None
    key = file_key = ""

    def __init__(self, size: int, blocks: Blocks | None) -> None:
        self.size = size
        self.edges = None if blocks is None else _block_edges(blocks)

    @property
    def whole(self) -> "Selection":
        return self.parent.whole if self.parent else self

    def rows(self, indices: Indices) -> Indices:
        """Return the split's row at each index."""
        return self.parent.rows(self._in_parent(indices)) if self.parent else indices

    def near(self, indices: Indices) -> Indices:
        """Return a row in the same block as each index, without reading anything."""
        return self.parent.near(self._near_in_parent(indices)) if self.parent else indices

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        """Select from an array that has a value for each of the split's rows."""
        if self.parent is None:
            return values
        taken = np.empty(self.size, values.dtype)
        for start in range(0, self.size, AT_ONCE):
            indices = np.arange(start, min(start + AT_ONCE, self.size))
            taken[start : start + AT_ONCE] = values[self.rows(indices)]
        return taken

    def _in_parent(self, indices: Indices) -> Indices:
        raise NotImplementedError

    def _near_in_parent(self, indices: Indices) -> Indices:
        return self._in_parent(indices)


def _block_edges(blocks: Blocks) -> Indices:
    counts = -(-blocks.file_rows // blocks.rows)
    lengths = np.full(counts.sum(), blocks.rows)
    lengths[np.cumsum(counts)[counts > 0] - 1] -= (-blocks.file_rows % blocks.rows)[counts > 0]
    return edges_of(lengths)


class Ranges(Selection):
    """Runs of whole files, in order."""

    def __init__(self, parent: Selection, starts: Indices, counts: Indices) -> None:
        self.parent, self._starts, self._firsts = parent, starts, edges_of(counts)
        self.size, self.file_key = int(self._firsts[-1]), parent.file_key
        self.key = digest(parent.key, starts.tolist(), counts.tolist())
        self.edges = None
        if parent.edges is not None:
            runs = np.maximum(run_of(starts, parent.edges), 0)
            self.edges = self._firsts[runs] + np.clip(parent.edges - starts[runs], 0, counts[runs])

    def _in_parent(self, indices: Indices) -> Indices:
        runs = run_of(self._firsts, indices)
        return self._starts[runs] + indices - self._firsts[runs]


class Masked(Selection):
    """The rows where a mask is true. It takes two bits for each of the parent's rows."""

    def __init__(self, parent: Selection, mask: Mask, split_key: str) -> None:
        bits = np.packbits(mask, bitorder="little")
        self._words = np.pad(bits, (0, 8 - len(bits) % 8)).view("<u8")
        self._before = edges_of(np.bitwise_count(self._words))  # The true rows before each word.
        self.parent, self.size = parent, int(self._before[-1])
        self.key = digest(parent.key, "mask", hashed(bits))
        self.file_key, self.edges = digest(split_key, self.key), None
        if parent.edges is not None:
            words, within = np.divmod(parent.edges, 64)
            self.edges = self._before[words] + _ones_below(self._words[words], within)

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        assert self.parent
        mask = np.unpackbits(self._words.view(np.uint8), count=self.parent.size, bitorder="little")
        return np.asarray(self.parent.take(values)[mask.view(bool)])

    def _in_parent(self, indices: Indices) -> Indices:
        at = run_of(self._before, indices)
        words, skipped, bit = self._words[at], indices - self._before[at], np.zeros_like(at)
        for step in (32, 16, 8, 4, 2, 1):
            bit += step * (_ones_below(words, bit + step) <= skipped)
        return at * 64 + bit


def _ones_below(words: NDArray[np.uint64], bits: Indices) -> NDArray[np.uint8]:
    return np.asarray(np.bitwise_count(words & (np.uint64(1) << bits.astype(np.uint64)) - 1))


class Listed(Selection):
    """The rows at a list of indices, which may repeat and be in any order."""

    def __init__(self, parent: Selection, indices: Indices, split_key: str) -> None:
        self.parent, self.size = parent, len(indices)
        self._indices = indices.astype(np.min_scalar_type(parent.size))
        self.key = digest(parent.key, "list", hashed(self._indices))
        self.file_key, self.edges = digest(split_key, self.key), None
        if parent.edges is not None and np.all(indices[:-1] <= indices[1:]):
            self.edges = np.searchsorted(indices, parent.edges)

    def _in_parent(self, indices: Indices) -> Indices:
        return self._indices[indices].astype(np.int64)


class ByBlock(Selection):
    """Rows that a rule picks from each block when the block is read. Only counts are stored.

    Args:
        rule: Identifies `pick`.
        pick: Given a block's number and count, returns places among the parent's rows in it.
    """

    edges: Indices

    def __init__(
        self,
        parent: Selection,
        counts: Indices,
        rule: str,
        pick: Callable[[int, int], Indices],
    ) -> None:
        assert parent.edges is not None
        self.parent, self._parents_edges, self._pick = parent, parent.edges, pick
        self.edges = edges_of(counts)
        self.size, self._rule = int(self.edges[-1]), rule
        self.file_key = digest(parent.file_key, rule)
        self._picked: PrefetchCache[int, NDArray[Any]] = PrefetchCache(4 * BLOCKS_IN_PLAY)

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        assert self.parent
        return digest(self.parent.key, self._rule, hashed(self.edges))

    def _in_parent(self, indices: Indices) -> Indices:
        if not len(indices):
            return indices
        blocks = run_of(self.edges, indices)
        distinct, which = np.unique(blocks, return_inverse=True)
        picked = self._picked.get(distinct.tolist(), self._load)
        firsts = edges_of(self.edges[distinct + 1] - self.edges[distinct])
        places = np.concatenate(picked)[firsts[which] + indices - self.edges[blocks]]
        return np.asarray(self._parents_edges[blocks] + places)

    def _near_in_parent(self, indices: Indices) -> Indices:
        return self._parents_edges[run_of(self.edges, indices)]

    def _load(self, block: int) -> NDArray[Any]:
        count = int(self.edges[block + 1] - self.edges[block])
        places = self._pick(block, count)
        if len(places) != count:
            raise DatasetError(
                f"A view counted {count:,} rows in block {block:,}, and now finds {len(places):,}. "
                "Filter by an expression that gives the same answer every time."
            )
        return places.astype(np.min_scalar_type(places.max()))
