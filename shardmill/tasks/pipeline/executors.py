"""Where the steps of a publish run."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from shardmill._threads import usable_cores
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.retries import with_retries
from shardmill.tasks.model.progress import Progress

T = TypeVar("T")

_CHECK_SECONDS = 1


class Task(Protocol):
    """Work that may run on another machine. It and its result are small."""

    @property
    def name(self) -> str: ...

    @property
    def verb(self) -> str: ...

    @property
    def dataset(self) -> Storage: ...

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        """One that it reads, if it reads the source."""

    def run(self) -> Any: ...


class Engine(Protocol):
    def step(self, name: str, work: Callable[[], T]) -> T: ...

    def parts(self, jobs: Sequence[Task], workers: int | None) -> Iterator[tuple[int, Any]]:
        """Yield each job's index and outcome as it finishes."""


class Pending(Protocol):
    def add_done_callback(self, fn: Callable[[Any], None], /) -> None: ...

    def result(self) -> Any: ...


def default_workers() -> int:
    # More than the cores, since each part also waits for storage.
    return usable_cores() + min(usable_cores(), 8)


def run_bounded(
    submit: Callable[[Task], Pending],
    jobs: Sequence[Task],
    workers: Callable[[], int],
    check_alive: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, Any]]:
    """Keep `workers()` jobs running. After a failure none starts, and the running ones finish.

    `check_alive` raises if those never will.
    """
    finished: SimpleQueue[int] = SimpleQueue()
    running: dict[int, Pending] = {}

    def notify(index: int, _: object) -> None:
        finished.put(index)

    def next_finished() -> tuple[int, Any]:
        while True:
            try:
                index = finished.get(timeout=_CHECK_SECONDS)
                break
            except Empty:
                try:
                    check_alive()
                except Exception:
                    running.clear()
                    raise
        return index, running.pop(index).result()

    try:
        for index, job in enumerate(jobs):
            while len(running) >= workers():
                yield next_finished()
            running[index] = submit(job)
            running[index].add_done_callback(partial(notify, index))
        while running:
            yield next_finished()
    except Exception:
        while running:
            with suppress(Exception):  # The first failure is the one reported.
                next_finished()
        raise


def run_all(
    tasks: Sequence[Task], engine: Engine, workers: int | None, progress: Progress, stage: str
) -> list[Any]:
    """The results, in order, of tasks that planning needs."""
    results = {}
    if tasks:
        progress.stage(stage, len(tasks), "pieces")
        for index, result in engine.parts(tasks, workers):
            results[index] = result
            progress.advance(1)
        progress.stage("Planning")
    return [results[index] for index in range(len(tasks))]


class DirectEngine:
    """Threads in this process, with no Prefect."""

    def step(self, name: str, work: Callable[[], T]) -> T:
        return with_retries(work)

    def parts(self, jobs: Sequence[Task], workers: int | None) -> Iterator[tuple[int, Any]]:
        count = workers or default_workers()
        with ThreadPoolExecutor(count, thread_name_prefix="shardmill-part") as pool:
            yield from run_bounded(
                lambda job: pool.submit(with_retries, job.run), jobs, lambda: count
            )
