"""Storage on a local or mounted filesystem."""

import ctypes
import errno
import io
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from shardmill._errors import StorageError
from shardmill.storage.base import (
    TEMPORARY,
    Append,
    Data,
    FileInfo,
    MissingFileError,
    Storage,
    Usage,
)
from shardmill.storage.rewrites import RewriteCheck, describe

T = TypeVar("T")

_FLUSH_BYTES = 2**23
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE
_FULL = "Free some space or choose another place, then run again: finished parts are kept."
_REMEDIES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: "Raise the file size limit or choose another place, then run again.",
    errno.EACCES: "Check the permissions.",
    errno.EPERM: "Check the permissions, and that the filesystem supports hard links.",
    errno.EROFS: "Choose a writable place.",
}
# A write meets ENOENT when a vacuum takes its temporary file or its folder.
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.ENOENT}


class LocalStorage(Storage):
    is_local = True
    concurrency = 1

    def __init__(self, root: str, *, read_only_files: bool = False) -> None:
        super().__init__(os.path.abspath(os.path.expanduser(root)))
        self._file_mode = 0o444 if read_only_files else 0o666
        self.rewrites = RewriteCheck()

    def stat(self, key: str) -> FileInfo | None:
        with self._explained("read", key):
            try:
                status = os.stat(self.url(key))
            except (FileNotFoundError, NotADirectoryError):
                return None
        return describe(key, status) if stat.S_ISREG(status.st_mode) else None

    def walk(self, folder: str = "") -> Iterator[FileInfo]:
        return self._walk(folder, frozenset())

    def _walk(self, folder: str, above: frozenset[str]) -> Iterator[FileInfo]:
        real = os.path.realpath(self.url(folder))
        if real in above:  # A link back to a parent.
            return
        with self._explained("list", folder):
            try:
                entries = list(os.scandir(real))
            except (FileNotFoundError, NotADirectoryError):
                return
            except PermissionError:
                if folder.endswith("lost+found"):
                    return
                raise
            for entry in entries:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if entry.is_dir():
                    yield from self._walk(key, above | {real})
                    continue
                # A dangling link is listed, so that a shard behind one is an error, not a gap.
                with suppress(FileNotFoundError):
                    yield describe(key, entry.stat(follow_symlinks=entry.is_file()))

    def read(self, key: str) -> bytes:
        try:
            with io.FileIO(self.url(key)) as file:
                return file.readall()
        except OSError:
            with self._explained("read", key):  # Only now, since a loader reads many files.
                raise

    def _read_range(self, key: str, start: int, stop: int, stamp: str | None) -> bytes:
        with self._explained("read", key), open(self.url(key), "rb") as file:
            file.seek(start)
            data = file.read(stop - start)
            if stamp is not None:
                now = describe(key, os.fstat(file.fileno()))
                if not self.rewrites.is_unchanged(stamp, now, file.fileno()):
                    raise self.changed_while_read(key)
                if len(data) < now.size:
                    self.rewrites.take_sample(stamp, file.fileno())
            return data

    def is_unchanged(self, before: FileInfo, now: FileInfo | None) -> bool:
        if now is None or now == before:
            return now == before
        with self._explained("read", now.key), _opened(self.url(now.key)) as descriptor:
            return self.rewrites.is_unchanged(before.stamp, now, descriptor)

    def write(self, key: str, data: Data) -> None:
        with self._explained("write", key), self._temporary(key, os.replace) as descriptor:
            _write_all(descriptor, data)

    @contextmanager
    def writer(self, key: str, size: int | None = None) -> Iterator[Append]:
        with self._explained("write", key), self._temporary(key, os.replace) as descriptor:
            yield partial(_write_and_start_flushing, descriptor)

    def create(self, key: str, data: bytes) -> bool:
        # O_EXCL on the final name would show readers a half-written file; a link does not.
        with self._explained("write", key):
            try:
                with self._temporary(key, _link_and_unlink) as descriptor:
                    _write_all(descriptor, data)
                    os.fsync(descriptor)
            except FileExistsError:
                if self.stat(key) is None:
                    raise
                return False
            with _opened(os.path.dirname(self.url(key))) as folder:
                os.fsync(folder)
        return True

    def copy(self, source_key: str, key: str) -> None:
        source, target = self.url(source_key), self.url(key)
        with self._explained("write", key):
            try:
                _in_folder(target, lambda: os.link(source, target))
                return
            except FileExistsError:
                if os.path.samefile(source, target):
                    return
            except OSError as error:
                if error.errno not in (errno.EMLINK, errno.EXDEV, errno.EPERM, errno.ENOENT):
                    raise
        self.write(key, self.read(source_key))

    def delete(self, key: str) -> None:
        with self._explained("delete", key), suppress(FileNotFoundError):
            os.unlink(self.url(key))

    def delete_folder(self, folder: str) -> None:
        def unless_raced(_function: object, _path: str, failure: Any) -> None:
            if failure[1].errno not in (errno.ENOENT, errno.ENOTEMPTY):
                raise failure[1]

        with self._explained("delete", folder):
            shutil.rmtree(self.url(folder), onerror=unless_raced)

    def subfolders(self, folder: str) -> set[str]:
        with self._explained("list", folder), suppress(FileNotFoundError):
            entries = os.scandir(self.url(folder))
            return {f"{folder}/{e.name}" for e in entries if e.is_dir(follow_symlinks=False)}
        return set()

    def usage(self, folder: str) -> Usage:
        files, size, newest = 0, 0, 0.0
        with self._explained("list", folder):
            for path, _, names in os.walk(self.url(folder)):
                # A new hard link has its old file's time, so only its folder shows the write.
                with suppress(FileNotFoundError):
                    newest = max(newest, os.lstat(path).st_mtime)
                for name in names:
                    with suppress(FileNotFoundError):
                        files, size = files + 1, size + os.lstat(f"{path}/{name}").st_size
        return Usage(files, size, newest)

    def leads_elsewhere(self, key: str) -> bool:
        return os.path.realpath(self.url(key)) != os.path.join(os.path.realpath(self.root), key)

    def make_folders(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with self._explained("write", folder):
                os.makedirs(self.url(folder), exist_ok=True)

    def empty_folders(self, folder: str) -> set[str] | None:
        found = os.walk(self.url(folder))
        return {os.path.relpath(path, self.root) for path, *inside in found if not any(inside)}

    def sync(self) -> None:
        if sys.platform != "linux":
            os.sync()
            return
        # One call for the filesystem costs far less than an fsync for each small file.
        with self._explained("write", ""), _opened(self.root) as root:
            if ctypes.CDLL(None, use_errno=True).syncfs(root):
                raise OSError(code := ctypes.get_errno(), os.strerror(code))

    @contextmanager
    def _temporary(self, key: str, place: Callable[[str, str], None]) -> Iterator[int]:
        """Yield a temporary file's descriptor. `place` moves the finished file to `key`."""
        path, target = self.url(f"{TEMPORARY}/{secrets.token_hex(12)}"), self.url(key)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = _in_folder(path, lambda: os.open(path, flags, self._file_mode))
        try:
            try:
                yield descriptor
            finally:
                os.close(descriptor)
            _in_folder(target, lambda: place(path, target))
        except BaseException:
            with suppress(OSError):
                os.unlink(path)
            raise

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"Cannot {action} {self.url(key)}: {error.strerror or error}."
            if action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise MissingFileError(f"{problem} Check the path, or restore the file.") from error
            remedy = _REMEDIES.get(error.errno or 0, "Check the path and the disk.")
            raise StorageError(
                f"{problem} {remedy}", transient=error.errno in _TRANSIENT
            ) from error


def _in_folder(path: str, action: Callable[[], T]) -> T:
    try:
        return action()
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return action()


def _link_and_unlink(path: str, target: str) -> None:
    os.link(path, target)
    os.unlink(path)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _write_and_start_flushing(descriptor: int, data: Data) -> None:
    """The disk then works while the rest is made, and little is left for `sync` to wait for."""
    _write_all(descriptor, data)
    end = os.lseek(descriptor, 0, os.SEEK_CUR)
    if sys.platform == "linux" and (end - len(data)) // _FLUSH_BYTES < end // _FLUSH_BYTES:
        whole = ctypes.c_int64(end - end % _FLUSH_BYTES)
        ctypes.CDLL(None).sync_file_range(descriptor, ctypes.c_int64(0), whole, _START_WRITING)


def _write_all(descriptor: int, data: Data) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]
