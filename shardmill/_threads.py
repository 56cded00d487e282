"""Bounded work on threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from shardmill._spelling import inherit_spelling

In = TypeVar("In")
Out = TypeVar("Out")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Make a pool whose threads spell options in messages as the calling thread does."""
    return ThreadPoolExecutor(threads, "shardmill", initializer=inherit_spelling())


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
