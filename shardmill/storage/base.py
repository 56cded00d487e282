"""The one interface to files, on local disk or in an object store."""

import hashlib
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from shardmill._errors import SourceError, StorageError

Data = bytes | memoryview
Append = Callable[[Data], object]

BLOCK_BYTES = 8 * 2**20
TEMPORARY = ".shardmill-tmp"  # The folder in which local files lie until they are whole.


class MissingFileError(StorageError):
    """The key does not exist."""


@dataclass(frozen=True, slots=True)
class FileInfo:
    key: str
    size: int
    stamp: str  # Changes whenever the content does: an ETag, or the inode and its times.
    is_etag: bool = False  # Whether equal stamps also mean equal content, across files.
    changed_at: float | None = field(default=None, compare=False)  # Unix time.


@dataclass(frozen=True, slots=True)
class Usage:
    files: int
    bytes: int
    written_at: float  # Unix time of the last write; infinite if the storage does not say.

    @classmethod
    def of(cls, files: Iterable[FileInfo]) -> "Usage":
        count, size, newest = 0, 0, 0.0
        for file in files:
            count, size = count + 1, size + file.size
            newest = max(newest, math.inf if file.changed_at is None else file.changed_at)
        return cls(count, size, newest)


@dataclass(frozen=True, slots=True)
class Upload:
    """A multipart upload that was neither completed nor aborted."""

    key: str
    id: str
    bytes: int
    written_at: float  # 0 if it has no part and the server does not say when it began.


class Storage(ABC):
    """Files under one root, named by `/`-separated keys that are never patterns.

    Every write is all or nothing, and every failure is a `StorageError`.
    """

    is_local = False
    has_atomic_create = True  # If not, racing callers of `create` can all win.
    concurrency = 32  # How many small requests are worth having in flight.

    def __init__(self, root: str) -> None:
        self.root = root  # The place's name, however it is reached. For messages and records.

    @property
    def location(self) -> str:
        """What opens this storage again: `root`, with any settings that it was opened with."""
        return self.locate(self.root)

    def locate(self, url: str) -> str:
        """Return the location that opens `url`, a place near this one, in the same way."""
        return url

    def shares_server(self, other: "Storage") -> bool:
        """Whether one URL means one place to both."""
        return True

    def url(self, key: str = "") -> str:
        return f"{self.root.rstrip('/')}/{key}" if key else self.root

    @abstractmethod
    def stat(self, key: str) -> FileInfo | None:
        """Describe the file at `key`. Return None if there is nothing or a folder."""

    @abstractmethod
    def walk(self, folder: str = "") -> Iterator[FileInfo]:
        """List every file below `folder`, in no set order. A missing folder has no files."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    def read_range(self, key: str, start: int, stop: int, stamp: str | None = None) -> bytes:
        """Return bytes `start` to `stop`. With `stamp`, raise if the file has another stamp now."""
        if stop <= start:
            return b""
        try:
            data = self._read_range(key, start, stop, stamp)
        except MissingFileError as error:
            raise self.changed_while_read(key) if stamp else error from error.__cause__
        if len(data) != stop - start:
            raise StorageError(
                f"{self.url(key)} ends before byte {stop:,}. "
                "The file is probably cut short: copy it again."
            )
        return data

    def read_blocks(self, file: FileInfo) -> Iterator[bytes]:
        for start in range(0, file.size, BLOCK_BYTES):
            yield self.read_range(file.key, start, min(start + BLOCK_BYTES, file.size))

    @abstractmethod
    def _read_range(self, key: str, start: int, stop: int, stamp: str | None) -> bytes: ...

    @abstractmethod
    def write(self, key: str, data: Data) -> None:
        """Create or replace a small file."""

    @abstractmethod
    def writer(self, key: str, size: int | None = None) -> AbstractContextManager[Append]:
        """Stream a large file, which appears only if the block ends without an error.

        `size` is an upper estimate. A file that may be over 150 GB needs one, to size its parts.
        """

    def write_requests(self, size: int, chunk: int) -> int:
        """Count the requests that `writer` makes for `size` bytes, appended `chunk` at a time."""
        return 1

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write only if `key` is absent, and return whether it was. Only one racing caller wins.

        A retried request can lose to its own first attempt, so after False, read the file to tell.
        """

    @abstractmethod
    def copy(self, source_key: str, key: str) -> None:
        """Copy without moving the bytes through this process, where the storage can."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a file, if it exists."""

    def delete_folder(self, folder: str) -> None:
        for file in list(self.walk(folder)):
            self.delete(file.key)

    def subfolders(self, folder: str) -> set[str]:
        """The keys of the folders directly in `folder`."""
        below = (file.key[len(folder) + 1 :].partition("/") for file in self.walk(folder))
        return {f"{folder}/{name}" for name, slash, _ in below if slash}

    def usage(self, folder: str) -> Usage:
        """Measure what `delete_folder` would delete."""
        return Usage.of(self.walk(folder))

    def leads_elsewhere(self, key: str) -> bool:
        """Whether `key`, or a folder between the root and it, is a symbolic link."""
        return False

    def unfinished_uploads(self, prefix: str) -> Iterator[Upload]:
        """List the unfinished uploads whose key starts with `prefix`."""
        return iter(())

    def abort_upload(self, upload: Upload) -> None:
        raise NotImplementedError

    def make_folders(self, folders: Iterable[str]) -> None:  # noqa: B027
        """Create empty folders, where the storage has such a thing."""

    def empty_folders(self, folder: str) -> set[str] | None:
        """Return the empty folders below `folder`, or None if the storage cannot have any."""
        return None

    def sync(self) -> None:  # noqa: B027
        """Make earlier writes survive a power cut."""

    def is_unchanged(self, before: FileInfo, now: FileInfo | None) -> bool:
        """Whether two descriptions of one key are of the same content."""
        return now == before

    def changed_while_read(self, key: str) -> SourceError:
        return SourceError(
            f"{self.url(key)} changed while it was being read. "
            "Wait until it is fully written, then run again."
        )


class PinnedFile(io.RawIOBase):
    """A seekable reader that fails if the file stops being the one that was listed."""

    def __init__(self, storage: Storage, file: FileInfo) -> None:
        self._storage = storage
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        file = self._file
        stop = file.size if size < 0 else min(file.size, self._position + size)
        data = self._storage.read_range(file.key, self._position, stop, file.stamp)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class HashedSink(io.RawIOBase):
    """A file for libraries to write to, over the function that `Storage.writer` gives."""

    def __init__(self, append: Append) -> None:
        self._append, self.hash = append, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        self._append(memoryview(data))
        return len(data)
