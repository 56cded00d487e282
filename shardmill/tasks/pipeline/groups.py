"""Sending several quick tasks to a cluster as one, since each trip there costs up to 0.1 s."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from shardmill.tasks.model.parts import Task

_SECONDS_A_GROUP = 2.0
_MOST_IN_A_GROUP = 64


@dataclass(frozen=True)
class Group:
    first: int  # Its first task's index among all.
    tasks: Sequence[Task[Any]]

    @property
    def verb(self) -> str:
        return self.tasks[0].verb

    @property
    def name(self) -> str:
        return self.tasks[0].name + f", and {len(self.tasks) - 1} more" * (len(self.tasks) > 1)

    def run(self) -> tuple[int, list[Any], float]:
        began = time.perf_counter()
        return self.first, [task.run() for task in self.tasks], time.perf_counter() - began


class Grouping:
    """Sizes each group by how long the latest tasks took, so slow tasks always go alone."""

    def __init__(self, in_flight: Callable[[], int]) -> None:
        self._in_flight, self._seconds = in_flight, deque[float](maxlen=5)

    def groups(self, tasks: Sequence[Task[Any]]) -> Iterator[Group]:
        first = 0
        while first < len(tasks):
            each = statistics.median(self._seconds or [_SECONDS_A_GROUP])
            # Groups shrink towards the end, so that no worker is left with a long one.
            share = (len(tasks) - first) // (2 * self._in_flight())
            size = max(1, min(int(_SECONDS_A_GROUP / each), share, _MOST_IN_A_GROUP))
            yield (group := Group(first, _with_one_verb(tasks[first : first + size])))
            first += len(group.tasks)

    def results(self, outcome: tuple[int, list[Any], float]) -> Iterator[tuple[int, Any]]:
        """Given what a group's `run` returned, yield each of its tasks' index and result."""
        first, results, seconds = outcome
        self._seconds.append(max(seconds / len(results), 1e-6))
        return enumerate(results, first)


def _with_one_verb(tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
    return [*takewhile(lambda task: task.verb == tasks[0].verb, tasks)]
