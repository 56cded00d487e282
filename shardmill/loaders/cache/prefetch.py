"""An in-memory cache whose values can be loaded in the background before they are needed."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from shardmill.storage.retries import is_worth_retrying

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_REQUESTS_IN_FLIGHT = 32


@cache
def _requests(process: int) -> SimpleQueue[Callable[[], None]]:
    """Return a process's queue of reads. Its threads are daemons, so none can block the exit."""
    queue: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            queue.get()()

    for _ in range(_REQUESTS_IN_FLIGHT):
        threading.Thread(target=serve, name="shardmill-fetch", daemon=True).start()
    return queue


class _Pending(Future[V]):
    """A future whose value can be read without a lock, since a batch may ask for hundreds."""

    loaded: V | None = None

    def set_result(self, result: V) -> None:
        self.loaded = result
        super().set_result(result)


class PrefetchCache(Generic[K, V]):
    """Keeps the `capacity` most recently requested values in memory.

    Each value is loaded once, however many threads ask for it. In another process the cache
    starts empty, whether that process was forked or got a pickled copy.

    A background load gives up early in an outage. The caller that needs the value then loads it
    again, and so waits for as long as its own loader does.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._by_process: dict[int, tuple[threading.Lock, OrderedDict[K, _Pending[V]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PrefetchCache, (self._capacity,)

    def start(self, keys: Iterable[K], load: Callable[[K], V]) -> None:
        """Start loading the missing values in the background, and return at once."""
        for key, future in self._claim(keys)[1]:
            _requests(os.getpid()).put(partial(self._load, key, future, load))

    def get(self, keys: Iterable[K], load: Callable[[K], V]) -> list[V]:
        """Return the values. The caller loads any that no other thread has started on."""
        keys = list(keys)
        futures, mine = self._claim(keys)
        try:
            for key, future in mine:
                self._load(key, future, load)
        finally:
            for key, future in mine:  # After Ctrl-C, no later caller may wait for these.
                if not future.done():
                    self._fail(key, future, InterruptedError("The read was interrupted."))

        def value(key: K, future: _Pending[V]) -> V:
            if is_worth_retrying(future.exception()) and (key, future) not in mine:
                return self.get([key], load)[0]
            return future.result()

        return [
            value(key, future) if future.loaded is None else future.loaded
            for key, future in zip(keys, futures, strict=True)
        ]

    def take(self, key: K, load: Callable[[K], V]) -> V:
        """Return a value that is needed only once, and remove it from the cache."""
        lock, futures = self._state()
        with lock:
            future = futures.pop(key, None)
        return (
            future.result() if future and not is_worth_retrying(future.exception()) else load(key)
        )

    def forget(self, key: K) -> None:
        lock, futures = self._state()
        with lock:
            futures.pop(key, None)

    def _state(self) -> tuple[threading.Lock, OrderedDict[K, _Pending[V]]]:
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(
            process, (threading.Lock(), OrderedDict())
        )

    def _claim(self, keys: Iterable[K]) -> tuple[list[_Pending[V]], list[tuple[K, _Pending[V]]]]:
        """Return each key's future, and the new futures, which the caller must now load."""
        lock, futures = self._state()
        found, new = [], []
        with lock:
            for key in keys:
                if (future := futures.get(key)) is None:
                    future = futures[key] = _Pending()
                    new.append((key, future))
                futures.move_to_end(key)
                found.append(future)
            while len(futures) > self._capacity:
                futures.popitem(last=False)
        return found, new

    def _load(self, key: K, future: _Pending[V], load: Callable[[K], V]) -> None:
        try:
            future.set_result(load(key))
        except Exception as error:
            self._fail(key, future, error)

    def _fail(self, key: K, future: _Pending[V], error: Exception) -> None:
        self.forget(key)  # The next caller tries the read again.
        future.set_exception(error)
