"""`Loader`: shuffled, sharded and resumable batches from any dataset that is read by index."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Literal

import numpy as np

from shardmill._errors import UsageError
from shardmill.loaders.as_dataloader import DataLoaderAttributes
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import ORDER_VERSION
from shardmill.loaders.order.steps import LAST_BATCH, Steps
from shardmill.loaders.progress import Cursor, Loop, Progress
from shardmill.loaders.ranks import (
    check_ranks_agree,
    check_single_process,
    choose_rank,
    find_group,
)
from shardmill.loaders.states import damaged_state, new_state, read_state
from shardmill.loaders.transforms.torchvision import warn_if_random
from shardmill.loaders.workers.arguments import make_prefetcher, whole_number
from shardmill.loaders.workers.batches import BatchMaker, Step
from shardmill.loaders.workers.prefetcher import Batches, Failed
from shardmill.loaders.workers.tensors import (
    as_tensors,
    device_to_pin_for,
    import_torch,
    pinned_array,
)

_RESTARTS_BEFORE_WARNING = 2
_SAMPLES_ORDERED_AT_ONCE = 2048  # The shuffle costs nearly as much for one sample as for these.


class Loader(DataLoaderAttributes):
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
            group, or else from the launcher's variables, or else they are 0 and 1. The group may
            be started after the loader is built.
        workers: The number of threads. The default is this rank's share of the cores. With 0, the
            calling thread makes each batch.
        processes: Use this many processes instead of threads.
        prefetch: How many batches are made ahead.
        timeout: Seconds to wait for one batch, or 0 for no limit. With workers the default is 1800.
            While storage is down, reads are retried for that long.
        last_batch: "keep" gives every sample once, "drop" gives only full batches, and "pad"
            gives full batches as `(batch, mask)`.
        cache_decoded: Keep decoded and resized images for later epochs and runs, in a file that
            the host's ranks share: True, a limit such as "50GB", a folder, or (folder, limit).
        tensors: "torch" gives tensors that share the arrays' memory.
        pin_memory: Put those tensors in pinned memory, for fast copies to an accelerator.

    Raises:
        UsageError: An argument is wrong, or the ranks cannot take equally many steps. A loop
            raises it if there are several processes and nothing tells this one's rank.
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
        tensors: Literal["torch"] | None = None,
        pin_memory: bool = False,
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
        self.batch_size, self.seed = (
            whole_number("batch_size", batch_size, 1),
            whole_number("seed", seed, 0),
        )
        _check_tensors(tensors, pin_memory)
        self._gives_tensors, self._pins = tensors is not None, pin_memory
        self._dataset = dataset = as_dataset(source)
        self._size = len(dataset)
        self._given_rank, self._found_rank = (rank, world_size), find_group()[:2]
        group = choose_rank(rank, world_size)
        self.rank, self.world_size = group.rank, group.size
        global_batch = self._steps(0).global_batch
        self._progress = Progress(global_batch, Cursor(0, 0, global_batch))
        operations = list(operations)
        self._maker = BatchMaker.of(dataset, self.seed, operations, collate_fn, cache_decoded)
        self._prefetcher = make_prefetcher(dataset, workers, processes, prefetch, timeout)
        if not processes:
            warn_if_random(operations)
        if not len(self):
            warnings.warn(
                f"{self._size:,} samples make no batch, so epochs are empty.", stacklevel=2
            )
        if group.gather and dataset.published_version is not None:
            check_ranks_agree(group, dataset.published_version, dataset.fingerprint)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_progress": copy(self._progress)}  # A copy moves on by itself.

    def __len__(self) -> int:
        """Return the number of steps in a whole epoch."""
        self._update_rank(required=False)
        return len(self._steps(0))

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 0. A finished loop advances it."""
        return self._progress.cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop give this epoch. If a loaded state is in it, its position is kept.

        It also applies to an iterator that has not given its first batch yet.
        """
        progress = self._progress
        if not (progress.is_resuming and epoch == self.epoch):
            progress.move_to(progress.beginning(whole_number("epoch", epoch, 0)))
        progress.attempts = 0

    def __iter__(self) -> Iterator[Any]:
        self._update_rank()
        progress = self._progress
        if not progress.is_resuming:
            # A loop that took every batch is finished, even if it never asked for another.
            if finished := self._took_every_batch():
                progress.attempts = 0
            progress.move_to(progress.beginning(self.epoch + finished))
            if self.shuffle and progress.attempts == _RESTARTS_BEFORE_WARNING:
                warnings.warn(
                    f"Epoch {self.epoch} keeps being restarted, so the same batches repeat. "
                    "Finish each loop, call set_epoch, or take steps from loader.repeat().",
                    stacklevel=2,
                )
        return Batches(self._run(self._tasks, progress.new_loop()))

    def repeat(self) -> Iterator[Any]:
        """Return an endless iterator of batches, from the current position on across epochs.

        Raises:
            UsageError: An epoch has no batch.
        """
        self._update_rank()
        if not len(self):
            raise UsageError('An epoch has no batch to repeat. Use last_batch="keep" or "pad".')
        return Batches(self._run(self._endless_tasks, self._progress.new_loop()))

    def indices(self, step: int, epoch: int | None = None) -> Indices:
        """Return the indices of this rank's samples at one step, with any padding.

        Args:
            step: Counted from 0 within the epoch.
            epoch: By default `loader.epoch`. After a finished loop that is already the next
                epoch, so leaving it out then gives a warning.

        Raises:
            IndexError: The epoch has no such step.
        """
        self._update_rank()
        if epoch is None and self._progress.has_just_finished:
            warnings.warn(
                f"The loop over epoch {self.epoch - 1} has ended, so these are the samples of "
                f"epoch {self.epoch}. Name the one that you mean: indices(step, epoch=...).",
                stacklevel=2,
            )
        start = self._progress.start_of(
            self.epoch if epoch is None else whole_number("epoch", epoch, 0)
        )
        skipped = -(-start.position // self._progress.global_batch)
        if step < skipped:
            start, skipped = start._replace(position=0), 0
        steps = self._steps(start.position)
        if not 0 <= step - skipped < len(steps):
            raise IndexError(f"There is no step {step}: this epoch has {skipped + len(steps)}.")
        return next(self._tasks_for(start, steps, [step - skipped])).indices

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, as a small dict that can be saved as JSON.

        It counts the batches that the trainer has taken, and is the same on every rank.
        """
        return new_state("Loader", self._identity(), **self._progress.cursor._asdict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop continue from a `state_dict()`, on any number of ranks and workers.

        Raises:
            UsageError: The state is damaged, or was saved with other data, `seed` or `shuffle`.
        """
        cursor = Cursor(*read_state(state, "Loader", self._identity(), *Cursor._fields))
        if cursor.position > self._size or not cursor.order_batch:
            raise damaged_state("position")
        self._update_rank(required=False)
        self._steps(cursor.position)  # Fail now if these ranks cannot share what is left.
        self._resume_at(cursor if cursor.position else self._progress.beginning(cursor.epoch))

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

    def _update_rank(self, *, required: bool = True) -> None:
        """Follow a process group that was started after this loader was built."""
        found = find_group()
        if found.name and found[:2] != self._found_rank:
            self.rank, self.world_size = choose_rank(*self._given_rank)[:2]
            self._found_rank = found[:2]
            self._progress.change_global_batch(self.batch_size * self.world_size)
        if required and not found.name and self.world_size == 1 and self._given_rank[1] is None:
            check_single_process()

    def _took_every_batch(self) -> bool:
        position = self._progress.cursor.position
        return position > 0 and not len(self._steps(position))

    def _resume_at(self, cursor: Cursor) -> None:
        self._progress.move_to(cursor, resuming=True)
        self._progress.attempts = 0

    def _from_step(self, epoch: int, step: int) -> Iterator[Any]:
        position = self._steps(0).boundary(step)
        self._resume_at(self._progress.beginning(epoch)._replace(position=position))
        return iter(self)

    def _steps(self, position: int) -> Steps:
        return Steps(self._size, self.batch_size, self.world_size, self.last_batch, position)

    def _tasks(self, start: Cursor) -> Iterator[Step]:
        steps = self._steps(start.position)
        numbers, at_once = range(len(steps)), max(1, _SAMPLES_ORDERED_AT_ONCE // self.batch_size)
        for first in numbers[::at_once]:
            yield from self._tasks_for(start, steps, numbers[first : first + at_once])

    def _endless_tasks(self, start: Cursor) -> Iterator[Step]:
        yield from self._tasks(start)
        for epoch in count(start.epoch + 1):
            yield from self._tasks(self._progress.beginning(epoch))

    def _tasks_for(self, start: Cursor, steps: Steps, numbers: Sequence[int]) -> Iterator[Step]:
        real = spans = [steps.positions(step, self.rank) for step in numbers]
        if self.last_batch == "pad":  # Padding wraps round to the epoch's first samples.
            firsts = (steps.boundary(step) + self.rank * self.batch_size for step in numbers)
            spans = [range(first, first + self.batch_size) for first in firsts]
        each = [np.arange(span.start, span.stop) for span in spans]
        order = self._dataset.sample_order(self.shuffle, self.seed, start.order_batch)
        joined = np.concatenate(each)
        left = order.indices(start.epoch, joined if spans is real else joined % self._size)
        for step, positions, kept in zip(numbers, each, real, strict=True):
            indices, left = left[: len(positions)], left[len(positions) :]
            yield Step(start.epoch, positions, indices, len(kept), steps.boundary(step + 1))

    def _run(self, tasks: Callable[[Cursor], Iterator[Step]], loop: Loop) -> Iterator[Any]:
        maker, start = self._maker_for_this_loop(), self._progress.begin(loop)
        with closing(self._prefetcher.run(maker, tasks(start))) as made:
            for task, batch in made:
                if isinstance(batch, Failed):
                    yield batch
                    continue
                self._progress.advance(loop, task.epoch, task.position_after)
                yield self._with_mask(task, batch)
                del batch  # Let the trainer free it before the next one is made.
        self._progress.finish(loop)

    def _maker_for_this_loop(self) -> BatchMaker:
        """Look for the accelerator only now, because a trainer chooses it after building us."""
        device = device_to_pin_for() if self._pins else None
        if self._gives_tensors:
            self._prefetcher.finish = partial(as_tensors, pinned_for=device)
        if device is None or self._prefetcher.processes:
            return self._maker
        return replace(self._maker, allocate=partial(pinned_array, device))

    def _with_mask(self, task: Step, batch: Any) -> Any:
        if self.last_batch != "pad":
            return batch
        return batch, self._prefetcher.finish(np.arange(self.batch_size) < task.real)

    def _example(self) -> tuple[Any, int]:
        """Make the first batch without moving the cursor, and return it with its row count."""
        task = next(self._tasks(self._progress.beginning(0)))
        return self._with_mask(task, self._maker.make(task)), len(task.indices)

    def _has_only_full_batches(self) -> bool:
        whole, position = self._progress.global_batch, self._progress.cursor.position
        return self.last_batch != "keep" or self._size % whole == position % whole == 0

    def _for_keras(self) -> Iterator[Any]:
        """Like `iter(self)`, for Keras, which peeks at a dataset first and fails on empty loops."""
        if self._took_every_batch():
            self._progress.is_resuming = False
        elif (start := self._progress.start_of(self.epoch)).position:
            self._resume_at(start)
        return iter(self)


def _check_tensors(tensors: Any, pin_memory: bool) -> None:
    if tensors not in (None, "torch"):
        raise UsageError(f'tensors is {tensors!r}. Give "torch", or None for NumPy arrays.')
    if pin_memory and not tensors:
        raise UsageError('Only tensors can be pinned. Give tensors="torch" with pin_memory.')
    if tensors:
        import_torch()
