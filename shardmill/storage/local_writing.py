"""Writing to an open local file."""

import errno
import fcntl
import mmap
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from shardmill.storage.base import Append, Data

_BLOCK_BYTES = 4 * 2**20  # A multiple of any disk's sector.
_DIRECT = getattr(os, "O_DIRECT", 0)


def write_all(descriptor: int, data: Data) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


@contextmanager
def large_file(descriptor: int) -> Iterator[Append]:
    """Yield a function that appends. Another thread writes full blocks, with O_DIRECT if it can.

    O_DIRECT skips the page cache, whose fresh pages cost as much to fill as the rows do to encode.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="shardmill-write") as behind:
        file = _LargeFile(descriptor, behind)
        yield file.append
        file.finish()


class _LargeFile:
    def __init__(self, descriptor: int, behind: ThreadPoolExecutor) -> None:
        self._descriptor, self._behind = descriptor, behind
        # Mapped buffers are aligned, and take memory only as they are filled.
        self._block, self._spare = (np.frombuffer(mmap.mmap(-1, _BLOCK_BYTES), "u1") for _ in "ab")
        self._filled = 0
        self._writing: Future[None] | None = None

    def append(self, data: Data) -> None:
        rest = np.frombuffer(data, np.uint8)
        while len(rest):
            taken = min(len(rest), _BLOCK_BYTES - self._filled)
            self._block[self._filled : self._filled + taken] = rest[:taken]
            self._filled, rest = self._filled + taken, rest[taken:]
            if self._filled == _BLOCK_BYTES:
                if self._writing:
                    self._writing.result()
                else:
                    self._set_direct(True)
                self._writing = self._behind.submit(self._write_block, self._block.data)
                self._block, self._spare, self._filled = self._spare, self._block, 0

    def finish(self) -> None:
        if self._writing:
            self._writing.result()
            self._set_direct(False)
        write_all(self._descriptor, self._block[: self._filled].data)

    def _write_block(self, block: memoryview) -> None:
        try:
            written = os.write(self._descriptor, block)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            written = 0
        if written < len(block):  # What is left may not be aligned.
            self._set_direct(False)
            write_all(self._descriptor, block[written:])

    def _set_direct(self, is_direct: bool) -> None:
        with suppress(OSError):
            flags = fcntl.fcntl(self._descriptor, fcntl.F_GETFL) & ~_DIRECT
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, flags | _DIRECT * is_direct)
