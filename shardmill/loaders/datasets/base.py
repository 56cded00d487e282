"""The `Dataset` interface: what the loader asks of the data that it reads."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from operator import index as as_index
from typing import Any, SupportsIndex

import numpy as np

from shardmill._errors import UsageError
from shardmill.loaders.datasets.decoding import Decoding
from shardmill.loaders.datasets.listed import Listed
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import Blocks, Order, Ordering

_INDICES_ARE_DRAWN = ContextVar("indices_are_drawn", default=False)


@contextmanager
def reading_drawn_indices(are_drawn: bool) -> Iterator[None]:
    """Tell weighted views whether their weights chose the indices that are about to be read."""
    token = _INDICES_ARE_DRAWN.set(are_drawn)
    try:
        yield
    finally:
        _INDICES_ARE_DRAWN.reset(token)


class _NoneIfGetitemIsOverridden:
    """Wraps `__getitems__`. If that is None, torch calls `__getitem__` for each sample instead."""

    def __init__(self, method: Callable[..., list[Any]]) -> None:
        self._method = method

    def __get__(self, dataset: "Dataset | None", owner: type) -> Any:
        if dataset is not None and getitems_would_bypass_getitem(dataset):
            return None
        return self._method.__get__(dataset, owner)


class Dataset(ABC):
    """Samples that are read by index, and what a loader must know to read them quickly.

    A subclass provides `__len__`, `read_samples` and `fingerprint`. Every other member is
    optional. To change or select the samples of another dataset, use `DatasetWrapper`.

    If a subclass overrides `__getitem__`, loaders read every sample through that method.

    Attributes:
        cheap_runs: Set this if samples are cheap to read only in runs of neighbours. A large
            dataset is then shuffled in whole runs.
        steps_ahead: The least default `prefetch` that hides the latency of reads.
        is_deterministic: False if reading draws from global random generators. Worker processes
            then seed those generators before each sample.
        published_version: The number of the published version that is read, if there is one.
            The ranks of a process group then check that they opened the same data.
        listed_fields: If the samples are dicts of typed columns, the fields to batch as lists.

    Example:
        class Squares(Dataset):
            fingerprint = "the squares below 100"

            def __len__(self):
                return 10

            def read_samples(self, indices):
                return iter(indices**2)
    """

    cheap_runs: Blocks | None = None
    steps_ahead = 0
    is_deterministic = True
    published_version: int | None = None
    _is_weighted = False  # It is a balanced or weighted view, or it holds one.
    listed_fields: Listed | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read_samples(self, indices: Indices) -> Iterator[Any]:
        """Yield the samples at `indices`, an int64 array of numbers below `len(self)`.

        Yield them one at a time, so that a batch's full-size images are never all in memory.
        """

    @property
    @abstractmethod
    def fingerprint(self) -> str | None:
        """Text that identifies the samples and their order, wherever they are stored.

        A loader refuses a state that was saved with another fingerprint. With None, it can
        compare only the lengths.
        """

    def read_batch(self, indices: Indices) -> Any:
        """Return the samples of `read_samples` already collated, or None if that is no faster."""
        return None

    def read_ahead(self, indices: Indices) -> None:  # noqa: B027
        """Start fetching samples that will be read soon, without waiting for them."""

    def sample_order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        """Return the mapping from positions in an epoch to indices."""
        return Order(len(self), shuffle, seed, global_batch, self.cheap_runs)

    def with_decoding(self, decoding: Decoding) -> "Dataset | None":
        """Return this dataset with its images resized and cached as `decoding` says.

        The dataset itself is not changed. Return None if it decodes no images.
        """
        return None

    def describe_sample(self, index: int) -> str | None:
        """Say where a sample comes from, for an error message."""
        return None

    def _drawn(self, indices: Indices, key: int) -> Indices:
        """Replace the indices from a framework's sampler with a draw by the views' weights."""
        return indices

    def __getitem__(self, index: SupportsIndex) -> Any:
        if self._is_weighted and not _INDICES_ARE_DRAWN.get():
            warnings.warn(self._weights_are_ignored(), stacklevel=2)
        return next(self.read_samples(np.array([self._checked_index(index)])))

    @_NoneIfGetitemIsOverridden
    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """Read many samples at once, as torch's DataLoader does."""
        if self._is_weighted and not _INDICES_ARE_DRAWN.get():
            raise UsageError(self._weights_are_ignored())
        checked = np.array([self._checked_index(index) for index in indices], np.int64)
        self.read_ahead(checked)
        return list(self.read_samples(checked)) if len(checked) else []

    def _weights_are_ignored(self) -> str:
        return (
            f"Indexing {self!r} ignores its weights, which apply when a loader draws an epoch. "
            "Give it straight to shardmill's Loader, or to one of shardmill's front ends."
        )

    def _checked_index(self, index: SupportsIndex) -> int:
        position, size = as_index(index), len(self)
        if not -size <= position < size:
            raise IndexError(f"{self!r} has {size:,} samples, so there is no {position}.")
        return position % size


def decoded_as(dataset: Dataset, decoding: Decoding) -> Dataset | None:
    """Call `with_decoding`. A user's own version of it is promised pixels, never `Pending`."""
    is_ours = type(dataset).with_decoding.__module__.startswith("shardmill.")
    return dataset.with_decoding(decoding if is_ours else replace(decoding, defers=False))


def getitems_would_bypass_getitem(dataset: Dataset) -> bool:
    """Whether a subclass overrides `__getitem__` and inherits a `__getitems__` that ignores it."""
    members = map(vars, type(dataset).__mro__)
    return "__getitems__" not in next(m for m in members if m.keys() & _READ_METHODS)


_READ_METHODS = {"__getitem__", "__getitems__"}
