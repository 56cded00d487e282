"""Deleting ahead of the log, on a disk that is too full to take the vacuum's record.

That record is what makes a running publish plan again. In its place, the vacuum changes the probe
file's time, which takes no space, and holds a lock on that file which every commit shares.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from shardmill.storage.base import Storage
from shardmill.store import filenames


@contextmanager
def _locked(dataset: Storage, mode: int) -> Iterator[int | None]:
    """Yield the probe's descriptor, or None where there is no lock and so never a sweep."""
    descriptor = None
    with ExitStack() as stack:
        with suppress(OSError):
            if dataset.is_local:
                file = stack.enter_context(open(dataset.url(filenames.PROBE), "rb"))
                fcntl.flock(file, mode)
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child would keep it.
                descriptor = file.fileno()
        yield descriptor


def _time(probe: int | None) -> int | None:
    return None if probe is None else os.fstat(probe).st_mtime_ns


def last_sweep(dataset: Storage) -> int | None:
    """Wait for any sweep to end, and return a value that the next one changes."""
    with _locked(dataset, fcntl.LOCK_SH) as probe:
        return _time(probe)


@contextmanager
def no_sweep_since(dataset: Storage, last: int | None) -> Iterator[bool]:
    """Keep sweeps out, and yield whether none has run since `last_sweep` returned `last`."""
    with _locked(dataset, fcntl.LOCK_SH) as probe:
        yield last is None or _time(probe) == last


@contextmanager
def sweeping(dataset: Storage) -> Iterator[bool]:
    """Keep commits out, and make running publishes plan again. Yields False if it cannot."""
    with _locked(dataset, fcntl.LOCK_EX) as probe:
        is_marked = False
        with suppress(OSError):
            if probe is not None and (before := _time(probe)) is not None:
                os.utime(probe, ns=(before, before + 2 * 10**9))  # Some clocks tick in 2 s.
                is_marked = True
        yield is_marked
