"""Arrow tables that a host builds once, and that all its processes then map into memory.

An entry is one file: an Arrow stream, and then that stream's CRC-32.
"""

import fcntl
import logging
import mmap
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from shardmill.storage.locations import cache_folder

LIMIT = 10**10  # The bytes that the folder may hold, unless the newest entry alone is larger.
_LOCK_WAIT_SECONDS = 600  # The lock's holder may be suspended.
_CRC_BYTES = 4

# Yields a table in pieces. It is given a folder for temporary files, if there is one.
Build = Callable[[Path | None], Iterator[pa.Table]]


class SharedTable:
    """A table that stays shared when it is pickled, as for a spawned worker.

    `key` must change whenever the table's content does. With no key, or no writable cache, the
    table is in this process's own memory.
    """

    def __init__(self, key: str | None, build: Build) -> None:
        self._key, self._build = key, build
        mapped = _from_cache(key, build) if key else None
        self._is_mapped = mapped is not None
        self.table = pa.concat_tables(build(None)) if mapped is None else mapped
        pa.default_memory_pool().release_unused()

    def __reduce__(self) -> str | tuple[Any, ...]:
        return (SharedTable, (self._key, self._build)) if self._is_mapped else super().__reduce__()


def _from_cache(key: str, build: Build) -> pa.Table | None:
    path = cache_folder("tables") / f"{key}.arrows"
    try:
        if (table := _mapped(path)) is not None:
            return table
        with _locked(path.parent):
            if (table := _mapped(path)) is not None:  # Another rank built it meanwhile.
                return table
            _write(path, build)
            _make_room(beside=path)
            return _mapped(path)
    except OSError as error:
        logging.getLogger("shardmill.loaders").warning(
            "Cannot keep the dataset's index in %s (%s), so each rank holds its own. "
            "To save memory, set XDG_CACHE_HOME to a writable folder on a local disk.",
            path.parent,
            error,
        )
        return None


def _mapped(path: Path) -> pa.Table | None:
    """Return None if the entry is missing or damaged."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size - _CRC_BYTES
        if size > 0 and _crc(file, size) == file.read():
            with suppress(OSError):
                os.utime(path)
            memory = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
            return pa.ipc.open_stream(pa.py_buffer(memory)).read_all()
    return None


def _crc(file: BinaryIO, size: int) -> bytes:
    crc = 0
    for at in range(0, size, 2**20):
        crc = zlib.crc32(file.read(min(2**20, size - at)), crc)
    return crc.to_bytes(_CRC_BYTES)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Labels and captions may be private.
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    with (folder / "lock").open("ab") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise TimeoutError("another process keeps the folder locked")
            time.sleep(0.05)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A child forked meanwhile shares the lock.


def _write(path: Path, build: Build) -> None:
    for left in path.parent.glob("*.tmp"):  # By a process that was killed.
        left.unlink(missing_ok=True)
    pieces, temporary = build(path.parent), path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("w+b") as file:
            first = next(pieces)
            with pa.ipc.new_stream(file, first.schema) as stream:
                for piece in chain([first], pieces):
                    stream.write_table(piece)
            size = file.tell()
            file.seek(0)
            file.write(_crc(file, size))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _make_room(*, beside: Path) -> None:
    """Delete the entries that were opened longest ago. A process that maps one keeps its pages."""
    others = [(path.stat(), path) for path in beside.parent.glob("*.arrows") if path != beside]
    total = beside.stat().st_size
    for status, path in sorted(others, key=lambda entry: -entry[0].st_mtime_ns):
        if (total := total + status.st_size) > LIMIT:
            path.unlink(missing_ok=True)
