"""A bounded cache of remote bytes, shared by every process on a host that names the folder.

Entries are files, spread over 256 folders. One locked file, the ledger, records each folder's bytes
and which folder loses its oldest entries next. So making room never lists the whole cache.
"""

import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill.store.records import sha256

_FOLDERS = 256


class DiskCache:
    """Callers must check the bytes that they get. A damaged entry then costs only a fetch."""

    def __init__(self, folder: str | os.PathLike[str], limit: int) -> None:
        self._root = Path(folder).expanduser().absolute() / "shardmill-cache-1"
        self._limit = limit
        self._has_warned = False
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot use {folder} as cache_dir: {error.strerror}. Give a writable folder."
            ) from error

    def get(self, name: str) -> bytes | None:
        with suppress(OSError):
            return self._path(name).read_bytes()
        return None

    def __contains__(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def put(self, name: str, data: bytes) -> None:
        if len(data) > self._limit:
            return
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            ledger = os.open(self._root / "usage", os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX)
                self._store(ledger, self._path(name), data)
            finally:
                fcntl.flock(ledger, fcntl.LOCK_UN)  # A child forked meanwhile shares the lock.
                os.close(ledger)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("shardmill.loaders").warning(
                    "Cannot write to the cache in %s (%s). Reading on without.", self._root, error
                )

    def _path(self, name: str) -> Path:
        hashed = sha256(name.encode(errors="replace"))
        return self._root / hashed[:2] / hashed[2:34]

    def _store(self, ledger: int, path: Path, data: bytes) -> None:
        saved = os.pread(ledger, 8 * (_FOLDERS + 1), 0)
        if len(saved) == 8 * (_FOLDERS + 1):
            state = np.frombuffer(
                saved, np.int64
            ).copy()  # The sizes, then the next folder to thin.
        else:
            state = np.array([*(self._thin(n, 0) for n in range(_FOLDERS)), 0], np.int64)
        self._make_room(state, len(data))
        folder = int(path.parent.name, 16)
        state[folder] += len(data)  # Counted first: a crash may overcount, never undercount.
        os.pwrite(ledger, state.tobytes(), 0)

        path.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            state[folder] -= path.stat().st_size
            path.unlink()
        try:
            path.write_bytes(data)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        os.pwrite(ledger, state.tobytes(), 0)

    def _make_room(self, state: NDArray[np.int64], size: int) -> None:
        while state[:_FOLDERS].sum() + size > self._limit:
            folder = int(state[-1]) % _FOLDERS
            state[folder] = self._thin(folder, 4) if state[folder] else 0
            state[-1] = folder + 1

    def _thin(self, folder: int, one_in: int) -> int:
        """Delete the oldest 1/`one_in` of a folder's entries (0: none). Return the bytes left."""
        entries = [(path.stat(), path) for path in (self._root / f"{folder:02x}").glob("*")]
        entries.sort(key=lambda entry: entry[0].st_mtime_ns)
        doomed = -(-len(entries) // one_in) if one_in else 0
        for _, path in entries[:doomed]:
            path.unlink(missing_ok=True)
        return sum(status.st_size for status, _ in entries[doomed:])
