"""Decoded images in one memory-mapped file, shared by the processes that name its folder.

    clock hand | hash buckets of 8 slots, each a tag and a record's offset | records, end to end

Readers take no lock: they copy a record's pixels, and trust them only if the checksum holds.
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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill.formats.jit import Bytes, inline, kernel, load64, store64

_UNIT = 64  # Each record's offset and length are multiples of this.
_BUCKET, _WORD = struct.Struct("<8Q"), struct.Struct("<Q")
_BYTES_PER_BUCKET = 2**14
_TAG_BITS = 16
_HEADER = struct.Struct("<q16sqqqq")
_MOST_RECORDS_PASSED = 8  # In one search for room, so that a full cache costs little.
_LOCK_WAIT_SECONDS = 0.5
_BACK_OFF_SECONDS = 30  # How long writes are skipped after the lock could not be taken.
LEAST_LIMIT = 2**16


class _Header(NamedTuple):
    used_at: int  # First, so that it can be written alone.
    key: bytes
    span: int
    height: int
    width: int
    checksum: int


class DecodedCache:
    """Keys are 16 evenly spread bytes. Values are RGB uint8 [height, width, 3]."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit - limit % _UNIT
        self._buckets = limit // _BYTES_PER_BUCKET
        self._first = _UNIT + self._buckets * _BUCKET.size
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
        # Load the kernel now, so that forked workers inherit it.
        _copy_and_sum(np.frombuffer(bytes(8), np.uint8), np.empty(8, np.uint8), 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    @property
    def _file(self) -> "_File":
        if (file := self._by_process.get(process := os.getpid())) is None:
            file = self._by_process.setdefault(
                process, _File(self._folder, self._limit, self._first)
            )
        return file

    def __contains__(self, key: bytes) -> bool:
        return self._find(key) is not None

    def get(self, key: bytes) -> NDArray[np.uint8] | None:
        if (found := self._find(key)) is None:
            return None
        (at, header), file = found, self._file
        image = np.empty((header.height, header.width, 3), np.uint8)
        stored = file.bytes[at + _UNIT : at + _UNIT + image.size]
        if _checksum(key, image.shape, stored, image.reshape(-1)) != header.checksum:
            return None
        if header.used_at < self._made_at:
            with suppress(OSError):
                os.pwrite(file.descriptor, _WORD.pack(time.time_ns()), at)
        return image

    def put(self, key: bytes, image: NDArray[np.uint8]) -> None:
        if not self._can_write:
            return
        record = np.zeros(_UNIT + image.size + -image.size % _UNIT, np.uint8)
        pixels = np.ascontiguousarray(image).reshape(-1)
        pixels.flags.writeable = False  # Numba would compile a second kernel for writable arrays.
        checksum = _checksum(key, image.shape, pixels, record[_UNIT:])
        header = _Header(time.time_ns(), key, len(record), len(image), image.shape[1], checksum)
        _HEADER.pack_into(record.data, 0, *header)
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
        """Return the offset of the key's bucket, and the key's tag."""
        number = int.from_bytes(key[:8]) % self._buckets
        return _UNIT + number * _BUCKET.size, int.from_bytes(key[8 : 8 + _TAG_BITS // 8])

    def _place_in(self, slot: int) -> int | None:
        at = (slot >> _TAG_BITS) * _UNIT
        return at if self._first <= at <= self._limit - _UNIT else None

    def _find(self, key: bytes) -> tuple[int, _Header] | None:
        memory, (bucket, tag) = self._file.memory, self._bucket(key)
        for slot in _BUCKET.unpack_from(memory, bucket):
            if slot & 2**_TAG_BITS - 1 == tag and (at := self._place_in(slot)):
                header = _Header(*_HEADER.unpack_from(memory, at))
                fits = 0 < header.height * header.width * 3 <= self._limit - at - _UNIT
                if header.key == key and header.height > 0 and fits:
                    return at, header
        return None

    def _point_to(self, at: int, key: bytes) -> None:
        file, (bucket, tag) = self._file, self._bucket(key)

        def is_needed(slot: int) -> bool:
            place = self._place_in(slot)
            owner = place and file.header(place).key
            return bool(owner and owner != key and self._bucket(owner)[0] == bucket)

        # A damaged record of this key may be pointed to as well, and must not be found first.
        slots = _BUCKET.unpack_from(file.memory, bucket)
        kept = [slot for slot in slots if is_needed(slot)]
        new = [at // _UNIT << _TAG_BITS | tag, *kept, *[0] * len(slots)]
        file.write(bucket, _BUCKET.pack(*new[: len(slots)]))

    def _make_room(self, size: int) -> int | None:
        """Return an offset with `size` free bytes, or None if the hand finds none soon."""
        file = self._file
        start = end = self._place_in(_WORD.unpack_from(file.memory)[0] << _TAG_BITS) or self._first
        passed = 0
        while end - start < size and passed < _MOST_RECORDS_PASSED:
            if end == self._limit:
                start = end = self._first
                passed += 1
                continue
            header = file.header(end)
            if header.span % _UNIT or not 0 < header.span <= self._limit - end:
                end = self._limit  # Never written, or cut off by a crash.
                continue
            end += header.span
            if header.used_at >= self._made_at:
                start, passed = end, passed + 1
        has_room = end - start >= size
        hand = start + size * has_room
        if has_room and hand < end:
            file.write(hand, _HEADER.pack(*_Header(0, b"", end - hand, 0, 0, 0)))
        file.write(0, _WORD.pack(hand // _UNIT))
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

    def header(self, at: int) -> _Header:
        return _Header(*_HEADER.unpack(os.pread(self.descriptor, _HEADER.size, at)))

    def write(self, at: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.pwrite(self.descriptor, rest, at + len(data) - len(rest)) :]


def _checksum(key: bytes, shape: tuple[int, ...], pixels: Bytes, copy: Bytes) -> int:
    """Copy the pixels and return the copy's checksum, so that a concurrent write is noticed."""
    seed = int.from_bytes(key[8:], signed=True) ^ shape[0] << 32 ^ shape[1]
    return _copy_and_sum(pixels, copy, seed)


@inline
def _mixed(value: int, place: int) -> int:
    product = (value ^ place) * 0x2545F4914F6CDD1D
    return product ^ (product >> 32 & 0xFFFFFFFF)


@kernel
def _copy_and_sum(source: Bytes, target: Bytes, seed: int) -> int:
    total, whole = 0, len(source) // 8
    for word in range(whole):
        value = load64(source, 8 * word)
        store64(target, 8 * word, value)
        total += _mixed(value, seed + word * 0x1E3779B97F4A7C15)
    for at in range(8 * whole, len(source)):
        target[at] = source[at]
        total += _mixed(np.int64(target[at]), seed - at)  # type: ignore[arg-type]
    return total
