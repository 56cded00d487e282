"""Reading a dataset's bytes with retries, checks and the disk cache."""

from collections.abc import Callable
from typing import TypeVar

from shardmill._errors import UsageError
from shardmill.loaders.cache.disk import DiskCache
from shardmill.loaders.cache.sizes import parse_size
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries

V = TypeVar("V")

DEFAULT_CACHE_LIMIT = "20GB"


def open_cache(cache_dir: Location | None, cache_limit: int | str | None) -> DiskCache | None:
    """Open the disk cache that a dataset's `cache_dir` and `cache_limit` ask for, if any."""
    if cache_dir is None:
        if cache_limit is not None:
            raise UsageError("cache_limit is given without cache_dir. Give a folder too.")
        return None
    return DiskCache(
        cache_dir, parse_size(DEFAULT_CACHE_LIMIT if cache_limit is None else cache_limit)
    )


def fetch(
    storage: Storage,
    read: Callable[[], bytes],
    accept: Callable[[bytes], V],
    disk: DiskCache | None,
    name: str,
) -> V:
    """Return `accept(bytes)`, taking remote bytes from the disk cache if it has them.

    `accept` raises ValueError if the bytes are wrong, and remote bytes are then read again.
    `name` is the cache key. It must identify the content, so that it changes when the bytes do.
    """
    if storage.is_local:
        return accept(with_retries(read))
    if disk and (data := disk.get(name)) is not None:
        try:
            return accept(data)
        except ValueError:
            pass
    try:
        value = accept(data := with_retries(read))
    except ValueError:  # The bytes may have been damaged in transit.
        value = accept(data := with_retries(read))
    if disk:
        disk.put(name, data)
    return value
