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
from shardmill.loaders.datasets.base import content_id, order_for
from shardmill.loaders.loader import make_engine
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import ORDER_VERSION
from shardmill.loaders.order.steps import Steps, UnevenStepsError
from shardmill.loaders.states import damaged_state, new_state, read_state
from shardmill.loaders.workers.batches import BatchMaker, Operation, Step, sample_operations
from shardmill.loaders.workers.core import Batches, Failed
from shardmill.loaders.workers.first_steps import with_first_steps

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
    @abstractmethod
    def map(self, element: Any) -> Any: ...


class RandomMapTransform(ABC):
    @abstractmethod
    def random_map(self, element: Any, rng: np.random.Generator) -> Any: ...


@dataclass(frozen=True)
class Batch:
    batch_size: int
    drop_remainder: bool = False
    batch_fn: Callable[[Sequence[Any]], Any] | None = None

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UsageError(f"batch_size is {self.batch_size}. Give 1 or more.")


@dataclass(frozen=True)
class ShardOptions:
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
    def __init__(self) -> None:
        super().__init__(shard_index=0, shard_count=1)


@dataclass(frozen=True)
class IndexSampler:
    """Each epoch is shuffled whole and then sharded, so over time a shard sees all of the data."""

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
    """One stream over all of the sampler's epochs. Its batches do not depend on `worker_count`.

    With `worker_count` 0 threads do the work, and otherwise that many processes.
    docs/front-ends.md lists the differences from Grain's.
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
        self._source, self._sampler = data_source, _ours(sampler)
        if self._sampler.num_records > len(data_source):
            raise UsageError(
                f"num_records is {self._sampler.num_records:,}, but the source has "
                f"{len(data_source):,}. Give len(data_source)."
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
        reading, steps = with_first_steps(data_source, operations[:at])
        self._maker = BatchMaker(
            source=reading,
            seed=int(self._sampler.seed or 0),
            operations=sample_operations(steps, collated_by_us=collate_fn is None),
            collate_fn=collate_fn,
            batch_operations=[] if at is None else [*map(Operation.of, operations[at + 1 :])],
            text_as_array=True,
        )
        processes = usable_cores() if worker_count is None else worker_count
        prefetch = processes * (worker_buffer_size + 1) or None
        threads = getattr(read_options, "num_threads", None)
        self._engine = make_engine(data_source, threads, processes, prefetch, None)
        self._beginning = (0, self._steps(0).global_batch)
        self._loaded: tuple[int, int] | None = None
        self._newest = [self._beginning]

    def __iter__(self) -> "DataLoaderIterator":
        self._newest, self._loaded = [self._loaded or self._beginning], None
        return DataLoaderIterator(self, self._newest)

    def state_dict(self) -> dict[str, Any]:
        """What the newest iterator has given, as JSON. It is the same on every shard."""
        return self._state(self._loaded or self._newest[0])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iterator continues from `state`, on any number of shards and workers."""
        self._loaded = self._cursor(state)

    def stats(self) -> dict[str, float]:
        return self._engine.stats.summary()

    def _identity(self) -> dict[str, Any]:
        return {
            "order_version": ORDER_VERSION,
            "samples": self._sampler.num_records,
            "content": content_id(self._source),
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
        source = self._source if size == len(self._source) else None
        order = order_for(source, size, self._sampler.shuffle, self._maker.seed, order_batch)
        epochs, within = np.divmod(positions, size)
        spanned = range(int(epochs[0]), int(epochs[-1]) + 1)
        return np.concatenate([order.indices(epoch, within[epochs == epoch]) for epoch in spanned])

    def _run(self, cursor: list[tuple[int, int]]) -> Iterator[Any]:
        with closing(self._engine.run(self._maker, self._tasks(*cursor[0]))) as made:
            for task, batch in made:
                if not isinstance(batch, Failed):
                    cursor[0] = (task.position_after, cursor[0][1])
                yield batch


class DataLoaderIterator:
    def __init__(self, loader: DataLoader, cursor: list[tuple[int, int]]) -> None:
        # The cursor is shared, not the iterator: a `break` must be able to end its workers.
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


def _ours(sampler: Any) -> IndexSampler:
    """Grain's own IndexSampler is taken for its settings."""
    if isinstance(sampler, IndexSampler):
        return sampler
    try:
        names = ("num_records", "shard_options", "shuffle", "num_epochs", "seed")
        return IndexSampler(*(getattr(sampler, f"_{name}") for name in names))
    except AttributeError as error:
        raise UsageError(f"{sampler!r} is not an IndexSampler. Give one.") from error
