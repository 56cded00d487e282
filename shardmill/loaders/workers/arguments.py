"""Checking the arguments about workers that `Loader` and the Grain front end share."""

import math
from operator import index as as_index
from typing import Any

from shardmill._errors import UsageError
from shardmill._threads import usable_cores
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.ranks import ranks_on_this_host
from shardmill.loaders.workers.prefetcher import Prefetcher

_DEFAULT_TIMEOUT = 1800
_MOST_DEFAULT_WORKERS = 16  # Each worker holds a batch in memory.


def make_prefetcher(
    dataset: Dataset,
    workers: int | None,
    processes: int,
    prefetch: int | None,
    timeout: float | None,
) -> Prefetcher:
    """Check `Loader`'s arguments about workers, and fill in their defaults."""
    if workers is None:
        workers = min(max(usable_cores() // ranks_on_this_host(), 1), _MOST_DEFAULT_WORKERS)
    threads, processes = (
        whole_number("workers", workers, 0),
        whole_number("processes", processes, 0),
    )
    makers = processes or threads
    if prefetch is None:
        prefetch = max(makers + 2 if makers else 0, dataset.steps_ahead)
    if timeout is None:
        timeout = _DEFAULT_TIMEOUT if makers else 0
    if not timeout >= 0:
        raise UsageError(f"timeout is {timeout!r}. Give seconds, or 0 for no limit.")
    return Prefetcher(
        threads, processes, whole_number("prefetch", prefetch, 0), timeout or math.inf
    )


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number of {least} or more.")
    return as_index(value)
