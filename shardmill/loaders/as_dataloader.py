"""The attributes of torch's DataLoader that trainers expect of any loader.

Lightning sets the epoch through `sampler`. Accelerate's `skip_first_batches`, and so transformers'
`Trainer`, resumes by building a new DataLoader from the attributes, with the first steps of
`batch_sampler` left out. Here each step is a function that returns the `Loader`'s own batch, so the
new DataLoader gives exactly the remaining batches, and the skipped ones are never read.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from shardmill.loaders.workers.pools import unchanged


class _Default:
    """A property that an instance can assign to, as a subclass's `self.dataset = ...` does."""

    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get = get

    def __get__(self, loader: Any, owner: type) -> Any:
        return self if loader is None else self._get(loader)


class DataLoaderAttributes(ABC):
    source: Any
    shuffle: bool

    prefetch_factor = None
    collate_fn = staticmethod(unchanged)

    @_Default
    def sampler(self) -> Any:
        data = sys.modules.get("torch.utils.data")
        # Lightning's `overfit_batches` accepts only this class as proof of a fixed order.
        sampler = (
            SimpleNamespace() if self.shuffle or not data else data.SequentialSampler(self.source)
        )
        sampler.set_epoch = self.set_epoch
        return sampler

    @_Default
    def batch_sampler(self) -> "_Steps":
        return _Steps(self)

    @_Default
    def dataset(self) -> "_SourceView":
        return _SourceView(self.source)

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def epoch(self) -> int: ...

    @abstractmethod
    def set_epoch(self, epoch: int) -> None: ...

    @abstractmethod
    def _from_step(self, epoch: int, step: int) -> Iterator[Any]: ...


class _Steps:
    def __init__(self, loader: DataLoaderAttributes) -> None:
        self._loader, self.set_epoch = loader, loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[Callable[[], Any]]]:
        loader, epoch = self._loader, self._loader.epoch
        upcoming: dict[int, Iterator[Any]] = {}  # The running loop, by the step that it gives next.

        def take(step: int) -> Any:
            batches = upcoming.pop(step, None) or loader._from_step(epoch, step)
            upcoming[step + 1] = batches
            return next(batches)

        for step in range(len(loader)):
            yield [partial(take, step)]
        loader.set_epoch(epoch + 1)


class _SourceView:
    """The loader's source, which also turns a step of `_Steps` into its batch."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        return self._source[index]

    def __getitems__(self, indices: list[Any]) -> Any:
        return indices[0]() if callable(indices[0]) else [self[index] for index in indices]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)
