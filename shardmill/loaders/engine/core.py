"""The bounded, in-order queue that every loader runs on."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any, TypeVar

from shardmill._errors import LoaderError
from shardmill.loaders.engine.pools import CallerPool, Made, Maker, Pool, ThreadPool, Ticket
from shardmill.loaders.engine.timing import Stats

Task = TypeVar("Task")

_LOOK_SECONDS = 1.0  # How often a wait looks at its worker's health.


def _unchanged(batch: Any) -> Any:
    return batch


@dataclass
class Engine:
    threads: int = 0
    processes: int = 0  # With neither, the caller makes each batch.
    prefetch: int = 1  # Batches in the making or ready, besides the trainer's.
    timeout: float = math.inf
    persistent: bool = False  # Keep the workers, and their first maker, between loops.
    context: Any = None
    finish: Callable[[Any], Any] = _unchanged  # Runs on each batch, in the trainer's process.
    stats: Stats = field(default_factory=Stats)
    _kept: Pool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def run(
        self, maker: Maker, tasks: Iterable[Task], first_number: int = 0
    ) -> Generator[tuple[Task, Any], None, None]:
        pool, self._kept = self._kept or self._start(maker), None
        tickets = ((task, pool.submit(n, task)) for n, task in enumerate(tasks, first_number))
        healthy = False
        try:
            asked = perf_counter()
            queue = deque(islice(tickets, self.prefetch))
            while queue or (queue := deque(islice(tickets, 1))):
                task, ticket = queue.popleft()
                batch, seconds = self._wait(maker, task, ticket)
                if isinstance(pool, CallerPool):
                    batch = self.finish(batch)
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
            if healthy and self.persistent and self._kept is None:
                self._kept = pool
            else:
                pool.close()

    def _start(self, maker: Maker) -> Pool:
        if self.processes:
            from shardmill.loaders.engine.processes import ProcessPool

            return ProcessPool(maker, self.processes, self.finish, self.context)
        if self.threads or self.timeout < math.inf:  # Only another thread can be given up on.
            return ThreadPool(maker, self.threads or 1, self.finish)
        return CallerPool(maker)

    def _wait(self, maker: Maker, task: Any, ticket: Ticket) -> Made:
        deadline = perf_counter() + self.timeout
        while (made := ticket(min(_LOOK_SECONDS, max(deadline - perf_counter(), 0)))) is None:
            if perf_counter() >= deadline:
                raise LoaderError(
                    f"The loader timed out after {self.timeout:g} seconds waiting for "
                    f"{maker.describe(task)}. Look for a stuck read, or raise `timeout`."
                )
        return made
