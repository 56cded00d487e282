"""What runs in a worker process."""

import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from shardmill._errors import LoaderError
from shardmill.loaders.workers import channel
from shardmill.loaders.workers.pools import Maker, make_timed
from shardmill.storage.retries import retrying_until


class Failure(NamedTuple):
    """An exception and its cause, which pickling would otherwise drop."""

    error: BaseException
    cause: BaseException | None

    @classmethod
    def of(cls, error: BaseException, worker: int) -> "Failure":
        return cls(_portable(error, worker), error.__cause__ and _portable(error.__cause__, worker))

    def restored(self) -> BaseException:
        self.error.__cause__ = self.cause
        return self.error


def _portable(error: BaseException, worker: int) -> BaseException:
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"Raised in worker process {worker}:\n{frames.rstrip()}")
    return copy


@retrying_until(threading.Event())  # For ever, since the trainer ends this process.
def serve(connection: socket.socket, maker: Maker, worker: int, workers: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the trainer's to handle.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # It was blocked for the fork.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The trainer's might save a checkpoint.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    tasks: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, maker, tasks), daemon=True).start()

    start_failure = None
    try:
        maker.start_process(worker, workers)
    except BaseException as error:
        start_failure = channel.pack(Failure.of(error, worker))
    with suppress(OSError):  # The trainer is gone.
        while True:
            task = tasks.get()
            channel.send(connection, start_failure or _answer(maker, task, worker))


def _listen(connection: socket.socket, maker: Maker, tasks: SimpleQueue[Any]) -> None:
    try:
        while True:
            task = channel.unpack(channel.receive(connection))
            maker.read_ahead(task)
            tasks.put(task)
    except (EOFError, OSError):
        pass  # The trainer finished or was killed. Leave, even in the middle of a sample.
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(0)


def _answer(maker: Maker, task: Any, worker: int) -> tuple[bytes, list[memoryview]]:
    try:
        made = make_timed(maker, task)
        try:
            return channel.pack(made)
        except Exception as error:
            raise LoaderError(
                f"The batch of {maker.describe(task)} cannot be sent from a worker process "
                f"({error}). Return arrays and plain values, or use threads."
            ) from error
    except BaseException as error:
        return channel.pack(Failure.of(error, worker))
