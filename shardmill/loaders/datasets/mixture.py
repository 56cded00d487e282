"""Several sources as one, drawn from by weight."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardmill._errors import UsageError
from shardmill.loaders.datasets.base import Ordering, Source, content_id, order_for
from shardmill.loaders.datasets.decoding import Decoding
from shardmill.loaders.order.permutation import Indices, key_of
from shardmill.store.records import digest

_SHARES = 2**30  # Weights are rounded to so many parts.


def mix(sources: Sequence[Any], weights: Sequence[float]) -> "Mixture":
    """One source whose batches, in a `Loader`, hold each of `sources` in proportion to its weight.

    An epoch has as many samples as the sources together. Each source is gone through whole before
    any of its samples repeats, carrying on across epochs.
    """
    if len(sources) != len(weights) or not len(sources):
        raise UsageError(
            f"There are {len(sources)} sources and {len(weights)} weights. Give one each."
        )
    if not all(0 < weight < math.inf for weight in weights) or not all(map(len, sources)):
        raise UsageError("Every source needs a sample, and a weight above 0. Leave out the others.")
    return Mixture(list(sources), [max(1, round(w / sum(weights) * _SHARES)) for w in weights])


class Mixture(Source):
    """Indexed directly, it is its sources end to end."""

    def __init__(self, sources: list[Any], shares: list[int]) -> None:
        self._sources, self._shares = sources, shares
        self._sizes = [len(source) for source in sources]
        self._firsts = np.cumsum(self._sizes) - self._sizes
        ours = [source for source in sources if isinstance(source, Source)]
        self._steps_ahead = max((source._steps_ahead for source in ours), default=0)
        self._is_deterministic = len(ours) == len(sources) and all(
            s._is_deterministic for s in ours
        )
        self._version_number = next((s._version_number for s in ours if s._version_number), None)

    def __len__(self) -> int:
        return sum(self._sizes)

    def __repr__(self) -> str:
        return f"mix({self._sources!r})"

    @cached_property
    def _content_id(self) -> str:
        return digest([*map(content_id, self._sources)], self._sizes, self._shares)

    def _owners(self, indices: Indices) -> Indices:
        return np.searchsorted(self._firsts, indices, side="right") - 1

    def _by_source(self, indices: Indices) -> Iterator[tuple[int, Any, Indices]]:
        owners = self._owners(indices)
        for number in np.unique(owners).tolist():
            yield number, self._sources[number], indices[owners == number] - self._firsts[number]

    def _where(self, index: int) -> str:
        [(number, source, [own])] = self._by_source(np.array([index]))
        return source._where(own) if isinstance(source, Source) else f"{own} of source {number}"

    def _with_decoding(self, decoding: Decoding) -> Source | None:
        own = [s._with_decoding(decoding) if isinstance(s, Source) else None for s in self._sources]
        sources = [old if new is None else new for old, new in zip(self._sources, own, strict=True)]
        return Mixture(sources, self._shares) if any(own) else None

    def _run_ahead(self, indices: Indices) -> None:
        for _, source, own in self._by_source(indices):
            if isinstance(source, Source):
                source._run_ahead(own)

    def _samples(self, indices: Indices) -> Iterator[Any]:
        streams = {
            number: source._samples(own)
            if isinstance(source, Source) and source._is_deterministic
            else map(source.__getitem__, own.tolist())
            for number, source, own in self._by_source(indices)
        }
        return (next(streams[number]) for number in self._owners(indices).tolist())

    def _read_batch(self, indices: Indices) -> Any:
        batches = []
        for _, source, own in self._by_source(indices):
            if not isinstance(source, Source) or (batch := source._read_batch(own)) is None:
                return None
            batches.append(batch)
        return _interleaved(batches, np.argsort(np.argsort(self._owners(indices), kind="stable")))

    def _order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        orders = [
            order_for(
                source,
                size,
                shuffle,
                key_of("mix", seed, number),
                max(1, global_batch * share // _SHARES),
            )
            for number, (source, size, share) in enumerate(
                zip(self._sources, self._sizes, self._shares, strict=True)
            )
        ]
        return _MixedOrder(orders, self._sizes, self._shares)


def _interleaved(batches: Sequence[Any], rows: Indices) -> Any:
    if isinstance(batches[0], tuple):
        return tuple(_interleaved(field, rows) for field in zip(*batches, strict=True))
    return np.concatenate(batches)[rows]


@dataclass(frozen=True)
class _MixedOrder:
    """The first source takes its share of the positions, evenly spread; the next, of the rest."""

    orders: list[Ordering]
    sizes: list[int]
    shares: list[int]

    def indices(self, epoch: int, positions: Indices) -> Indices:
        size = sum(self.sizes)
        indices, rows = np.empty_like(positions), np.arange(len(positions))
        places = positions + epoch * size  # The spread runs on across epochs, so no share is lost.
        for number, order in enumerate(self.orders):
            share, total = self.shares[number], sum(self.shares[number:])
            before = _taken(places, share, total)
            mine = _taken(places + 1, share, total) > before
            rounds, within = np.divmod(before[mine], self.sizes[number])
            for lap in np.unique(rounds).tolist():
                own = order.indices(lap, within[rounds == lap])
                indices[rows[mine][rounds == lap]] = own + sum(self.sizes[:number])
            rows, places = rows[~mine], (places - before)[~mine]
        return indices


def _taken(places: Indices, share: int, total: int) -> Indices:
    """places * share // total, without passing 64 bits."""
    return places // total * share + places % total * share // total
