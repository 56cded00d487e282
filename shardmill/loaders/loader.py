"""`Loader`: shuffled, sharded and resumable batches from any dataset that is read by index."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count
from operator import index as as_index
from typing import Any, Literal, NamedTuple

import numpy as np

from shardmill._errors import UsageError
from shardmill._threads import usable_cores
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import ORDER_VERSION
from shardmill.loaders.order.steps import LAST_BATCH, Steps
from shardmill.loaders.ranks import check_ranks_agree, choose_rank
from shardmill.loaders.states import damaged_state, new_state, read_state
from shardmill.loaders.transforms.pushdown import push_down_decoding
from shardmill.loaders.workers.batches import BatchMaker, Step, sample_operations
from shardmill.loaders.workers.prefetcher import Batches, Failed, Prefetcher

DEFAULT_TIMEOUT = 1800
_MOST_DEFAULT_WORKERS = 16  # Each worker holds a batch in memory.
_STARTS_BEFORE_WARNING = 3


class _Cursor(NamedTuple):
    epoch: int
    position: int  # Samples of the epoch that the trainers have consumed, over all ranks.
    order_batch: int  # The global batch size that the epoch began with, which shapes its order.


class Loader:
    """Makes batches from a dataset, ahead of the trainer. One `for` loop is one epoch.

    A batch depends only on the dataset, `seed`, the epoch and the batch's place in the epoch. For
    a given global batch size, the ranks' batches joined together are the same on any number of
    ranks and workers.

    Args:
        source: A `Dataset`, or any other object with `__len__` and `__getitem__`.
        batch_size: The samples in one rank's batch.
        shuffle: Whether each epoch has a new random order.
        seed: Decides the order, and the random numbers that the operations get.
        operations: Applied to each sample in turn: functions, or objects with `map(sample)` or
            `random_map(sample, rng)`.
        collate_fn: Makes a batch from a list of samples. By default, a batch is NumPy arrays in
            the samples' structure.
        rank, world_size: By default they come from an initialised torch, Paddle or JAX process
            group, or else from torchrun's variables, or else they are 0 and 1.
        workers: The number of threads. The default is this rank's share of the cores. With 0, the
            calling thread makes each batch.
        processes: Use this many processes instead of threads.
        prefetch: How many batches are made ahead.
        timeout: Seconds to wait for one batch, or 0 for no limit. With workers the default is 1800.
        last_batch: "keep" gives every sample once, "drop" gives only full batches, and "pad"
            gives full batches as `(batch, mask)`.
        cache_decoded: Keep decoded and resized images for later epochs and runs, in a file that
            the host's ranks share: True, a limit such as "50GB", a folder, or (folder, limit).

    Raises:
        UsageError: An argument is wrong, or the ranks cannot take equally many steps.
        DatasetError: The ranks of a process group opened different data.
        LoaderError: During a loop, if a sample fails, a batch times out or workers keep dying.

    Example:
        loader = Loader(open_dataset("s3://bucket/criteo@7"), 8192, shuffle=True)
        for (dense, category), label in loader:
            ...
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 1,
        *,
        shuffle: bool = False,
        seed: int = 0,
        operations: Sequence[Any] = (),
        collate_fn: Callable[[list[Any]], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        processes: int = 0,
        prefetch: int | None = None,
        timeout: float | None = None,
        last_batch: Literal["keep", "drop", "pad"] = "keep",
        cache_decoded: Any = None,
    ) -> None:
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")) or isinstance(
            source, str
        ):
            raise UsageError(
                f"A {type(source).__name__} is not a source. Give an object with __len__ and "
                "__getitem__, such as open_dataset(LOCATION)."
            )
        if last_batch not in LAST_BATCH:
            raise UsageError(f"last_batch is {last_batch!r}. Give one of: {', '.join(LAST_BATCH)}.")
        self.source, self.shuffle, self.last_batch = source, bool(shuffle), last_batch
        self.batch_size, self.seed = _whole("batch_size", batch_size, 1), _whole("seed", seed, 0)
        group = choose_rank(rank, world_size)
        self.rank, self.world_size = group.rank, group.size
        self._dataset = dataset = as_dataset(source)
        self._size = len(dataset)
        self._whole_epoch = self._steps(0)
        reading, operations = push_down_decoding(dataset, operations, cache_decoded)
        steps = sample_operations(operations, collated_by_us=collate_fn is None)
        self._maker = BatchMaker(reading, self.seed, steps, collate_fn)
        self._prefetcher = make_prefetcher(dataset, workers, processes, prefetch, timeout)
        if not len(self):
            warnings.warn(
                f"{self._size:,} samples make no batch, so epochs are empty.", stacklevel=2
            )
        if group.gather and dataset.published_version is not None:
            check_ranks_agree(group, dataset.published_version, dataset.fingerprint)

        self._cursor = self._beginning(0)
        self._resumed_at = self._cursor  # Later steps are counted from this position.
        self._resuming = False
        self._loop = object()  # Only the newest loop moves the cursor.
        self._starts = 0

    def __len__(self) -> int:
        """Return the number of steps in a whole epoch."""
        return len(self._whole_epoch)

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 0. A finished loop advances it."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop give this epoch. If a loaded state is in it, its position is kept."""
        if not (self._resuming and epoch == self.epoch):
            self._move_to(self._beginning(_whole("epoch", epoch, 0)))
        self._starts = 0

    def __iter__(self) -> Iterator[Any]:
        if not self._resuming:
            # A loop that took every batch is finished, even if it never asked for another.
            finished = self._took_every_batch()
            self._starts = 1 if finished else self._starts + 1
            self._move_to(self._beginning(self.epoch + finished))
            if self.shuffle and self._starts == _STARTS_BEFORE_WARNING:
                warnings.warn(
                    f"Epoch {self.epoch} keeps being restarted, so the same batches repeat. "
                    "Finish each loop, call set_epoch, or take steps from loader.repeat().",
                    stacklevel=2,
                )
        return Batches(self._run(self._tasks(self._cursor), self._start_loop()))

    def repeat(self) -> Iterator[Any]:
        """Return an endless iterator of batches, from the current position on across epochs.

        Raises:
            UsageError: An epoch has no batch.
        """
        if not len(self):
            raise UsageError('An epoch has no batch to repeat. Use last_batch="keep" or "pad".')
        first = self._cursor
        cursors = (self._beginning(e) if e > first.epoch else first for e in count(first.epoch))
        tasks = (task for at in cursors for task in self._tasks(at))
        return Batches(self._run(tasks, self._start_loop()))

    def indices(self, step: int) -> Indices:
        """Return the indices of this rank's samples at `step` of the current epoch, with padding.

        Raises:
            IndexError: The epoch has no such step.
        """
        start = (
            self._resumed_at
            if self._resumed_at.epoch == self.epoch
            else self._beginning(self.epoch)
        )
        skipped = -(-start.position // self._whole_epoch.global_batch)
        if step < skipped:
            start, skipped = start._replace(position=0), 0
        steps = self._steps(start.position)
        if not 0 <= step - skipped < len(steps):
            raise IndexError(f"There is no step {step}: this epoch has {skipped + len(steps)}.")
        return self._task(start, steps, step - skipped).indices

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, as a small dict that can be saved as JSON.

        It counts the batches that the trainer has taken, and is the same on every rank.
        """
        return new_state("Loader", self._identity(), **self._cursor._asdict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop continue from a `state_dict()`, on any number of ranks and workers.

        Raises:
            UsageError: The state is damaged, or was saved with other data, `seed` or `shuffle`.
        """
        cursor = _Cursor(*read_state(state, "Loader", self._identity(), *_Cursor._fields))
        if cursor.position > self._size or not cursor.order_batch:
            raise damaged_state("position")
        self._steps(cursor.position)  # Fail now if these ranks cannot share what is left.
        self._move_to(cursor if cursor.position else self._beginning(cursor.epoch))
        self._resuming, self._starts = True, 0

    def stats(self) -> dict[str, float]:
        """Return the number of `batches` so far, and where the time went.

        `read_seconds`, `decode_seconds`, `transform_seconds` and `collate_seconds` are summed over
        the workers. `wait_seconds` is how long the trainer waited for batches.
        """
        return self._prefetcher.stats.summary()

    def _identity(self) -> dict[str, Any]:
        return {
            "order_version": ORDER_VERSION,
            "samples": self._size,
            "content": self._dataset.fingerprint,
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    def _took_every_batch(self) -> bool:
        return self._cursor.position > 0 and not len(self._steps(self._cursor.position))

    def _beginning(self, epoch: int) -> _Cursor:
        return _Cursor(epoch, 0, self._whole_epoch.global_batch)

    def _move_to(self, cursor: _Cursor) -> None:
        self._cursor = self._resumed_at = cursor
        self._start_loop()

    def _start_loop(self) -> object:
        self._resuming, self._loop = False, object()
        return self._loop

    def _steps(self, position: int) -> Steps:
        return Steps(self._size, self.batch_size, self.world_size, self.last_batch, position)

    def _tasks(self, start: _Cursor) -> Iterator[Step]:
        steps = self._steps(start.position)
        return (self._task(start, steps, step) for step in range(len(steps)))

    def _task(self, start: _Cursor, steps: Steps, step: int) -> Step:
        real = steps.positions(step, self.rank)
        if self.last_batch == "pad":  # Padding wraps round to the epoch's first samples.
            first = steps.boundary(step) + self.rank * self.batch_size
            positions = np.arange(first, first + self.batch_size)
        else:
            positions = np.arange(real.start, real.stop)
        order = self._dataset.sample_order(self.shuffle, self.seed, start.order_batch)
        indices = order.indices(start.epoch, positions % self._size)
        return Step(start.epoch, positions, indices, len(real), steps.boundary(step + 1))

    def _run(self, tasks: Iterator[Step], loop: object) -> Iterator[Any]:
        with closing(self._prefetcher.run(self._maker, tasks)) as made:
            for task, batch in made:
                if isinstance(batch, Failed):
                    yield batch
                    continue
                if loop is self._loop:
                    same = task.epoch == self.epoch
                    cursor = self._cursor if same else self._beginning(task.epoch)
                    self._cursor = cursor._replace(position=task.position_after)
                yield self._with_mask(task, batch)
                del batch  # Let the trainer free it before the next one is made.
        if loop is self._loop:
            self._move_to(self._beginning(self.epoch + 1))
            self._starts = 0

    def _with_mask(self, task: Step, batch: Any) -> Any:
        return (
            (batch, np.arange(self.batch_size) < task.real) if self.last_batch == "pad" else batch
        )

    def _example(self) -> tuple[Any, int]:
        """Make the first batch without moving the cursor, and return it with its row count."""
        task = self._task(self._beginning(0), self._whole_epoch, 0)
        return self._with_mask(task, self._maker.make(task)), len(task.indices)

    def _has_only_full_batches(self) -> bool:
        whole = self._whole_epoch.global_batch
        return self.last_batch != "keep" or self._size % whole == self._cursor.position % whole == 0

    def _for_keras(self) -> Iterator[Any]:
        """Like `iter(self)`, for Keras, which peeks at a dataset first and fails on empty loops."""
        if self._took_every_batch():
            self._resuming = False
        elif self._resumed_at.position and self._resumed_at.epoch == self.epoch:
            self._cursor, self._resuming = self._resumed_at, True
        return iter(self)


def make_prefetcher(
    dataset: Dataset,
    workers: int | None,
    processes: int,
    prefetch: int | None,
    timeout: float | None,
) -> Prefetcher:
    """Check `Loader`'s arguments about workers, and fill in their defaults."""
    if workers is None:
        local_ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        share = usable_cores() // max(int(local_ranks) if local_ranks.isdecimal() else 1, 1)
        workers = min(max(share, 1), _MOST_DEFAULT_WORKERS)
    threads, processes = _whole("workers", workers, 0), _whole("processes", processes, 0)
    makers = processes or threads
    if prefetch is None:
        prefetch = max(makers + 2 if makers else 0, dataset.steps_ahead)
    if timeout is None:
        timeout = DEFAULT_TIMEOUT if makers else 0
    if not timeout >= 0:
        raise UsageError(f"timeout is {timeout!r}. Give seconds, or 0 for no limit.")
    return Prefetcher(threads, processes, _whole("prefetch", prefetch, 0), timeout or math.inf)


def _whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number of {least} or more.")
    return as_index(value)
