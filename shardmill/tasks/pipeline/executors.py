"""An executor decides where the steps and the parts of a run take place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from shardmill._threads import thread_pool, usable_cores, within_memory
from shardmill.storage.retries import with_retries
from shardmill.tasks.model.parts import Task
from shardmill.tasks.model.progress import Progress

T = TypeVar("T")

_CHECK_SECONDS = 1


class Executor(Protocol):
    def step(self, name: str, work: Callable[[], T]) -> T:
        """Run one step in this process, and retry it after a storage error that may pass."""

    def parts(self, jobs: Sequence[Task[T]], workers: int | None) -> Iterator[tuple[int, T]]:
        """Yield each job's index and outcome as it finishes."""


class Pending(Protocol):
    def add_done_callback(self, fn: Callable[[Any], None], /) -> None: ...

    def result(self) -> Any: ...


def default_workers() -> int:
    # More than the cores, since each part also waits for storage.
    return within_memory(usable_cores() + min(usable_cores(), 8))


def run_bounded(
    submit: Callable[[T], Pending],
    jobs: Iterable[T],
    workers: Callable[[], int],
    check_alive: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, Any]]:
    """Keep `workers()` jobs running. After a failure none starts, and the running ones finish.

    `check_alive` raises if the running jobs never will finish.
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


@dataclass(frozen=True)
class PlanningTasks:
    """Runs the tasks that planning needs, such as scans, and shows their progress."""

    executor: Executor
    workers: int | None
    progress: Progress

    def __call__(self, tasks: Sequence[Task[T]], stage: str) -> list[T]:
        results = {}
        if tasks:
            self.progress.stage(stage, len(tasks), "pieces")
            for index, result in self.executor.parts(tasks, self.workers):
                results[index] = result
                self.progress.advance(1)
            self.progress.stage("Planning")
        return [results[index] for index in range(len(tasks))]


class ThreadExecutor:
    """Threads in this process, with no Prefect."""

    def step(self, name: str, work: Callable[[], T]) -> T:
        return with_retries(work)

    def parts(self, jobs: Sequence[Task[T]], workers: int | None) -> Iterator[tuple[int, T]]:
        count = workers or default_workers()
        with thread_pool(count) as pool:
            yield from run_bounded(
                lambda job: pool.submit(with_retries, job.run), jobs, lambda: count
            )
