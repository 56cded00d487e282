"""Datasets that wrap another dataset, and `as_dataset`, through which loaders read everything."""

import copy
import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from shardmill._errors import UsageError
from shardmill.loaders.datasets.base import Dataset, decoded_as
from shardmill.loaders.datasets.decoding import Decoding
from shardmill.loaders.datasets.foreign import ForeignDataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import Blocks, Order, Ordering
from shardmill.store.records import digest

_MOST_HASHED = 2**22  # Hashing billions of indices would take every rank minutes.


class DatasetWrapper(Dataset):
    """A base for datasets that change or select the samples of another dataset.

    A wrapper keeps the inner dataset's block shuffle, read-ahead, caches and resume identity.

    - To change samples, override `__getitem__` (or `read_samples`, for many at a time). The
      override sees full-size images, and `cache_decoded` keeps them at full size.
    - To select samples, override `__len__` and `inner_indices`. Block shuffling stays cheap as
      long as neighbouring indices stay near each other.

    Args:
        dataset: Any object with `__len__` and `__getitem__`. It is kept as `self.dataset`.

    Example:
        class EveryOther(DatasetWrapper):
            def __len__(self):
                return len(self.dataset) // 2

            def inner_indices(self, indices):
                return 2 * indices

        Loader(EveryOther(open_dataset("s3://bucket/photos@7")), 256, shuffle=True)
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        inner = self._inner
        self.steps_ahead, self.published_version = inner.steps_ahead, inner.published_version
        self.is_deterministic = inner.is_deterministic and not self._changes_samples
        self._is_weighted = inner._is_weighted
        self.listed_fields = inner.listed_fields

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dataset!r})"

    def inner_indices(self, indices: Indices) -> Indices:
        """Map an int64 array of this dataset's indices to the indices of `self.dataset`."""
        return indices

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        return self._inner.read_samples(self._mapped(indices))

    def read_batch(self, indices: Indices) -> Any:
        return None if self._changes_samples else self._inner.read_batch(self._mapped(indices))

    def read_ahead(self, indices: Indices) -> None:
        self._inner.read_ahead(self._mapped(indices))

    def describe_sample(self, index: int) -> str | None:
        return self._inner.describe_sample(self._inner_index(index))

    def origin(self, index: SupportsIndex) -> Any:
        """Return a sample's `origin` in the published dataset that is wrapped."""
        return origin_in(self.dataset, self._inner_index(index))

    @cached_property
    def cheap_runs(self) -> Blocks | None:  # type: ignore[override]
        runs = self._inner.cheap_runs
        return runs._replace(file_rows=np.array([len(self)])) if runs and self._selects else runs

    def sample_order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        inner = self._inner.sample_order(shuffle, seed, global_batch)
        if not self._selects:
            return inner
        if self._is_weighted or not isinstance(inner, Order):
            raise self._would_lose_weights()
        return super().sample_order(shuffle, seed, global_batch)

    def _drawn(self, indices: Indices, key: int) -> Indices:
        if self._is_weighted and self._selects:
            raise self._would_lose_weights()
        return self._inner._drawn(indices, key)

    def _would_lose_weights(self) -> UsageError:
        return UsageError(
            f"{type(self).__name__} selects samples from {self.dataset!r}, which would lose "
            "that dataset's own order and weights. Select from each dataset before mixing or "
            "weighting."
        )

    @cached_property
    def fingerprint(self) -> str | None:
        """The inner dataset's fingerprint, combined with the indices that this one selects.

        Of a very long selection, only evenly spaced indices count.
        """
        if not self._selects:
            return self._inner.fingerprint
        size = len(self)
        indices = self._mapped(np.arange(0, size, size // _MOST_HASHED + 1)).astype("<i8")
        return digest(self._inner.fingerprint, size, hashlib.sha256(indices.data).hexdigest())

    def with_decoding(self, decoding: Decoding) -> Dataset | None:
        inner = decoded_as(
            self._inner, decoding.at_full_size() if self._changes_samples else decoding
        )
        if inner is None or inner is self.dataset:
            return None if inner is None else self
        other = copy.copy(self)
        other.dataset = inner
        return other

    @property
    def _inner(self) -> Dataset:
        return as_dataset(self.dataset)

    @property
    def _changes_samples(self) -> bool:
        return type(self).read_samples is not DatasetWrapper.read_samples

    @property
    def _selects(self) -> bool:
        remaps = type(self).inner_indices is not DatasetWrapper.inner_indices
        return remaps or len(self) != len(self.dataset)

    def _inner_index(self, index: SupportsIndex) -> int:
        return int(self._mapped(np.array([self._checked_index(index)]))[0])

    def _mapped(self, indices: Indices) -> Indices:
        inner, size = np.asarray(self.inner_indices(indices)), len(self.dataset)
        if inner.shape != indices.shape or inner.dtype.kind not in "iu":
            problem = f"{inner.dtype} {list(inner.shape)} for {len(indices):,} indices"
        elif len(outside := inner[(inner < 0) | (inner >= size)]):
            problem = f"{outside[0]}, but the wrapped dataset has {size:,} samples"
        else:
            return inner.astype(np.int64, copy=False)
        raise UsageError(
            f"{type(self).__name__}.inner_indices gave {problem}. "
            "Make it return one index of the wrapped dataset for each index that it is given."
        )


class _ReadByGetitem(DatasetWrapper):
    """Reads a `Dataset` through its overridden `__getitem__`, which nothing may bypass."""

    @property
    def _inner(self) -> Dataset:
        inner: Dataset = self.dataset
        return inner

    def __repr__(self) -> str:
        return repr(self.dataset)

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        return map(self.dataset.__getitem__, indices.tolist())

    def with_decoding(self, decoding: Decoding) -> Dataset | None:
        return self._inner.with_decoding(decoding.at_full_size())


def origin_in(dataset: Any, index: int) -> Any:
    if not hasattr(dataset, "origin"):
        raise UsageError(
            f"The sample is number {index} of a dataset that keeps no origins. Only the datasets "
            "of open_dataset do. For a mixture, locate(index) names the dataset and the index."
        )
    return dataset.origin(index)


def as_dataset(source: Any) -> Dataset:
    """Return a `Dataset` whose every way of reading gives the same samples as `source[index]`."""
    if not isinstance(source, Dataset):
        return ForeignDataset(source)
    return source if type(source).__getitem__ is Dataset.__getitem__ else _ReadByGetitem(source)
