"""Reading bytes for a source: retried, checked, cached, and begun ahead of need."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from shardmill._errors import UsageError
from shardmill.loaders.datasets.disk_cache import DiskCache, parse_size
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

DEFAULT_CACHE_LIMIT = "20GB"
_REQUESTS_IN_FLIGHT = 32


def open_cache(cache_dir: Location | None, cache_limit: int | str | None) -> DiskCache | None:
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
    """`accept` raises ValueError for wrong bytes. `name` is of the content, not of its place."""
    if storage.is_local:
        return accept(with_retries(read))
    if disk and (data := disk.get(name)) is not None:
        try:
            return accept(data)
        except ValueError:
            pass
    try:
        value = accept(data := with_retries(read))
    except ValueError:  # It may have been damaged on the way.
        value = accept(data := with_retries(read))
    if disk:
        disk.put(name, data)
    return value


@cache
def _requests(process: int) -> SimpleQueue[Callable[[], None]]:
    """Served by daemon threads, since a stuck read must not block the exit."""
    queue: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            queue.get()()

    for _ in range(_REQUESTS_IN_FLIGHT):
        threading.Thread(target=serve, name="shardmill-fetch", daemon=True).start()
    return queue


class _Coming(Future[V]):
    """`Future.result` takes a lock, which shows when each batch asks for hundreds."""

    loaded: V | None = None

    def set_result(self, result: V) -> None:
        self.loaded = result
        super().set_result(result)


class Shelf(Generic[K, V]):
    """The `capacity` values wanted most recently. Each is loaded once, however many threads ask.

    It starts empty in another process, whether that was forked or got a pickled copy.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._by_process: dict[int, tuple[threading.Lock, OrderedDict[K, _Coming[V]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (self._capacity,)

    def start(self, keys: Iterable[K], load: Callable[[K], V]) -> None:
        for key, future in self._claim(keys)[1]:
            _requests(os.getpid()).put(partial(self._load, key, future, load))

    def get(self, keys: Iterable[K], load: Callable[[K], V]) -> list[V]:
        futures, mine = self._claim(keys)
        try:
            for key, future in mine:
                self._load(key, future, load)
        finally:
            for key, future in mine:  # After Ctrl-C, no later caller may wait for these.
                if not future.done():
                    self._fail(key, future, InterruptedError("The read was interrupted."))
        return [future.result() if future.loaded is None else future.loaded for future in futures]

    def take(self, key: K, load: Callable[[K], V]) -> V:
        """For a value that is wanted only once."""
        lock, futures = self._state()
        with lock:
            future = futures.pop(key, None)
        return future.result() if future else load(key)

    def forget(self, key: K) -> None:
        lock, futures = self._state()
        with lock:
            futures.pop(key, None)

    def _state(self) -> tuple[threading.Lock, OrderedDict[K, _Coming[V]]]:
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(
            process, (threading.Lock(), OrderedDict())
        )

    def _claim(self, keys: Iterable[K]) -> tuple[list[_Coming[V]], list[tuple[K, _Coming[V]]]]:
        lock, futures = self._state()
        found, new = [], []
        with lock:
            for key in keys:
                if (future := futures.get(key)) is None:
                    future = futures[key] = _Coming()
                    new.append((key, future))
                futures.move_to_end(key)
                found.append(future)
            while len(futures) > self._capacity:
                futures.popitem(last=False)
        return found, new

    def _load(self, key: K, future: _Coming[V], load: Callable[[K], V]) -> None:
        try:
            future.set_result(load(key))
        except Exception as error:
            self._fail(key, future, error)

    def _fail(self, key: K, future: _Coming[V], error: Exception) -> None:
        self.forget(key)  # So that the next to ask tries again.
        future.set_exception(error)
