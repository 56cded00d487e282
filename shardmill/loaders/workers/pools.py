"""Pools that make batches in the caller or in threads. processes.py has the pool of processes."""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Protocol

from shardmill.loaders.timing import take_times
from shardmill.storage.retries import retrying_until

TimedBatch = tuple[Any, dict[str, float]]  # A batch, and its seconds by stage.

# Waits for a batch for at most the given seconds, and returns None if it is not ready by then.
Ticket = Callable[[float | None], TimedBatch | None]


class Maker(Protocol):
    """Makes batches from tasks. Each worker process gets its own copy."""

    def start_process(self, worker: int, workers: int) -> None: ...

    def read_ahead(self, task: Any) -> None:
        """Start the task's slow reads, without waiting for them."""

    def make(self, task: Any) -> Any: ...

    def describe(self, task: Any) -> str: ...


class Pool(Protocol):
    def submit(self, number: int, task: Any) -> Ticket: ...

    def close(self) -> None: ...


def unchanged(batch: Any) -> Any:
    return batch


def make_timed(maker: Maker, task: Any, finish: Callable[[Any], Any] = unchanged) -> TimedBatch:
    take_times()
    return finish(maker.make(task)), take_times()


def finished(future: Future[TimedBatch], seconds: float | None) -> bool:
    # Not `result(timeout)`, whose TimeoutError could also be the sample's own.
    return future.done() or bool(wait([future], seconds).done)


class CallerPool:
    def __init__(self, maker: Maker, finish: Callable[[Any], Any]) -> None:
        self._maker, self._finish = maker, finish
        self._closed = threading.Event()

    def submit(self, number: int, task: Any) -> Ticket:
        self._maker.read_ahead(task)
        return lambda _: self._make(task)

    def close(self) -> None:
        self._closed.set()

    def _make(self, task: Any) -> TimedBatch:
        with retrying_until(self._closed):
            return make_timed(self._maker, task, self._finish)


class ThreadPool:
    """Unlike ThreadPoolExecutor, it uses daemon threads, so a stuck sample cannot block exit."""

    def __init__(self, maker: Maker, workers: int, finish: Callable[[Any], Any]) -> None:
        self._maker, self._finish = maker, finish
        self._closed = threading.Event()
        self._queue: SimpleQueue[tuple[Future[TimedBatch], Any] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name="shardmill-loader", daemon=True)
            for _ in range(workers)
        ]
        if (
            workers > 1
            and "OPENCV_FOR_THREADS_NUM" not in os.environ
            and (cv2 := sys.modules.get("cv2"))
        ):
            cv2.setNumThreads(1)  # OpenCV's own threads would only compete with the workers.
        _running.add(self)
        for thread in self._threads:
            thread.start()

    def submit(self, number: int, task: Any) -> Ticket:
        self._maker.read_ahead(task)
        future: Future[TimedBatch] = Future()
        self._queue.put((future, task))
        return lambda seconds: future.result() if finished(future, seconds) else None

    def close(self) -> None:
        self._closed.set()
        for _ in self._threads:
            self._queue.put(None)

    def _work(self) -> None:
        with retrying_until(self._closed):  # A timeout closes the pool.
            while (item := self._queue.get()) is not None and not self._closed.is_set():
                self._fulfil(*item)
                del item  # Or an idle thread would keep its last batch in memory.

    def _fulfil(self, future: Future[TimedBatch], task: Any) -> None:
        try:
            future.set_result(make_timed(self._maker, task, self._finish))
        except BaseException as error:
            future.set_exception(error)


_running: weakref.WeakSet[ThreadPool] = weakref.WeakSet()
_EXIT_SECONDS = 5


@atexit.register
def _let_threads_finish() -> None:
    """Wait briefly: a daemon thread that is in C++ code when Python exits aborts the process."""
    pools, deadline = list(_running), time.monotonic() + _EXIT_SECONDS
    for pool in pools:
        pool.close()
    for thread in (thread for pool in pools for thread in pool._threads):
        thread.join(max(deadline - time.monotonic(), 0))
