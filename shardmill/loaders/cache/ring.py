"""Blocks of remote bytes, in memory that a process shares with its worker processes.

    counters | a row for each block | the ring: blocks, end to end

A new block overwrites the oldest. A position counts every byte ever written, so it tells whether
its block is still there. Readers take no lock, and must check the bytes that they get.
"""

import fcntl
import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import context, reduction
from typing import Any

import numpy as np

_PAGE = mmap.PAGESIZE
_LOCK_WAIT_SECONDS = 30  # The lock's holder may be suspended.
_MOST_BYTES_FOR_ONE_USED = 3

# The counters. `_ASKED` is what `_WRITTEN` would be if every block that was asked for were fetched.
_WRITTEN, _ASKED, _CREDIT, _IS_EXPECTING = range(4)
# A block's row. Its positions are those of its end, so 0 means that it has none.
_END, _SIZE, _UNREAD, _ASKED_END = range(4)


class BlockRing:
    """Holds at most `limit` bytes. A block's memory is given back once all its items are read."""

    def __init__(self, blocks: int, limit: int, inherited: Any = None) -> None:
        self._blocks, self._limit = blocks, limit - limit % _PAGE
        self._first = _whole_pages(32 * (blocks + 1))
        self._file = _anonymous_file() if inherited is None else inherited.detach()
        weakref.finalize(self, os.close, self._file).atexit = False
        os.ftruncate(self._file, self._first + self._limit)  # Sparse: it takes room as it fills.
        self._memory = mmap.mmap(self._file, 0)
        words = np.frombuffer(self._memory, np.int64, 4 * (blocks + 1)).reshape(-1, 4)
        self._counters, self._rows = words[0], words[1:]
        self._by_process: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is being spawned shares the memory. Any other copy starts empty."""
        is_spawning = context.get_spawning_popen() is not None
        inherited = reduction.DupFd(self._file) if is_spawning else None
        return BlockRing, (self._blocks, self._limit, inherited)

    def expect_blocks(self) -> None:
        """Assume at first that blocks pay. A block shuffle's first batches look random."""
        if not self._counters[_IS_EXPECTING]:
            self._counters[[_IS_EXPECTING, _CREDIT]] = 1, self._limit

    def is_worth_fetching(self, block: int, size: int, wanted: int) -> bool:
        """Note that `wanted` of a block's `size` bytes will be read, and judge the recent reads.

        Blocks pay while the readers use a fair share of each before it would be overwritten.
        Processes may race on these counts, which only blurs the estimate.
        """
        counters, row = self._counters, self._rows[block]
        credit = int(counters[_CREDIT]) + _MOST_BYTES_FOR_ONE_USED * wanted
        if not self._holds(row[_ASKED_END], size, counters[_ASKED]):
            row[_ASKED_END] = counters[_ASKED] = counters[_ASKED] + size
            credit -= size
        counters[_CREDIT] = min(max(credit, -self._limit // 64), self._limit)
        return credit > 0 and size <= self._limit // 8

    def __contains__(self, block: int) -> bool:
        end, size, *_ = self._rows[block].tolist()
        return self._holds(end, size, self._counters[_WRITTEN])

    def fill(self, block: int, items: int, fetch: Callable[[], bytes | None]) -> None:
        """Fetch a block, unless another process has it or is about to. One thread at a time.

        `fetch` gives None if the block is no longer needed.
        """
        self._lock(1 + block)
        try:
            if block not in self and (data := fetch()):
                self._write(block, items, data)
        finally:
            self._unlock(1 + block)

    def take(self, block: int, start: int, stop: int) -> bytes | None:
        """Return one item's bytes, or None if the block is not there."""
        row = self._rows[block]
        end, size, *_ = row.tolist()
        if not self._holds(end, size, self._counters[_WRITTEN]):
            return None
        at = self._first + (end - size) % self._limit
        data = os.pread(self._file, stop - start, at + start)
        row[_UNREAD] -= 1
        if not row[_UNREAD] and hasattr(mmap, "MADV_REMOVE"):
            row[_END] = 0
            with suppress(OSError):
                self._memory.madvise(mmap.MADV_REMOVE, at, size)
        return data

    def _holds(self, end: int, size: int, written: int) -> bool:
        return bool(end and written - (end - size) <= self._limit)

    def _write(self, block: int, items: int, data: bytes) -> None:
        size = _whole_pages(len(data))
        with self._by_process.setdefault(os.getpid(), threading.Lock()):
            self._lock(0)
            start = int(self._counters[_WRITTEN])
            if start % self._limit + size > self._limit:
                start += -start % self._limit
            self._counters[_WRITTEN] = start + size
            self._unlock(0)
            # Not through the map, where a lack of room would be a SIGBUS. One thread at a time,
            # since the others would spin on the file's lock in the kernel.
            os.pwrite(self._file, data, self._first + start % self._limit)
        row = self._rows[block]
        row[_SIZE], row[_UNREAD], row[_END] = size, items, start + size

    def _lock(self, number: int) -> None:
        """Such a lock belongs to a process, and ends with it. Going without only wastes a fetch."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            # Polled, because the kernel takes two processes' waiting threads for a deadlock.
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
                return
            time.sleep(0.005)

    def _unlock(self, number: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, number)


def _whole_pages(size: int) -> int:
    return size + -size % _PAGE


def _anonymous_file() -> int:
    """It has no name, so the kernel frees it with its last user, even after a kill."""
    with suppress(OSError, AttributeError):
        return os.memfd_create("shardmill-blocks")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
