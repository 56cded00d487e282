"""Making a batch the way torch and Paddle do, from indexed and from iterable datasets."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shardmill._errors import UsageError
from shardmill.loaders.datasets.base import (
    Dataset,
    getitems_would_bypass_getitem,
    reading_drawn_indices,
)
from shardmill.loaders.front_ends.generators import Generator, Snapshot, drawing_from, seeded
from shardmill.loaders.order.permutation import key_of
from shardmill.loaders.timing import Stage
from shardmill.loaders.workers.batches import failure, name_sample, name_samples, read_many
from shardmill.loaders.workers.seeding import seed_globals


class Fetch(NamedTuple):
    seed: int  # Drawn once for each epoch.
    loop: int  # Tells a persistent worker that an iterable dataset starts again.
    number: int
    indices: Any  # A batch's indices, one index, or None for an iterable dataset.


class Exhausted:
    """A worker's copy of an iterable dataset has no more batches."""


def plain_indices(indices: Any) -> list[int]:
    """Return only the integer indices. A sampler's other objects may have no stable repr."""
    items = indices if isinstance(indices, list | tuple | np.ndarray) else [indices]
    return [int(item) for item in items if isinstance(item, int | np.integer)]


def _has_getitems(dataset: Any) -> bool:
    if isinstance(dataset, Dataset) and getitems_would_bypass_getitem(dataset):
        return False
    return bool(getattr(dataset, "__getitems__", None))


@dataclass
class Fetcher:
    """The `Maker` for a dataset that is read by index."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    seed: int
    set_worker_info: Callable[[int, int, int, Any], None]  # Worker, workers, seed and dataset.
    worker_init_fn: Callable[[int], object] | None
    in_process: bool = False

    def start_process(self, worker: int, workers: int) -> None:
        self.in_process = True
        seed_globals(key_of("worker", self.seed, worker))
        self.set_worker_info(worker, workers, self.seed + worker, self.dataset)
        if self.worker_init_fn:
            self.worker_init_fn(worker)

    def read_ahead(self, task: Fetch) -> None:
        if self.batched and isinstance(self.dataset, Dataset):
            with suppress(IndexError, TypeError, UsageError):  # `make` raises it, at its step.
                task = self._drawn(task)
            wanted = np.array(plain_indices(task.indices), np.int64)
            self.dataset.read_ahead(wanted[(wanted >= 0) & (wanted < len(self.dataset))])

    def describe(self, task: Fetch) -> str:
        return name_samples(task.indices)

    def make(self, task: Fetch) -> Any:
        if self.in_process:
            # The key includes indices, so that ranks with the same seed augment differently.
            seed_globals(key_of("batch", task.seed, task.number, *plain_indices(task.indices)[:4]))
        with Stage("read"), reading_drawn_indices(self._draws):
            indices = self._drawn(task).indices
            if not self.batched:
                samples = self._read(indices)
            elif _has_getitems(self.dataset):
                samples = read_many(self.dataset, indices)
            else:
                samples = [self._read(index) for index in indices]
        return self._collated(task, samples)

    @property
    def _draws(self) -> bool:
        return isinstance(self.dataset, Dataset) and self.dataset._is_weighted

    def _drawn(self, task: Fetch) -> Fetch:
        """Apply a view's weights. The draw depends only on the task, so a resume repeats it."""
        if not self._draws:
            return task
        given = task.indices if self.batched else [task.indices]
        slots = np.array([*map(self.dataset._checked_index, given)], np.int64)
        key = key_of("draw", task.seed, task.number, *slots[:4].tolist())
        drawn = self.dataset._drawn(slots, key).tolist()
        return task._replace(indices=drawn if self.batched else drawn[0])

    def _read(self, index: Any) -> Any:
        try:
            return self.dataset[index]
        except Exception as error:
            raise failure(name_sample(self.dataset, index), error) from error

    def _collated(self, task: Fetch, samples: Any) -> Any:
        try:
            with Stage("collate"):
                return self.collate(samples)
        except Exception as error:
            raise failure(f"Collating {self.describe(task)}", error) from error


@dataclass
class StreamFetcher(Fetcher):
    """The `Maker` for an iterable dataset.

    Worker w makes batches w, w + workers, ... from its own iterator. After a resume, or when it
    replaces a dead worker, it first reads and discards the batches that were already given.
    """

    batch_size: int = 1
    drop_last: bool = False
    workers: int = 1
    shared: Mapping[str, Generator] | None = None  # Set if it runs in the trainer's process.
    _loop: int | None = None
    _made: int = 0
    _stream: Iterator[Any] | None = None
    _private: Snapshot | None = None

    def describe(self, task: Fetch) -> str:
        return f"batch {task.number // self.workers} of worker {task.number % self.workers}"

    def read_ahead(self, task: Fetch) -> None:
        pass

    def make(self, task: Fetch) -> Any:
        wanted, worker = divmod(task.number, self.workers)
        if task.loop != self._loop:
            self._begin(task, worker)
        # A replay must draw what the first pass drew, whatever the trainer drew in between.
        with drawing_from(self.shared or {}, self._private):
            while self._made < wanted:
                self._next_batch(task)
            return self._next_batch(task)

    def _begin(self, task: Fetch, worker: int) -> None:
        """Seed once an epoch, because a stream may seed itself to agree with the other workers."""
        key = key_of("worker", task.seed, worker)
        if self.shared:
            self._private = seeded(self.shared, key)
        elif self._loop is not None:  # A new process is seeded already, before worker_init_fn.
            seed_globals(key)
        self._loop, self._made, self._stream = task.loop, 0, None

    def _next_batch(self, task: Fetch) -> Any:
        self._made += 1
        try:
            with Stage("read"):
                if self._stream is None:
                    self._stream = iter(self.dataset)
                samples = list(islice(self._stream, self.batch_size))
        except Exception as error:
            raise failure(f"Reading {self.describe(task)}", error) from error
        if len(samples) < self.batch_size:
            self._stream = iter(())  # Some iterators start again after they end.
        if len(samples) < (self.batch_size if self.drop_last else 1):
            return Exhausted
        return self._collated(task, samples if self.batched else samples[0])


def fetcher_for(
    loader: Any,
    collate: Callable[[Any], Any],
    set_worker_info: Callable[[int, int, int, Any], None],
    batched: bool,
    is_stream: bool,
    seed: int,
) -> Fetcher:
    """Make the fetcher for a torch or Paddle loader. The two use the same attribute names."""
    arguments = (loader.dataset, collate, batched, seed, set_worker_info, loader.worker_init_fn)
    if not is_stream:
        return Fetcher(*arguments)
    return StreamFetcher(
        *arguments,
        batch_size=loader.batch_size or 1,
        drop_last=loader.drop_last,
        workers=max(loader.num_workers, 1),
    )
