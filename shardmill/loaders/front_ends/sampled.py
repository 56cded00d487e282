"""Epochs driven by a framework's own sampler or iterable dataset, resumed by replay."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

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


@dataclass
class _Progress:
    shared: Snapshot  # Both snapshots are from the start of the epoch.
    own: Snapshot
    taken: int = 0
    checksum: int = 0  # Of the indices taken.


class SampledEpochs:
    """Runs a framework loader's epochs, and tracks what a resume needs to replay one."""

    def __init__(self, prefetcher: Prefetcher) -> None:
        self.prefetcher = prefetcher
        self._progress: _Progress | None = None  # None between epochs.
        self._loaded: dict[str, Any] | None = None
        self._stand_in = generators.StandIn()
        self._loops = 0

    def begin(self, framework: Framework) -> Iterator[Any]:
        """Start an epoch. Random draws happen in the framework's order, so the shuffles match."""
        state, self._loaded = self._loaded, None
        self._loops += 1
        self._stand_in.give_way(framework.shared, state["shared_when_saved"] if state else None)
        repeating = bool(state and not state["between_epochs"])
        drawing = self._stand_in.drawing(framework.shared, everything=repeating)

        with drawing():
            progress = _Progress(
                generators.snapshot(framework.shared), generators.snapshot(framework.own)
            )
            sampled = iter(framework.sampler) if framework.sampler is not None else None
            seed = framework.draw_seed()
            first = list(islice(sampled, 1)) if sampled is not None else []
        batches = _drawn(first, sampled, drawing)
        if state:
            self._replay(framework, batches, progress, state)
        self._progress = progress
        tasks = (
            Fetch(seed, self._loops, n, batch) for n, batch in enumerate(batches, progress.taken)
        )
        fetcher = framework.fetcher(seed)
        if isinstance(fetcher, StreamFetcher) and not self.prefetcher.processes:
            fetcher.shared = framework.shared
        return self._run(fetcher, tasks, progress)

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

    def _run(self, fetcher: Fetcher, tasks: Iterator[Fetch], progress: _Progress) -> Iterator[Any]:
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
        self._stand_in.give_way(framework.shared, None)
        now = generators.snapshot(framework.shared) | self._stand_in.states()
        upcoming = _Progress(now, generators.snapshot(framework.own))
        return new_state(
            framework.name,
            self._identity(framework),
            **vars(self._progress or upcoming),
            between_epochs=self._progress is None,
            shared_when_saved=[*generators.digests(now).values()],
            rank=_rank(framework),
        )

    def load_state_dict(self, framework: Framework, state: Mapping[str, Any]) -> None:
        read_state(state, framework.name, self._identity(framework), "taken", "checksum", "rank")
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


def samplers_within(sampler: Any) -> list[Any]:
    """Return a batch sampler, the sampler that it wraps, and so on."""
    inner = getattr(sampler, "sampler", None)
    return (
        [] if sampler is None else [sampler, *samplers_within(None if inner is sampler else inner)]
    )


def epoch_counters(samplers: list[Any]) -> dict[str, Generator]:
    def counter(sampler: Any) -> Generator:
        return Generator(lambda: sampler.epoch, lambda value: setattr(sampler, "epoch", value))

    return {
        f"epoch {depth}": counter(sampler)
        for depth, sampler in enumerate(samplers)
        if type(vars(sampler).get("epoch") if hasattr(sampler, "__dict__") else None) is int
    }


class Resumable:
    """`state_dict`, `load_state_dict` and `stats` for a subclass of a framework's loader."""

    _epochs: SampledEpochs

    def _framework(self) -> Framework:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Return the batches taken so far and the sampler's random state, as a dict for JSON."""
        return self._epochs.state_dict(self._framework())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop continue from a `state_dict()`.

        Raises:
            UsageError: The state is damaged, or was saved with other data, batches or sampler.
        """
        self._epochs.load_state_dict(self._framework(), state)

    def stats(self) -> dict[str, float]:
        """Return timings as `Loader.stats` does. A user's `__getitem__` counts as reading."""
        return self._epochs.prefetcher.stats.summary()
