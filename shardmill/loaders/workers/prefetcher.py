"""The bounded queue that makes batches ahead of the trainer and returns them in order."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from shardmill._errors import LoaderError
from shardmill.loaders.timing import Stats
from shardmill.loaders.workers.pools import (
    CallerPool,
    Maker,
    Pool,
    ThreadPool,
    Ticket,
    TimedBatch,
    unchanged,
)

Task = TypeVar("Task")

_POLL_SECONDS = 1.0  # How often a waiting trainer checks that the worker is alive.


class Failed(NamedTuple):
    """Stands in for a batch in which a sample raised an error. Later batches still follow."""

    error: BaseException


class Batches:
    """A loop's iterator. Unlike a generator, it never looks finished just because it raised."""

    def __init__(self, batches: Iterator[Any], length: Callable[[], int] | None = None) -> None:
        self._batches, self._length = batches, length
        self._broken_by: str | None = None

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("This loop has no length.")
        return self._length()

    def __bool__(self) -> bool:
        return True

    def __next__(self) -> Any:
        if self._broken_by:
            raise LoaderError(f"This loop was ended by {self._broken_by}. Start another.")
        try:
            batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._broken_by = repr(error)
            raise
        if isinstance(batch, Failed):
            del self  # Or the traceback would keep the workers alive.
            raise batch.error
        return batch


@dataclass
class Prefetcher:
    """Runs a `Maker` on tasks, in threads, in processes or in the caller."""

    threads: int = 0
    processes: int = 0  # With neither, the caller makes each batch.
    prefetch: int = 1  # Batches being made or ready, besides the one that the trainer holds.
    timeout: float = math.inf
    persistent: bool = False  # Keep the workers, and their first maker, between loops.
    context: Any = None
    finish: Callable[[Any], Any] = unchanged  # Runs on each batch, in the trainer's process.
    stats: Stats = field(default_factory=Stats)
    _idle_pool: Pool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_pool": None}

    def run(
        self, maker: Maker, tasks: Iterable[Task], first_number: int = 0
    ) -> Generator[tuple[Task, Any], None, None]:
        """Yield each task with its batch, or with `Failed`, in the tasks' order."""
        pool, self._idle_pool = self._idle_pool or self._start(maker), None
        tickets = ((task, pool.submit(n, task)) for n, task in enumerate(tasks, first_number))
        healthy = False
        try:
            asked = perf_counter()
            queue = deque(islice(tickets, self.prefetch))
            while queue or (queue := deque(islice(tickets, 1))):
                task, ticket = queue.popleft()
                try:
                    batch, seconds = self._wait(maker, task, ticket)
                except LoaderError as error:
                    if error.__cause__ is None:  # A timeout or dead workers, not one sample.
                        raise
                    batch, seconds = Failed(error), {}
                queue.extend(islice(tickets, self.prefetch - len(queue)))
                self.stats.add(seconds, perf_counter() - asked)
                yield task, batch
                del batch, ticket
                asked = perf_counter()
            healthy = True
        except GeneratorExit:
            healthy = True
            raise
        finally:
            if healthy and self.persistent and self._idle_pool is None:
                self._idle_pool = pool
            else:
                pool.close()

    def _start(self, maker: Maker) -> Pool:
        if self.processes:
            from shardmill.loaders.workers.processes import ProcessPool

            return ProcessPool(maker, self.processes, self.finish, self.context)
        if self.threads or self.timeout < math.inf:  # A timeout needs a second thread.
            return ThreadPool(maker, self.threads or 1, self.finish)
        return CallerPool(maker, self.finish)

    def _wait(self, maker: Maker, task: Any, ticket: Ticket) -> TimedBatch:
        deadline = perf_counter() + self.timeout
        while (made := ticket(min(_POLL_SECONDS, max(deadline - perf_counter(), 0)))) is None:
            if perf_counter() >= deadline:
                raise LoaderError(
                    f"The loader timed out after {self.timeout:g} seconds waiting for "
                    f"{maker.describe(task)}. Look for a stuck read or a logged storage error, "
                    "or raise `timeout`."
                )
        return made
