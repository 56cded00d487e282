"""Storage behind any other fsspec URL. Subclasses use what one sort of store can do."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import fsspec

from shardmill._errors import ShardmillError, StorageError, UsageError
from shardmill.storage.base import Append, Data, FileInfo, MissingFileError, Storage
from shardmill.storage.local import LocalStorage

# The fields in which filesystems give a file's stamp, best first.
_CONTENT_FIELDS = ("md5Hash", "blob_id", "etag", "generation")
# A web server's ETag is often just size and time.
_TIME_FIELDS = ("ETag", "mtime", "created", "modify")


class FsspecStorage(Storage):
    has_atomic_create = False  # fsspec looks for the file, and then writes it.

    def __init__(self, url: str) -> None:
        super().__init__(url.rstrip("/"))
        # SFTP has no such cache, and would pass the option on to its client, which refuses it.
        is_sftp = url.startswith(("sftp://", "ssh://"))
        self._options = {} if is_sftp else {"use_listings_cache": False}
        try:
            self._path: str = fsspec.core.url_to_fs(self.root, **self._options)[1]
        except (ImportError, ValueError) as error:
            raise UsageError(
                f"Cannot open {url}: {error}. Use a path, s3:// or another fsspec URL."
            ) from error
        except Exception as error:  # Some filesystems connect as they are made.
            raise _failure(f"Cannot open {url}", error) from error

    @property
    def _fs(self) -> Any:
        # fsspec keeps one for each process: an instance does not survive a fork.
        return fsspec.core.url_to_fs(self.root, **self._options)[0]

    def stat(self, key: str) -> FileInfo | None:
        with suppress(MissingFileError), self._explained("read", key):
            details = self._fs.info(self._at(key))
            return self._info(key, details) if details["type"] == "file" else None
        return None

    def walk(self, folder: str = "") -> Iterator[FileInfo]:
        with self._explained("list", folder):
            fs, root, start = self._fs, self._at(""), self._at(folder)
            found = fs.find(start, detail=True)
        # adlfs answers with a list if `start` is a file.
        for path, details in found.items() if isinstance(found, dict) else ():
            if path.startswith(f"{start}/") and not path.endswith("/"):
                yield self._info(path[len(root) + 1 :], details)

    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return bytes(self._fs.cat_file(self._at(key)))

    def _read_range(self, key: str, start: int, stop: int, stamp: str | None) -> bytes:
        try:
            with self._explained("read", key):
                data = bytes(self._fs.cat_file(self._at(key), start=start, end=stop))
        except StorageError:
            if (file := self.stat(key)) is None or file.size > start:
                raise
            data = b""  # Google and Azure refuse a range that starts past the end.
        if stamp is not None and ((now := self.stat(key)) is None or now.stamp != stamp):
            raise self.changed_while_read(key)
        return data

    def write(self, key: str, data: Data) -> None:
        with self._explained("write", key):
            path = self._to_change(key)
            self._fs.pipe_file(path, bytes(data))

    @contextmanager
    def writer(self, key: str, size: int | None = None) -> Iterator[Append]:
        # Through a local file: closing an fsspec file commits it, even after an error.
        with tempfile.TemporaryDirectory() as folder:
            with LocalStorage(folder).writer("whole") as append:
                yield append
            with self._explained("write", key):
                path = self._to_change(key)
                self._fs.put_file(f"{folder}/whole", path)

    def create(self, key: str, data: bytes) -> bool:
        with self._explained("write", key):
            path = self._to_change(key)
            try:
                self._fs.pipe_file(path, data, mode="create")
            except FileExistsError:
                return False
        return True

    def copy(self, source_key: str, key: str) -> None:
        with self._explained("write", key):
            path = self._to_change(key)
            self._fs.cp_file(self._at(source_key), path)

    def delete(self, key: str) -> None:
        with suppress(MissingFileError), self._explained("delete", key):
            path = self._to_change(key)
            self._fs.rm_file(path)

    def _at(self, key: str) -> str:
        return f"{self._path}/{key}".rstrip("/")

    def _to_change(self, key: str) -> str:
        """The path at which to write or delete. Call it before `_fs`."""
        return self._at(key)

    def _info(self, key: str, details: dict[str, Any]) -> FileInfo:
        # A listing may give as a number the time that `info` gives as a datetime.
        details = {k: v.timestamp() if isinstance(v, datetime) else v for k, v in details.items()}
        field = next((name for name in (*_CONTENT_FIELDS, *_TIME_FIELDS) if details.get(name)), "")
        # adlfs before 2026.5 quotes an ETag in `info`, but not in a listing.
        stamp, is_etag = str(details.get(field, "")).strip('"'), field in _CONTENT_FIELDS
        when = details.get("mtime") or details.get("last_modified") or details.get("created")
        with suppress(KeyError, ValueError):  # FTP's form.
            modified = datetime.strptime(details["modify"][:14], "%Y%m%d%H%M%S")
            when = modified.replace(tzinfo=UTC).timestamp()
        changed_at = when if isinstance(when, int | float) else None
        return FileInfo(key, details["size"], stamp, is_etag, changed_at)

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        problem = f"Cannot {action} {self.url(key)}"
        try:
            yield
        except ShardmillError:
            raise
        except FileNotFoundError as error:
            raise MissingFileError(f"{problem}: it does not exist. Check the URL.") from error
        except Exception as error:  # Each filesystem has error types of its own.
            raise _failure(problem, error) from error


def _failure(problem: str, error: Exception) -> StorageError:
    return StorageError(
        f"{problem}: {error!r}. Check the URL and the credentials.",
        transient=not isinstance(error, PermissionError | NotImplementedError),
    )
