"""Bounded work on threads, within the cores and memory that this process may use."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

import proclimits

from shardmill._spelling import inherit_spelling

In = TypeVar("In")
Out = TypeVar("Out")

_BYTES_A_WORKER = 2**28  # With its share of what a run takes beside its workers.
_inherited: list[ContextVar[Any]] = []


def usable_memory() -> int:
    """Return the cgroup's limit in bytes, or the host's memory if it has none."""
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def within_memory(workers: int) -> int:
    return max(min(workers, usable_memory() // _BYTES_A_WORKER), 1)


def usable_cores() -> int:
    """Count the cores that the cgroup's quota allows, and that there is memory to keep busy."""
    quota = proclimits.get_cpu_limit() or math.inf
    return within_memory(math.ceil(min(_visible_cores(), quota)))


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def limit_library_threads() -> None:
    """Size the pools of the libraries that count the host's cores, before they are imported.

    Call it only in a process that is shardmill's own. OpenCV and obstore read the quota themselves.
    """
    if (cores := usable_cores()) < _visible_cores():
        # pyarrow and BLAS read the first.
        for name in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
            os.environ.setdefault(name, str(cores))


def inherited_by_pools(variable: ContextVar[In]) -> ContextVar[In]:
    """Give the threads of each later pool the value that the pool's maker has for `variable`."""
    _inherited.append(variable)
    return variable


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Make a pool whose threads spell options in messages as the calling thread does."""
    set_spelling, values = inherit_spelling(), {name: name.get() for name in _inherited}

    def inherit() -> None:
        set_spelling()
        for variable, value in values.items():
            variable.set(value)

    return ThreadPoolExecutor(threads, "shardmill", initializer=inherit)


def ordered_map(
    function: Callable[[In], Out], items: Iterable[In], threads: int
) -> Generator[Out, None, None]:
    """Map `function` over `items` on threads, in order, reading `items` only a little ahead."""
    if threads <= 1:
        yield from map(function, items)
        return
    pool = thread_pool(threads)
    pending: deque[Future[Out]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def for_each(function: Callable[[In], object], items: Iterable[In], threads: int) -> None:
    for _ in ordered_map(function, items, threads):
        pass


def one_ahead(items: Iterator[In]) -> Generator[In, None, None]:
    """Make each item on another thread while the one before it is used."""
    with thread_pool(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while found := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield found[0]
