"""`mix`: several datasets as one, drawn from by weight."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from shardmill._errors import UsageError
from shardmill.loaders.datasets.base import Dataset, decoded_as
from shardmill.loaders.datasets.decoding import Decoding
from shardmill.loaders.datasets.listed import listed_in_any
from shardmill.loaders.datasets.wrapper import as_dataset, origin_in
from shardmill.loaders.order.mixing import MixedOrder
from shardmill.loaders.order.permutation import Indices, key_of
from shardmill.loaders.order.shuffle import Ordering
from shardmill.store.records import digest

_SHARES = 2**30  # Weights are rounded to whole shares of this total.


def mix(sources: Sequence[Any], weights: Sequence[float]) -> "Mixture":
    """Combine datasets so that each batch of a `Loader` holds them in proportion to their weights.

    An epoch has as many samples as the datasets have together. Every sample of a dataset is used
    before any of them repeats, and that rotation continues across epochs.

    Args:
        sources: Objects with `__len__` and `__getitem__`, whose samples have the same structure.
        weights: A positive number for each dataset. They need not add up to 1.

    Returns:
        A dataset. Indexed directly, it is the datasets end to end. Its `locate(index)` and
        `origin(index)` trace a sample back.

    Raises:
        UsageError: The counts differ, a dataset is empty, or a weight is not above 0.

    Example:
        both = mix([open_dataset("photos@7"), open_image_folder("drawings")], [3, 1])
    """
    if len(sources) != len(weights) or not len(sources):
        raise UsageError(
            f"There are {len(sources)} sources and {len(weights)} weights. Give one each."
        )
    if not all(0 < weight < math.inf for weight in weights) or not all(map(len, sources)):
        raise UsageError("Every source needs a sample, and a weight above 0. Leave out the others.")
    return Mixture(sources, [max(1, round(w / sum(weights) * _SHARES)) for w in weights])


class Mixture(Dataset):
    """Its indices run through the datasets end to end. The weights apply in `sample_order`."""

    def __init__(self, sources: Sequence[Any], shares: list[int]) -> None:
        self._datasets = datasets = [*map(as_dataset, sources)]
        self._shares, self._sizes = shares, [*map(len, datasets)]
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self.steps_ahead = max(dataset.steps_ahead for dataset in datasets)
        self.is_deterministic = all(dataset.is_deterministic for dataset in datasets)
        self._is_weighted = any(dataset._is_weighted for dataset in datasets)
        self.published_version = next(filter(None, (d.published_version for d in datasets)), None)
        self.listed_fields = listed_in_any(dataset.listed_fields for dataset in datasets)

    def __len__(self) -> int:
        return sum(self._sizes)

    def __repr__(self) -> str:
        return f"mix({self._datasets!r})"

    @cached_property
    def fingerprint(self) -> str:
        return digest([d.fingerprint for d in self._datasets], self._sizes, self._shares)

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        streams = {n: dataset.read_samples(inner) for n, dataset, inner in self._split(indices)}
        return (next(streams[number]) for number in self._owners(indices).tolist())

    def read_batch(self, indices: Indices) -> Any:
        batches = []
        for _, dataset, inner in self._split(indices):
            if (batch := dataset.read_batch(inner)) is None:
                return None
            batches.append(batch)
        return interleaved(batches, np.argsort(np.argsort(self._owners(indices), kind="stable")))

    def read_ahead(self, indices: Indices) -> None:
        for _, dataset, inner in self._split(indices):
            dataset.read_ahead(inner)

    def sample_order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        orders = [
            dataset.sample_order(
                shuffle, key_of("mix", seed, number), max(1, global_batch * share // _SHARES)
            )
            for number, (dataset, share) in enumerate(
                zip(self._datasets, self._shares, strict=True)
            )
        ]
        return MixedOrder(orders, self._sizes, self._shares)

    def _drawn(self, indices: Indices, key: int) -> Indices:
        drawn, owners = indices.copy(), self._owners(indices)
        for number, dataset, inner in self._split(indices):
            drawn[owners == number] = dataset._drawn(inner, key) + self._firsts[number]
        return drawn

    def with_decoding(self, decoding: Decoding) -> Dataset | None:
        changed = [decoded_as(dataset, decoding) for dataset in self._datasets]
        if all(dataset is None for dataset in changed):
            return None
        pairs = zip(self._datasets, changed, strict=True)
        return Mixture([old if new is None else new for old, new in pairs], self._shares)

    def locate(self, index: SupportsIndex) -> tuple[int, int]:
        """Return which of the mixed datasets holds a sample, and the sample's index in that one."""
        [(number, _, [inner])] = self._split(np.array([self._checked_index(index)]))
        return number, int(inner)

    def origin(self, index: SupportsIndex) -> Any:
        """Return a sample's `origin` in the published dataset that it comes from.

        Raises:
            UsageError: That dataset keeps no origins. `locate` works for any dataset.
        """
        number, inner = self.locate(index)
        return origin_in(self._datasets[number], inner)

    def describe_sample(self, index: int) -> str:
        number, inner = self.locate(index)
        return self._datasets[number].describe_sample(inner) or f"{inner} of source {number}"

    def _owners(self, indices: Indices) -> Indices:
        return np.searchsorted(self._firsts, indices, side="right") - 1

    def _split(self, indices: Indices) -> Iterator[tuple[int, Dataset, Indices]]:
        """Yield each dataset that holds some of `indices`: its number, itself and its indices."""
        owners = self._owners(indices)
        for number in np.unique(owners).tolist():
            yield number, self._datasets[number], indices[owners == number] - self._firsts[number]


def interleaved(batches: Sequence[Any], rows: Indices) -> Any:
    """Join collated batches end to end, and take `rows` of the result."""
    if isinstance(batches[0], tuple):
        return tuple(interleaved(field, rows) for field in zip(*batches, strict=True))
    if isinstance(batches[0], dict):
        return {key: interleaved([batch[key] for batch in batches], rows) for key in batches[0]}
    if isinstance(batches[0], list) and all(isinstance(item, str) for item in batches[0]):
        texts = [text for batch in batches for text in batch]
        return [texts[row] for row in rows.tolist()]
    return np.concatenate(batches)[rows]
