"""Converting in other processes, on a host with more cores than the GIL lets threads use."""

import signal
import sys
import time
from functools import cached_property
from multiprocessing import current_process
from threading import Lock
from typing import Any

from shardmill._errors import ShardmillError
from shardmill._spelling import keeping_spelling, option
from shardmill._threads import usable_cores, usable_memory
from shardmill.storage.base import Storage
from shardmill.tasks.model.parts import Conversion, PartRows

_CORES_FOR_THREADS = 4
_SECONDS_ON_THREADS = 3  # A process takes about as long to start, so a short run gets none.
_BYTES_A_PROCESS = 2**30
_IDLE_SECONDS = 30  # This also ends the processes of a run that was killed.


class Processes:
    """Each part's thread hands its conversion to a process, and waits for it."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, Lock()
        self._first_at: float | None = None

    @classmethod
    def for_run(cls, dataset: Storage, workers: int | None) -> "Processes":
        most = min(workers or sys.maxsize, usable_cores(), usable_memory() // _BYTES_A_PROCESS)
        can_start = _opens_anywhere(dataset) and not current_process().daemon
        return cls(most if most > _CORES_FOR_THREADS and can_start else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, (0,)  # A cluster has processes of its own.

    def run(self, conversion: Conversion) -> PartRows:
        self._first_at = self._first_at or time.monotonic()
        is_long = time.monotonic() - self._first_at >= _SECONDS_ON_THREADS
        can_move = conversion.is_self_contained and _opens_anywhere(conversion.source_file[0])
        if not (self._most and is_long and can_move):
            return conversion.run()
        from loky import BrokenProcessPool

        try:
            future = self._submit(conversion)
            rows: PartRows = future.result() if future else conversion.run()
        except BrokenProcessPool as error:
            raise ShardmillError(
                "A process that converts parts was killed, probably because memory ran out. Give "
                f"fewer {option('workers')}, then run again: finished parts are kept."
            ) from error
        return rows

    def close(self) -> None:
        with self._lock:
            if pool := vars(self).pop("_pool", None):
                pool.shutdown()

    def _submit(self, conversion: Conversion) -> Any:
        with self._lock:
            return self._pool and self._pool.submit(keeping_spelling(conversion.run))

    @cached_property
    def _pool(self) -> Any:
        # Unlike multiprocessing, loky neither forks threads nor runs the user's script again.
        from loky import ProcessPoolExecutor

        try:
            return ProcessPoolExecutor(
                self._most,
                timeout=_IDLE_SECONDS,
                initializer=signal.signal,
                initargs=(signal.SIGINT, signal.SIG_IGN),  # Ctrl-C is the run's to handle.
                env={"OMP_NUM_THREADS": "1"},
            )
        except (OSError, NotImplementedError):  # No semaphores, as without /dev/shm.
            return None


def _opens_anywhere(storage: Storage) -> bool:
    """False if it may depend on settings that the user's program made, which stay in it."""
    if storage.is_local:
        return True
    import fsspec

    return storage.root.startswith("s3://") and not fsspec.config.conf.get("s3")
