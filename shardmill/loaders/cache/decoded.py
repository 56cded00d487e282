"""Decoded images in one memory-mapped file, shared by the processes that name its folder.

Writers take a lock. To make room, a clock hand moves through the records and reuses those that
nobody has read since this loader was made. So other datasets' images are replaced, and a dataset
that does not fit keeps the share that does. LRU would evict just the images that are needed next.
"""

import fcntl
import logging
import mmap
import os
import struct
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill.loaders.cache.records import (
    BYTES_PER_BUCKET,
    HEADER,
    TAG_BITS,
    UNIT,
    Header,
    bucket_of,
    copy_and_sum,
    copy_record,
    find,
)

_BUCKET, _WORD = struct.Struct("<8Q"), struct.Struct("<Q")
_MOST_RECORDS_PASSED = 8  # In one search for room, so that a full cache costs little.
_LOCK_WAIT_SECONDS = 0.5
_BACK_OFF_SECONDS = 30  # How long writes are skipped after the lock could not be taken.
LEAST_LIMIT = 2**16


class DecodedCache:
    """Keys are 16 evenly spread bytes. Values are RGB uint8 [height, width, 3]."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit - limit % UNIT
        self._first = UNIT + limit // BYTES_PER_BUCKET * _BUCKET.size
        self._made_at = time.time_ns()
        self._by_process: dict[int, _File] = {}
        self._can_write = True
        try:
            self.get(bytes(16))
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"Cannot keep cache_decoded in {folder}: {error}. "
                "Give a writable folder on a local disk, or a lower limit."
            ) from error
        # Load the other kernels now too, so that forked workers inherit them.
        key, copy = _as_bytes(bytes(16)), np.empty(0, np.uint8)
        self._bucket(bytes(16))
        copy_and_sum(key, 0, 0, key[:0], copy)
        copy_record(self.memory, key, (0, 0, 0), copy)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    @property
    def _file(self) -> "_File":
        if (file := self._by_process.get(process := os.getpid())) is None:
            file = self._by_process.setdefault(
                process, _File(self._folder, self._limit, self._first)
            )
        return file

    @property
    def memory(self) -> NDArray[np.uint8]:
        """The whole file, for a kernel that reads records itself."""
        return self._file.bytes

    def __contains__(self, key: bytes) -> bool:
        return find(self.memory, _as_bytes(key))[0] > 0

    def get(self, key: bytes) -> NDArray[np.uint8] | None:
        memory, name = self.memory, _as_bytes(key)
        at, height, width = found = find(memory, name)
        image = np.empty((height, width, 3), np.uint8)
        if not (at and copy_record(memory, name, found, image.reshape(-1))):
            return None
        if _WORD.unpack_from(memory.data, at)[0] < self._made_at:
            self.mark_used(np.array([at]))
        return image

    def mark_used(self, records: NDArray[np.int64]) -> None:
        """Keep the records at these offsets from being replaced."""
        used_at = self.memory.view(np.uint64)[records // _WORD.size]
        for at in records[used_at < self._made_at].tolist():
            with suppress(OSError):
                os.pwrite(self._file.descriptor, _WORD.pack(time.time_ns()), at)

    def put(self, key: bytes, image: NDArray[np.uint8]) -> None:
        if not self._can_write:
            return
        record = np.zeros(UNIT + image.size + -image.size % UNIT, np.uint8)
        pixels = np.ascontiguousarray(image).reshape(-1)
        pixels.flags.writeable = False  # Numba would compile a second kernel for writable arrays.
        height, width, _ = image.shape
        checksum = copy_and_sum(_as_bytes(key), height, width, pixels, record[UNIT:])
        header = Header(time.time_ns(), key, len(record), height, width, checksum)
        HEADER.pack_into(record.data, 0, *header)
        try:
            with self._file.write_lock() as is_locked:
                if not is_locked or self.get(key) is not None:
                    return
                if (at := self._make_room(len(record))) is not None:
                    self._file.write(at, record.data)
                    self._point_to(at, key)
        except OSError as error:
            self._can_write = False
            logging.getLogger("shardmill.loaders").warning(
                "Cannot write to the cache in %s (%s). Decoding on without.", self._folder, error
            )

    def _bucket(self, key: bytes) -> tuple[int, int]:
        return bucket_of(self.memory, _as_bytes(key))

    def _place_in(self, slot: int) -> int | None:
        at = (slot >> TAG_BITS) * UNIT
        return at if self._first <= at <= self._limit - UNIT else None

    def _point_to(self, at: int, key: bytes) -> None:
        file, (bucket, tag) = self._file, self._bucket(key)

        def is_needed(slot: int) -> bool:
            place = self._place_in(slot)
            owner = place and file.header(place).key
            return bool(owner and owner != key and self._bucket(owner)[0] == bucket)

        # A damaged record of this key may be pointed to as well, and must not be found first.
        slots = _BUCKET.unpack_from(file.memory, bucket)
        kept = [slot for slot in slots if is_needed(slot)]
        new = [at // UNIT << TAG_BITS | tag, *kept, *[0] * len(slots)]
        file.write(bucket, _BUCKET.pack(*new[: len(slots)]))

    def _make_room(self, size: int) -> int | None:
        """Return an offset with `size` free bytes, or None if the hand finds none soon."""
        file = self._file
        start = end = self._place_in(_WORD.unpack_from(file.memory)[0] << TAG_BITS) or self._first
        passed = 0
        while end - start < size and passed < _MOST_RECORDS_PASSED:
            if end == self._limit:
                start = end = self._first
                passed += 1
                continue
            header = file.header(end)
            if header.span % UNIT or not 0 < header.span <= self._limit - end:
                end = self._limit  # Never written, or cut off by a crash.
                continue
            end += header.span
            if header.used_at >= self._made_at:
                start, passed = end, passed + 1
        has_room = end - start >= size
        hand = start + size * has_room
        if has_room and hand < end:
            file.write(hand, HEADER.pack(*Header(0, b"", end - hand, 0, 0, 0)))
        file.write(0, _WORD.pack(hand // UNIT))
        return start if has_room else None


class _File:
    """The cache file. Writes use pwrite, because a full disk under a memory map is a SIGBUS."""

    def __init__(self, folder: Path, limit: int, table_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"shardmill-decoded-1-{limit}.bin"
        self._threads, self._lock = threading.Lock(), self._open(folder / "shardmill-decoded.lock")
        self._skip_writes_until = 0.0
        with self.write_lock():  # Without the lock, a race here loses only entries.
            self.descriptor = self._open(path)
            fcntl.flock(self.descriptor, fcntl.LOCK_SH)  # It tells others that this is in use.
            for other in folder.glob("shardmill-decoded-*.bin"):
                with suppress(OSError), other.open("rb") as unused:
                    fcntl.flock(unused, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    other.unlink()
            if os.fstat(self.descriptor).st_size != limit:
                for at in range(0, table_bytes, 2**20):
                    self.write(at, bytes(min(2**20, table_bytes - at)))
                os.ftruncate(self.descriptor, limit)  # Sparse: it takes room as it fills.
        self.memory = mmap.mmap(self.descriptor, limit, prot=mmap.PROT_READ)
        self.bytes = np.frombuffer(self.memory, np.uint8)

    def _open(self, path: Path) -> int:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    @contextmanager
    def write_lock(self) -> Iterator[bool]:
        """Yield False if the lock cannot be taken soon, since its holder may be suspended."""
        with self._threads:
            is_locked = time.monotonic() > self._skip_writes_until and self._take_lock()
            try:
                yield is_locked
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _take_lock(self) -> bool:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.0002)
        self._skip_writes_until = time.monotonic() + _BACK_OFF_SECONDS
        return False

    def header(self, at: int) -> Header:
        return Header(*HEADER.unpack(os.pread(self.descriptor, HEADER.size, at)))

    def write(self, at: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.pwrite(self.descriptor, rest, at + len(data) - len(rest)) :]


def _as_bytes(key: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(key, np.uint8)
