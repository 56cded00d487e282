"""What shardmill's own sources offer the loader, beyond `__len__` and `__getitem__`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from operator import index as as_index
from typing import Any, Protocol, SupportsIndex

import numpy as np

from shardmill.loaders.datasets.decoding import Decoding
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import Blocks, Order
from shardmill.store.records import digest

_PROBES = 64


class Ordering(Protocol):
    def indices(self, epoch: int, positions: Indices) -> Indices: ...


class Source(ABC):
    _blocks: Blocks | None = None  # Set if samples are cheap only in runs.
    _steps_ahead = 0  # The prefetch that its reads need.
    _version_number: int | None = None
    _is_deterministic = True

    def __init_subclass__(cls) -> None:
        """A user's own `__getitem__` must not be bypassed by the faster ways in."""
        if "__getitem__" in vars(cls):
            slow_ways = {
                "_is_deterministic": False,
                "_read_batch": Source._read_batch,
                "_with_decoding": Source._with_decoding,
                "__getitems__": vars(cls).get("__getitems__"),
            }
            for name, value in slow_ways.items():
                setattr(cls, name, value)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _samples(self, indices: Indices) -> Iterator[Any]:
        """One at a time, so that a batch's full-size images are never all in memory."""

    @property
    @abstractmethod
    def _content_id(self) -> str:
        """The same for the same samples in the same order, wherever they lie."""

    @abstractmethod
    def _where(self, index: int) -> str: ...

    def _read_batch(self, indices: Indices) -> Any:
        """The samples already collated, if that is faster; else None."""
        return None

    def _with_decoding(self, decoding: Decoding) -> "Source | None":
        """A copy whose images are decoded that way; None if it decodes none."""
        return None

    def _run_ahead(self, indices: Indices) -> None:  # noqa: B027
        """Begin fetching samples that will be wanted soon."""

    def _order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        return Order(len(self), shuffle, seed, global_batch, self._blocks)

    def __getitem__(self, index: SupportsIndex) -> Any:
        return next(self._samples(np.array([self._checked(index)])))

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        checked = np.array([self._checked(index) for index in indices], np.int64)
        self._run_ahead(checked)
        return list(self._samples(checked)) if len(checked) else []

    def _checked(self, index: SupportsIndex) -> int:
        position, size = as_index(index), len(self)
        if not -size <= position < size:
            raise IndexError(f"{self!r} has {size:,} samples, so there is no {position}.")
        return position % size


def order_for(source: Any, size: int, shuffle: bool, seed: int, global_batch: int) -> Ordering:
    if isinstance(source, Source):
        return source._order(shuffle, seed, global_batch)
    return Order(size, shuffle, seed, global_batch)


def content_id(source: Any) -> str | None:
    """None where only the length can be compared: a foreign dataset's samples may be random."""
    if isinstance(source, Source):
        return source._content_id
    if isinstance(named := getattr(source, "content_id", None), str):
        return digest(named)
    if isinstance(source, list | tuple | range | np.ndarray) and len(source):
        probes = (source[at * (len(source) - 1) // (_PROBES - 1)] for at in range(_PROBES))
        return digest([_plain(sample) for sample in probes])
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.reshape(-1)[:_PROBES].tolist())
    if isinstance(value, dict):
        return _plain(list(value.items()))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value[:_PROBES]]
    return value if isinstance(value, int | float | str) else None
