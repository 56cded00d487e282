"""Storage on Google Cloud Storage and Azure, where an object appears only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shardmill.storage.base import Append, Data
from shardmill.storage.remote import FsspecStorage

_LEAST_BLOCK_BYTES = 16 * 2**20
_MOST_BLOCK_BYTES, _MOST_BLOCKS = 4000 * 2**20, 50_000  # Azure's limits.
_BLOCK_STEP = 2**18  # Google takes only multiples of this.


def block_bytes(written: int, size: int | None) -> int:
    """Return the size of the block that starts at `written`, in a file of at most `size` bytes.

    A file of that size takes half of the blocks. Past it, the blocks grow with the file.
    """
    wanted = (size or 0) // (_MOST_BLOCKS // 2)
    if written >= (size or 0):
        wanted = max(wanted, written // (_MOST_BLOCKS // 10))
    wanted = min(max(wanted, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)
    return wanted + -wanted % _BLOCK_STEP


class BlobStorage(FsspecStorage):
    has_atomic_create = True

    @contextmanager
    def writer(self, key: str, size: int | None = None) -> Iterator[Append]:
        buffer, written, block = bytearray(), 0, block_bytes(0, size)
        file: Any = None

        def send_buffer() -> None:
            nonlocal file, written, block
            with self._explained("write", key):
                file = file or self._fs.open(self._at(key), "wb", block_size=block)
                file.blocksize = block  # A file sends its bytes once it has this many.
                file.write(buffer)
            written += len(buffer)
            block = block_bytes(written, size)
            buffer.clear()

        def append(data: Data) -> None:
            rest = memoryview(data).cast("B") if len(data) else memoryview(b"")
            while rest:  # adlfs would send what is over a whole block as one more block.
                room = block - len(buffer)
                buffer.extend(rest[:room])
                rest = rest[room:]
                if len(buffer) == block:
                    send_buffer()

        try:
            yield append
            if file is None:
                self.write(key, memoryview(buffer))
                return
            send_buffer()
            with self._explained("write", key):
                file.close()
        except BaseException:
            if file is not None:
                file.closed = True  # Closing commits the file, and so would the garbage collector.
                with suppress(Exception):
                    file.discard()
            raise

    def write_requests(self, size: int, chunk: int) -> int:
        block = block_bytes(0, size)
        return 1 if size < block else 1 + -(-size // block)
