"""A drop-in for the loader in `grain.python`. It does not need Grain itself."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from shardmill._errors import UsageError
from shardmill._threads import usable_cores
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import ORDER_VERSION, Order
from shardmill.loaders.order.steps import Steps, UnevenStepsError
from shardmill.loaders.states import damaged_state, new_state, read_state
from shardmill.loaders.workers.arguments import make_prefetcher
from shardmill.loaders.workers.batches import BatchMaker, Operation, Step
from shardmill.loaders.workers.prefetcher import Batches, Failed

__all__ = [
    "Batch",
    "DataLoader",
    "IndexSampler",
    "MapTransform",
    "NoSharding",
    "RandomMapTransform",
    "ShardOptions",
]

_ENDLESS = 2**62


class MapTransform(ABC):
    """An operation whose `map` takes one sample and returns one."""

    @abstractmethod
    def map(self, element: Any) -> Any: ...


class RandomMapTransform(ABC):
    """An operation whose `random_map` also gets a generator that is seeded for the sample."""

    @abstractmethod
    def random_map(self, element: Any, rng: np.random.Generator) -> Any: ...


@dataclass(frozen=True)
class Batch:
    """Groups samples into batches. The operations after it are applied to whole batches.

    Args:
        batch_size: The samples in one shard's batch.
        drop_remainder: Whether to leave out a short last batch.
        batch_fn: Makes a batch from a list of samples. By default they become NumPy arrays.
    """

    batch_size: int
    drop_remainder: bool = False
    batch_fn: Callable[[Sequence[Any]], Any] | None = None

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UsageError(f"batch_size is {self.batch_size}. Give 1 or more.")


@dataclass(frozen=True)
class ShardOptions:
    """Which share of the data this process reads.

    Args:
        shard_index, shard_count: This process's number, and the number of processes.
        drop_remainder: Whether to leave out the samples that the shards cannot share equally.
    """

    shard_index: int
    shard_count: int
    drop_remainder: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.shard_index < self.shard_count:
            raise UsageError(
                f"shard_index is {self.shard_index} and shard_count is {self.shard_count}. "
                "Give 0 <= shard_index < shard_count."
            )


class NoSharding(ShardOptions):
    """One shard, which reads all of the data."""

    def __init__(self) -> None:
        super().__init__(shard_index=0, shard_count=1)


@dataclass(frozen=True)
class IndexSampler:
    """The order of the samples. Each epoch is shuffled whole and then dealt out to the shards.

    Args:
        num_records: How many of the dataset's samples to read, usually all.
        shard_options: This process's shard.
        shuffle: Whether each epoch has a new random order. It needs a seed.
        num_epochs: How many epochs to give, or None for no end.
        seed: Decides the order, and the random numbers that the operations get.

    Raises:
        UsageError: A number is out of range, or `shuffle` has no seed.
    """

    num_records: int
    shard_options: ShardOptions = field(default_factory=NoSharding)
    shuffle: bool = False
    num_epochs: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.num_records < 1 or (self.num_epochs is not None and self.num_epochs < 1):
            raise UsageError("Give num_records of 1 or more, and num_epochs of 1 or more or None.")
        if self.shuffle and self.seed is None:
            raise UsageError("Shuffling needs a seed. Give seed=.")
        if self.seed is not None and self.seed < 0:
            raise UsageError(f"seed is {self.seed}. Give 0 or more.")


class DataLoader:
    """One stream of batches over all of the sampler's epochs.

    The batches do not depend on `worker_count`. docs/guides/front-ends.md lists what differs from
    Grain's loader.

    Args:
        data_source: Any object with `__len__` and `__getitem__`.
        sampler: This module's `IndexSampler`, or Grain's.
        operations: Maps and random maps, with at most one `Batch` among them.
        worker_count: The number of processes. 0 uses threads, and None a process for each core.
        worker_buffer_size: How many finished batches each process may hold.
        shard_options: Replaces the sampler's.
        read_options: Only its `num_threads` is used.
        enable_profiling: Accepted and unused; see `stats`.

    Raises:
        UsageError: An argument is wrong, or the shards cannot take equally many batches.
        LoaderError: During a loop, if a sample fails or a batch times out.

    Example:
        sampler = IndexSampler(len(data), shuffle=True, num_epochs=1, seed=0)
        loader = DataLoader(data_source=data, sampler=sampler, operations=[Batch(64)])
    """

    def __init__(
        self,
        *,
        data_source: Any,
        sampler: IndexSampler,
        operations: Sequence[Any] = (),
        worker_count: int | None = 0,
        worker_buffer_size: int = 1,
        shard_options: ShardOptions | None = None,
        read_options: Any = None,
        enable_profiling: bool = False,
    ) -> None:
        self._dataset, self._sampler = as_dataset(data_source), _as_index_sampler(sampler)
        if self._sampler.num_records > len(data_source):
            raise UsageError(
                f"num_records is {self._sampler.num_records:,}, but the source has "
                f"{len(data_source):,}. Give len(data_source)."
            )
        if self._sampler.num_records < len(data_source) and self._dataset._is_weighted:
            raise UsageError(
                f"num_records is {self._sampler.num_records:,}, and reading only a part of "
                f"{data_source!r} would lose its weights. Give len(data_source)."
            )
        if (worker_count or 0) < 0 or worker_buffer_size < 0:
            raise UsageError("Give worker_count and worker_buffer_size of 0 or more.")
        self._shard = shard_options or self._sampler.shard_options
        at = next(
            (
                n
                for n, step in enumerate(operations)
                if hasattr(step, "batch_size") and hasattr(step, "drop_remainder")
            ),
            None,
        )
        self._batch = None if at is None else operations[at]
        collate_fn = getattr(self._batch, "batch_fn", None) if self._batch else itemgetter(0)
        self._maker = BatchMaker.of(
            dataset=self._dataset,
            seed=int(self._sampler.seed or 0),
            operations=operations[:at],
            collate_fn=collate_fn,
            batch_operations=[] if at is None else [*map(Operation.of, operations[at + 1 :])],
            text_as_array=True,
        )
        processes = usable_cores() if worker_count is None else worker_count
        prefetch = processes * (worker_buffer_size + 1) or None
        threads = getattr(read_options, "num_threads", None)
        self._prefetcher = make_prefetcher(self._dataset, threads, processes, prefetch, None)
        self._beginning = (0, self._steps(0).global_batch)
        self._loaded: tuple[int, int] | None = None
        self._newest = [self._beginning]

    def __iter__(self) -> "DataLoaderIterator":
        self._newest, self._loaded = [self._loaded or self._beginning], None
        return DataLoaderIterator(self, self._newest)

    def state_dict(self) -> dict[str, Any]:
        """Return the newest iterator's position, as a dict for JSON. Every shard's is the same."""
        return self._state(self._loaded or self._newest[0])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iterator continue from `state`, on any number of shards and workers."""
        self._loaded = self._cursor(state)

    def stats(self) -> dict[str, float]:
        """Return timings as `Loader.stats` does."""
        return self._prefetcher.stats.summary()

    def _identity(self) -> dict[str, Any]:
        return {
            "order_version": ORDER_VERSION,
            "samples": self._sampler.num_records,
            "content": self._dataset.fingerprint,
            "seed": self._maker.seed,
            "shuffle": bool(self._sampler.shuffle),
        }

    def _state(self, cursor: tuple[int, int]) -> dict[str, Any]:
        return new_state("grain", self._identity(), position=cursor[0], order_batch=cursor[1])

    def _cursor(self, state: Mapping[str, Any]) -> tuple[int, int]:
        position, batch = read_state(state, "grain", self._identity(), "position", "order_batch")
        if not batch:
            raise damaged_state("order_batch")
        return position, batch

    def _steps(self, position: int) -> Steps:
        sampler, shards = self._sampler, self._shard.shard_count
        size = (
            max(sampler.num_records * sampler.num_epochs, position)
            if sampler.num_epochs
            else _ENDLESS
        )
        if self._shard.drop_remainder:
            size -= (size - position) % shards
        if self._batch is None:  # With no batches to keep in step, shards may differ by a sample.
            return Steps(size, 1, shards, "pad", position)
        last = "drop" if self._batch.drop_remainder or size == _ENDLESS else "keep"
        try:
            return Steps(size, self._batch.batch_size, shards, last, position)
        except UnevenStepsError as error:
            raise UsageError(
                f"{size - position:,} samples cannot give {shards} shards equally many batches. "
                "Give drop_remainder=True to ShardOptions or to Batch."
            ) from error

    def _tasks(self, position: int, order_batch: int) -> Iterator[Step]:
        steps = self._steps(position)
        for step in range(len(steps)):
            if taken := steps.positions(step, self._shard.shard_index):
                positions = np.arange(taken.start, taken.stop)
                indices = self._indices(positions, order_batch)
                yield Step(0, positions, indices, len(taken), steps.boundary(step + 1))

    def _indices(self, positions: Indices, order_batch: int) -> Indices:
        size = self._sampler.num_records
        settings = self._sampler.shuffle, self._maker.seed, order_batch
        is_whole = size == len(self._dataset)
        order = self._dataset.sample_order(*settings) if is_whole else Order(size, *settings)
        epochs, within = np.divmod(positions, size)
        spanned = range(int(epochs[0]), int(epochs[-1]) + 1)
        return np.concatenate([order.indices(epoch, within[epochs == epoch]) for epoch in spanned])

    def _run(self, cursor: list[tuple[int, int]]) -> Iterator[Any]:
        with closing(self._prefetcher.run(self._maker, self._tasks(*cursor[0]))) as made:
            for task, batch in made:
                if not isinstance(batch, Failed):
                    cursor[0] = (task.position_after, cursor[0][1])
                yield batch


class DataLoaderIterator:
    """An iterator with Grain's `get_state` and `set_state`."""

    def __init__(self, loader: DataLoader, cursor: list[tuple[int, int]]) -> None:
        # The loader holds only the cursor, so that dropping this iterator ends its workers.
        self._loader, self._cursor = loader, cursor
        self._batches = Batches(loader._run(cursor))

    def __iter__(self) -> "DataLoaderIterator":
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def get_state(self) -> bytes:
        return json.dumps(self._loader._state(self._cursor[0])).encode()

    def set_state(self, state: bytes) -> None:
        self._cursor[0] = self._loader._cursor(json.loads(state))
        self._batches = Batches(self._loader._run(self._cursor))


def _as_index_sampler(sampler: Any) -> IndexSampler:
    """Accept Grain's own IndexSampler too, by copying its settings."""
    if isinstance(sampler, IndexSampler):
        return sampler
    try:
        names = ("num_records", "shard_options", "shuffle", "num_epochs", "seed")
        return IndexSampler(*(getattr(sampler, f"_{name}") for name in names))
    except AttributeError as error:
        raise UsageError(f"{sampler!r} is not an IndexSampler. Give one.") from error
