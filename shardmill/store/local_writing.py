"""Writing to an open local file."""

import errno
import fcntl
import mmap
import os
from contextlib import suppress

import numpy as np

from shardmill.store.storage import Data

_BLOCK_BYTES = 4 * 2**20  # A multiple of any disk's sector.
_DIRECT = getattr(os, "O_DIRECT", 0)


def write_all(descriptor: int, data: Data) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class LargeFile:
    """Whole blocks go past the page cache, where the filesystem allows it.

    Filling fresh pages of the cache costs as much as encoding the rows that go in them.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._filled = descriptor, 0
        self._block: np.ndarray | None = None

    def append(self, data: Data) -> None:
        if self._block is None:
            self._block = np.frombuffer(mmap.mmap(-1, _BLOCK_BYTES), np.uint8)  # Aligned.
            self._set_direct(True)
        rest = np.frombuffer(data, np.uint8)
        while len(rest):
            taken = min(len(rest), _BLOCK_BYTES - self._filled)
            self._block[self._filled : self._filled + taken] = rest[:taken]
            self._filled, rest = self._filled + taken, rest[taken:]
            if self._filled == _BLOCK_BYTES:
                self._write_block(self._block.data)
                self._filled = 0

    def finish(self) -> None:
        if self._block is not None:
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
