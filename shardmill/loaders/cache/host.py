"""Small results of slow work, which a host's processes compute once between them."""

import fcntl
import hashlib
import io
import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill.loaders.cache.disk import DiskCache
from shardmill.storage.locations import cache_folder

_LIMIT = 2**30
_CHECKSUM_BYTES = 32


def once_per_host(key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Return `compute()`, from the cache if it is there. Other processes wait for the first.

    `key` is a digest of everything that the result depends on. `compute` must not call this
    function, because keys share locks.
    """
    folder = cache_folder("views")
    with ExitStack() as stack:
        try:
            disk = DiskCache(folder, _LIMIT)
            if (found := _decoded(disk.get(key))) is not None:
                return found
            lock = stack.enter_context(open(folder / f"{key[:3]}.lock", "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # A child forked meanwhile shares it.
        except (OSError, UsageError):
            _warn_once(folder)
            return compute()
        if (found := _decoded(disk.get(key))) is None:
            np.save(stream := io.BytesIO(), found := compute())
            disk.put(key, hashlib.sha256(stream.getvalue()).digest() + stream.getvalue())
        return found


def _decoded(entry: bytes | None) -> NDArray[Any] | None:
    if (
        entry
        and hashlib.sha256(data := entry[_CHECKSUM_BYTES:]).digest() == entry[:_CHECKSUM_BYTES]
    ):
        return np.asarray(np.load(io.BytesIO(data)))
    return None


@cache
def _warn_once(folder: Path) -> None:
    logging.getLogger("shardmill.loaders").warning(
        "Cannot write to %s, so every process works out its views anew. "
        "Set XDG_CACHE_HOME to a writable folder.",
        folder,
    )
