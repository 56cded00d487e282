"""Worker processes. Task n goes to worker n modulo their count, and a dead worker is replaced."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardmill._errors import LoaderError
from shardmill.loaders.workers import channel
from shardmill.loaders.workers.pools import Maker, Ticket, TimedBatch, finished
from shardmill.loaders.workers.worker import Failure, serve

MOST_DEATHS = 3  # While making one batch.

_log = logging.getLogger("shardmill.loaders")

# A worker leaves when the trainer's end of its socket closes, so no child may hold a copy.
_trainer_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_trainer_ends() -> None:
    for end in list(_trainer_ends):
        end.close()


os.register_at_fork(after_in_child=_close_trainer_ends)


class _DiedError(Exception):
    pass


@dataclass
class _Request:
    task: Any
    future: Future[TimedBatch] = field(default_factory=Future)
    deaths: int = 0


class _Worker:
    def __init__(self, context: Any, maker: Maker, number: int, count: int) -> None:
        self.connection, theirs = socket.socketpair()
        self.connection.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        theirs.setblocking(True)
        _trainer_ends.add(self.connection)
        self.requests: deque[_Request] = deque()
        self._lock = threading.Lock()
        self._dead = False
        self.process = context.Process(
            target=serve, args=(theirs, maker, number, count), daemon=True
        )
        with theirs, _without_opencv_threads(), _sigint_blocked(context):
            self.process.start()

    def listen(self, finish: Callable[[Any], Any]) -> None:
        threading.Thread(target=self._collect, args=(finish,), daemon=True).start()

    def send(self, request: _Request) -> None:
        packed = channel.pack(request.task)
        with self._lock:
            self.requests.append(request)
            if self._dead:
                request.future.set_exception(_DiedError())
                return
        with suppress(OSError):  # `_collect` finds out, and fails the request.
            channel.send(self.connection, packed)

    def _collect(self, finish: Callable[[Any], Any]) -> None:
        try:
            while True:
                self._deliver(channel.receive(self.connection), finish)
        except (EOFError, OSError):
            pass
        except Exception as error:  # The worker is fine, but its stream can no longer be read.
            self.requests.popleft().future.set_exception(error)
        with self._lock:
            self._dead = True
            for request in self.requests:
                request.future.set_exception(_DiedError())

    def _deliver(self, received: Any, finish: Callable[[Any], Any]) -> None:
        future = self.requests.popleft().future
        try:
            answer = channel.unpack(received)
            if isinstance(answer, Failure):
                raise answer.restored()
            future.set_result((finish(answer[0]), answer[1]))
        except BaseException as error:
            future.set_exception(error)

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        self.hang_up()
        self.process.join(1)
        self.process.kill()
        self.process.join()
        self.connection.close()


class ProcessPool:
    def __init__(
        self, maker: Maker, count: int, finish: Callable[[Any], Any], context: Any = None
    ) -> None:
        self._maker, self._finish = maker, finish
        self._start = partial(_Worker, context or multiprocessing.get_context(), maker)
        self._workers: list[_Worker] = []
        self._stop = weakref.finalize(self, _stop_all, self._workers, os.getpid())
        self._workers.extend(self._start(number, count) for number in range(count))
        for worker in self._workers:  # After the forks, which are safest with few threads.
            worker.listen(finish)

    def submit(self, number: int, task: Any) -> Ticket:
        request, slot = _Request(task), number % len(self._workers)
        self._workers[slot].send(request)
        return partial(self._wait, slot, request)

    def close(self) -> None:
        self._stop()

    def _wait(self, slot: int, request: _Request, seconds: float | None) -> TimedBatch | None:
        if not finished(request.future, seconds):
            if not self._workers[slot].process.is_alive():
                self._workers[slot].hang_up()  # The worker's own child may hold the socket open.
            return None
        if not isinstance(request.future.exception(), _DiedError):
            return request.future.result()
        self._replace(slot)
        return None

    def _replace(self, slot: int) -> None:
        dead = self._workers[slot]
        dead.stop()
        with dead._lock:
            requests = list(dead.requests)
        requests[0].deaths += 1
        code = dead.process.exitcode
        how = (signal.strsignal(-code) or code) if code < 0 else f"exit code {code}"
        what = (
            f"A worker process died ({how}) while making {self._maker.describe(requests[0].task)}"
        )
        if requests[0].deaths == MOST_DEATHS:
            raise LoaderError(
                f"{what}, {MOST_DEATHS} times in a row. If it ran out of memory, use fewer "
                "processes or a smaller batch; otherwise run without processes to see the cause."
            )
        _log.warning("%s. Starting another.", what)
        self._workers[slot] = worker = self._start(slot, len(self._workers))
        worker.listen(self._finish)
        for request in requests:
            request.future = Future()
            worker.send(request)


def _stop_all(workers: list[_Worker], owner: int) -> None:
    if os.getpid() == owner:
        for worker in workers:
            worker.hang_up()
        for worker in workers:
            worker.stop()


@contextmanager
def _sigint_blocked(context: Any) -> Iterator[None]:
    """A forked worker inherits the signal mask, so Ctrl-C cannot interrupt its start."""
    # Only for a fork: a fork server would pass the mask on to the user's own processes.
    blocked = [signal.SIGINT] if context.get_start_method() == "fork" else []
    before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _without_opencv_threads() -> Iterator[None]:
    """A forked child would wait for OpenCV's threads, which it does not inherit."""
    cv2 = sys.modules.get("cv2")
    threads = cv2.getNumThreads() if cv2 else 0
    if cv2:
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        if cv2:
            cv2.setNumThreads(threads)
