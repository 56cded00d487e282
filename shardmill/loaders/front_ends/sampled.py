"""Epochs driven by a framework's own sampler or iterable dataset, resumed by replay."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from shardmill._errors import UsageError
from shardmill.loaders.datasets.wrapper import as_dataset
from shardmill.loaders.front_ends import generators
from shardmill.loaders.front_ends.fetchers import (
    Exhausted,
    Fetch,
    Fetcher,
    StreamFetcher,
    plain_indices,
)
from shardmill.loaders.front_ends.generators import Generator, Snapshot
from shardmill.loaders.front_ends.samplers import EpochListener
from shardmill.loaders.ranks import find_group
from shardmill.loaders.states import damaged_state, new_state, read_state
from shardmill.loaders.workers.prefetcher import Failed, Prefetcher

_END = object()


@dataclass(frozen=True)
class Framework:
    """A front end's arguments, as they are when a loop starts."""

    name: str
    dataset: Any
    sampler: Any  # Yields the indices of each batch; None for an iterable dataset.
    batch_size: int | None
    shared: dict[str, Generator]  # The global generators, which the trainer draws from too.
    own: dict[str, Generator]  # The generators and epoch counters of the loader and its samplers.
    rank: int | None  # The sampler's rank, if it has one.
    draw_seed: Callable[[], int]
    fetcher: Callable[[int], Fetcher]
    epoch_keeper: Any = None  # Its `epoch` is what the trainer last gave to `set_epoch`.

    @property
    def told_epoch(self) -> int | None:
        return getattr(self.epoch_keeper, "epoch", None)


@dataclass
class _Progress:
    shared: Snapshot  # Both snapshots are from the start of the epoch.
    own: Snapshot
    taken: int = 0
    checksum: int = 0  # Of the indices taken.


class _Epoch(NamedTuple):
    progress: _Progress
    seed: int
    indices: Iterator[Any]  # Of each batch that is still to come.


class SampledEpochs:
    """Runs a framework loader's epochs, and tracks what a resume needs to replay one."""

    def __init__(self, prefetcher: Prefetcher) -> None:
        self.prefetcher = prefetcher
        self._progress: _Progress | None = None  # None between epochs.
        self._loaded: dict[str, Any] | None = None
        self._stand_in = generators.StandIn()
        self._loops = 0
        self._epoch: int | None = None  # As the trainer last told it, when a loop or state began.
        self._knows_the_past = False  # Whether a loop has run, or a state was loaded.
        self._seeds_by_epoch = False

    def begin(self, framework: Framework) -> Iterator[Any]:
        """Start a loop. Random draws happen in the framework's order, so the shuffles match."""
        keeper, saved, told = framework.epoch_keeper, self._epoch, framework.told_epoch
        if self._loaded and keeper is not None and told is None:
            keeper.epoch = saved  # The listener did not exist yet when the state was loaded.
        is_later = saved is not None and told is not None and told > saved
        if is_later and self._loaded and not self._loaded["between_epochs"]:
            # The trainer has left the saved epoch. Later shuffles depend on that epoch's draws.
            keeper.epoch = saved
            self._leave(self._open(framework), self.prefetcher.prefetch or 1)
            keeper.epoch = told
        return self._run(framework, self._open(framework))

    def _open(self, framework: Framework) -> _Epoch:
        state, self._loaded = self._loaded, None
        self._give_way(framework, state["shared_when_saved"] if state else None)
        repeating = bool(state and not state["between_epochs"])
        drawing = self._stand_in.drawing(framework.shared, everything=repeating)
        if self._seeds_by_epoch and framework.told_epoch != self._epoch:
            drawing = generators.for_epoch(framework.shared, framework.own, framework.told_epoch)

        with drawing():
            progress = _Progress(
                generators.snapshot(framework.shared), generators.snapshot(framework.own)
            )
            sampled = iter(framework.sampler) if framework.sampler is not None else None
            seed = framework.draw_seed()
            first = list(islice(sampled, 1)) if sampled is not None else []
        indices = _drawn(first, sampled, drawing)
        if state:
            self._replay(framework, indices, progress, state)
        self._progress, self._epoch = progress, framework.told_epoch
        return _Epoch(progress, seed, indices)

    def _give_way(self, framework: Framework, when_saved: Any) -> None:
        # Lightning restores no generator, so its real ones would repeat the first epochs' orders.
        is_told = framework.told_epoch is not None
        in_trainer = is_told and isinstance(framework.epoch_keeper, EpochListener)
        self._stand_in.give_way(framework.shared, when_saved, to_draws=not in_trainer)

    def _leave(self, epoch: _Epoch, read_ahead: int) -> None:
        """Ask the sampler for as many batches as the saved run had asked for."""
        deque(islice(epoch.indices, read_ahead), maxlen=0)

    def _as_told(self, framework: Framework, epoch: _Epoch) -> _Epoch:
        """Follow a `set_epoch` that came after `iter`, as Lightning's does."""
        opened, told, taken = self._epoch, framework.told_epoch, epoch.progress.taken
        keeper = framework.epoch_keeper
        if told == opened or epoch.progress is not self._progress:
            return epoch
        if taken and (opened is not None or taken == _length(framework.sampler)):
            # The loaded state's epoch is over. Older states name none, so judge by their steps.
            self._leave(epoch, self.prefetcher.prefetch)
            return self._open(framework)
        if told and not self._knows_the_past:
            # The run was resumed without a state. Its seed would repeat its first epochs' orders.
            self._seeds_by_epoch = True
        elif isinstance(keeper, EpochListener) and (taken or not keeper.samplers_own):
            self._epoch = told  # The order does not depend on it.
            return epoch
        return self._open(framework)

    def _replay(
        self,
        framework: Framework,
        batches: Iterator[Any],
        progress: _Progress,
        state: dict[str, Any],
    ) -> None:
        progress.taken = state["taken"]
        if framework.sampler is None:
            return
        for indices in islice(batches, progress.taken):
            progress.checksum = _extend_checksum(progress.checksum, indices)
        if state["rank"] == _rank(framework) and progress.checksum != state["checksum"]:
            raise UsageError(
                "The sampler does not repeat the order that the state was saved in. Build it with "
                "the same arguments and seed, and call its set_epoch as before."
            )

    def _run(self, framework: Framework, epoch: _Epoch) -> Iterator[Any]:
        progress, seed, indices = self._as_told(framework, epoch)
        self._loops, self._knows_the_past = self._loops + 1, True
        tasks = map(partial(Fetch, seed, self._loops), count(progress.taken), indices)
        fetcher = framework.fetcher(seed)
        if isinstance(fetcher, StreamFetcher) and not self.prefetcher.processes:
            fetcher.shared = framework.shared
        workers = max(self.prefetcher.processes, 1)
        recent: deque[bool] = deque(maxlen=workers)
        with closing(self.prefetcher.run(fetcher, tasks, progress.taken)) as made:
            for task, batch in made:
                recent.append(batch is Exhausted)
                if recent.count(True) == workers:
                    break
                if isinstance(batch, Failed):
                    yield _with_original_error(batch.error)  # It counts only if the loop goes on.
                if batch is not Exhausted:
                    progress.taken = task.number + 1
                    progress.checksum = _extend_checksum(progress.checksum, task.indices)
                    if not isinstance(batch, Failed):
                        yield batch
        if self._progress is progress:
            self._progress = None

    def state_dict(self, framework: Framework) -> dict[str, Any]:
        if self._loaded:
            return dict(self._loaded)
        self._give_way(framework, None)
        now = generators.snapshot(framework.shared) | self._stand_in.states()
        upcoming = _Progress(now, generators.snapshot(framework.own))
        # A sampler's own epoch is among its counters already.
        has_epoch = isinstance(framework.epoch_keeper, EpochListener) and self._epoch is not None
        return new_state(
            framework.name,
            self._identity(framework),
            **vars(self._progress or upcoming),
            between_epochs=self._progress is None,
            shared_when_saved=[*generators.digests(now).values()],
            rank=_rank(framework),
            **({"epoch": self._epoch} if has_epoch else {}),
        )

    def load_state_dict(self, framework: Framework, state: Mapping[str, Any]) -> None:
        read_state(state, framework.name, self._identity(framework), "taken", "checksum", "rank")
        if type(state.get("epoch", 0)) is not int:
            raise damaged_state("epoch")
        for key, expected in (("shared", framework.shared), ("own", framework.own)):
            if not isinstance(state.get(key), Mapping):
                raise damaged_state(key)
            if state[key].keys() != expected.keys():
                raise UsageError(
                    "The state was saved with another sampler or generator. "
                    "Build the loader as it was when the state was saved."
                )
        self._loaded, self._progress = dict(state), None
        self._stand_in = generators.StandIn(
            dict(state["shared"]), generators.digests(generators.snapshot(framework.shared))
        )
        generators.restore(framework.own, state["own"])
        if isinstance(framework.epoch_keeper, EpochListener):
            framework.epoch_keeper.epoch = state.get("epoch")
        self._epoch = state.get("epoch", framework.told_epoch)
        self._knows_the_past, self._seeds_by_epoch = True, False

    def _identity(self, framework: Framework) -> dict[str, Any]:
        if framework.sampler is None:  # Its batches depend on how many copies of it there are.
            return {
                "batch_size": framework.batch_size,
                "num_workers": max(self.prefetcher.processes, 1),
            }
        return {
            "samples": _length(framework.dataset),
            "content": as_dataset(framework.dataset).fingerprint,
            "batch_size": framework.batch_size,
            "batches": _length(framework.sampler),
        }


def _with_original_error(error: BaseException) -> Failed:
    """Unwrap the dataset's own error, since users of the frameworks' loaders catch that type."""
    cause = error.__cause__
    if cause is None or isinstance(cause, StopIteration):
        return Failed(error)
    cause.add_note(str(error).partition(" failed: ")[0] + " failed.")
    return Failed(cause)


def _drawn(
    first: list[Any], rest: Iterator[Any] | None, drawing: generators.Drawing
) -> Iterator[Any]:
    if rest is None:
        yield from (None for _ in count())
        return
    yield from first
    while True:
        with drawing():
            indices = next(rest, _END)
        if indices is _END:
            return
        yield indices


def _extend_checksum(checksum: int, indices: Any) -> int:
    return zlib.crc32(repr(plain_indices(indices)).encode(), checksum)


def _rank(framework: Framework) -> int:
    return find_group().rank if framework.rank is None else framework.rank


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None
