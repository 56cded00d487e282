"""`Loader`."""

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
from shardmill.loaders.datasets.base import Source, content_id, order_for
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import ORDER_VERSION
from shardmill.loaders.order.steps import LAST_BATCH, Steps
from shardmill.loaders.ranks import check_ranks_agree, choose_rank
from shardmill.loaders.states import damaged_state, new_state, read_state
from shardmill.loaders.workers.batches import BatchMaker, Step, sample_operations
from shardmill.loaders.workers.core import Batches, Engine, Failed
from shardmill.loaders.workers.first_steps import with_first_steps

DEFAULT_TIMEOUT = 1800
_MOST_DEFAULT_WORKERS = 16  # Each holds a batch in memory.
_STARTS_BEFORE_WARNING = 3


class _Cursor(NamedTuple):
    epoch: int
    position: int  # Samples of the epoch that the trainers have consumed, over all ranks.
    order_batch: int  # The global batch size that the epoch began with, which shapes its order.


class Loader:
    """Batches from any source with `__len__` and `__getitem__`. One `for` loop is one epoch.

    A batch depends only on the source, `seed`, the epoch and its place in it. For one global
    batch size, the ranks' batches joined are the same on any number of ranks and workers.

    Args:
        batch_size: For one rank.
        operations: Applied to each sample in turn: functions, or objects with `map(sample)` or
            `random_map(sample, rng)`.
        collate_fn: Makes a batch from a list of samples. By default they become NumPy arrays.
        rank, world_size: By default those of an initialised torch, Paddle or JAX process group,
            else torchrun's variables, else 0 and 1.
        workers: Threads; by default this rank's share of the cores. With 0 the caller works.
        processes: Use this many processes instead of threads.
        prefetch: How many batches are made ahead.
        timeout: Seconds to wait for one batch; 0 for no limit. With workers the default is 1800.
        last_batch: "keep" gives every sample once, "drop" gives only full batches, and "pad"
            gives full batches as `(batch, mask)`.
        cache_decoded: Keep decoded and resized images for later epochs and runs, in a file that
            the host's ranks share: True, a limit such as "50GB", a folder, or (folder, limit).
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
        self._size = len(source)
        self._whole_epoch = self._steps(0)
        reading, operations = with_first_steps(source, operations, cache_decoded)
        steps = sample_operations(operations, collated_by_us=collate_fn is None)
        self._maker = BatchMaker(reading, self.seed, steps, collate_fn)
        self._engine = make_engine(source, workers, processes, prefetch, timeout)
        if not len(self):
            warnings.warn(
                f"{self._size:,} samples make no batch, so epochs are empty.", stacklevel=2
            )
        if group.gather and isinstance(source, Source) and source._version_number is not None:
            check_ranks_agree(group, source._version_number, source._content_id)

        self._cursor = self._beginning(0)
        self._resumed_at = self._cursor  # Steps after this point may be off the usual grid.
        self._resuming = False
        self._loop = object()  # Only the newest loop moves the cursor.
        self._starts = 0

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        return len(self._whole_epoch)

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """The next loop gives this epoch. Naming the epoch of a loaded state keeps its place."""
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
        return Batches(self._run(self._tasks(self._cursor), self._take_over()))

    def repeat(self) -> Iterator[Any]:
        """Batches without end, across epochs, from wherever the loader stands."""
        if not len(self):
            raise UsageError('An epoch has no batch to repeat. Use last_batch="keep" or "pad".')
        first = self._cursor
        cursors = (self._beginning(e) if e > first.epoch else first for e in count(first.epoch))
        tasks = (task for at in cursors for task in self._tasks(at))
        return Batches(self._run(tasks, self._take_over()))

    def indices(self, step: int) -> Indices:
        """The samples that this rank gets at `step` of the current epoch, padding included."""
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
        """What the trainer has consumed, as JSON. It is the same on every rank."""
        return new_state("Loader", self._identity(), **self._cursor._asdict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop continues from `state`, on any number of ranks and workers."""
        cursor = _Cursor(*read_state(state, "Loader", self._identity(), *_Cursor._fields))
        if cursor.position > self._size or not cursor.order_batch:
            raise damaged_state("position")
        self._steps(cursor.position)  # Fail now if these ranks cannot share what is left.
        self._move_to(cursor if cursor.position else self._beginning(cursor.epoch))
        self._resuming, self._starts = True, 0

    def stats(self) -> dict[str, float]:
        """Seconds so far: the workers' by stage, added up, and the trainer's spent waiting."""
        return self._engine.stats.summary()

    def _identity(self) -> dict[str, Any]:
        return {
            "order_version": ORDER_VERSION,
            "samples": self._size,
            "content": content_id(self.source),
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    def _took_every_batch(self) -> bool:
        return self._cursor.position > 0 and not len(self._steps(self._cursor.position))

    def _beginning(self, epoch: int) -> _Cursor:
        return _Cursor(epoch, 0, self._whole_epoch.global_batch)

    def _move_to(self, cursor: _Cursor) -> None:
        self._cursor = self._resumed_at = cursor
        self._take_over()

    def _take_over(self) -> object:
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
        order = order_for(self.source, self._size, self.shuffle, self.seed, start.order_batch)
        indices = order.indices(start.epoch, positions % self._size)
        return Step(start.epoch, positions, indices, len(real), steps.boundary(step + 1))

    def _run(self, tasks: Iterator[Step], loop: object) -> Iterator[Any]:
        with closing(self._engine.run(self._maker, tasks)) as made:
            for task, batch in made:
                if isinstance(batch, Failed):
                    yield batch
                    continue
                if loop is self._loop:
                    same = task.epoch == self.epoch
                    cursor = self._cursor if same else self._beginning(task.epoch)
                    self._cursor = cursor._replace(position=task.position_after)
                yield self._with_mask(task, batch)
                del batch  # Only the trainer decides how long it lives.
        if loop is self._loop:
            self._move_to(self._beginning(self.epoch + 1))
            self._starts = 0

    def _with_mask(self, task: Step, batch: Any) -> Any:
        return (
            (batch, np.arange(self.batch_size) < task.real) if self.last_batch == "pad" else batch
        )

    def _example(self) -> tuple[Any, int]:
        """A batch made on the side, and its rows."""
        task = self._task(self._beginning(0), self._whole_epoch, 0)
        return self._with_mask(task, self._maker.make(task)), len(task.indices)

    def _has_only_full_batches(self) -> bool:
        whole = self._whole_epoch.global_batch
        return self.last_batch != "keep" or self._size % whole == self._cursor.position % whole == 0

    def _for_keras(self) -> Iterator[Any]:
        """Keras peeks at a dataset before it starts, and cannot take a pass with no batch."""
        if self._took_every_batch():
            self._resuming = False
        elif self._resumed_at.position and self._resumed_at.epoch == self.epoch:
            self._cursor, self._resuming = self._resumed_at, True
        return iter(self)


def make_engine(
    source: Any, workers: int | None, processes: int, prefetch: int | None, timeout: float | None
) -> Engine:
    if workers is None:
        local_ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        share = usable_cores() // max(int(local_ranks) if local_ranks.isdecimal() else 1, 1)
        workers = min(max(share, 1), _MOST_DEFAULT_WORKERS)
    threads, processes = _whole("workers", workers, 0), _whole("processes", processes, 0)
    makers = processes or threads
    if prefetch is None:
        wanted = source._steps_ahead if isinstance(source, Source) else 0
        prefetch = max(makers + 2 if makers else 0, wanted)
    if timeout is None:
        timeout = DEFAULT_TIMEOUT if makers else 0
    if not timeout >= 0:
        raise UsageError(f"timeout is {timeout!r}. Give seconds, or 0 for no limit.")
    return Engine(threads, processes, _whole("prefetch", prefetch, 0), timeout or math.inf)


def _whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number of {least} or more.")
    return as_index(value)
