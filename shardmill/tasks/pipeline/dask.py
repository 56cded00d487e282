"""Running parts on a Dask cluster. Workers read and write storage themselves."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import distributed

from shardmill._errors import ShardmillError, StorageError, UsageError
from shardmill._spelling import keeping_spelling, option
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.tasks.model.libraries import libraries
from shardmill.tasks.model.parts import Task
from shardmill.tasks.model.progress import current_progress
from shardmill.tasks.pipeline.executors import Pending, ThreadExecutor, run_bounded
from shardmill.tasks.pipeline.groups import Group, Grouping

_CONNECT_SECONDS = 20
_LONGEST_WITHOUT_WORKERS = 600  # An adaptive cluster needs minutes to start its first.
_WATCH_SECONDS = 1.0

Work = Callable[[], Any]


class DaskExecutor(ThreadExecutor):
    """Dask, with no Prefect."""

    def __init__(self, address: str) -> None:
        self._address = address

    def parts(self, jobs: Sequence[Task[Any]], workers: int | None) -> Iterator[tuple[int, Any]]:
        def submit(group: Group, work: Work) -> Pending:
            return client.submit(with_retries, work, key=task_key(group))  # type: ignore[no-any-return]

        with connected(distributed.Client, self._address) as client:
            yield from run_on(client, submit, jobs, workers)


def task_key(group: Group) -> str:
    return f"{group.verb}-{secrets.token_hex(16)}"


@contextmanager
def connected(client_type: Any, address: str) -> Iterator[Any]:
    try:
        # Not its own `with`, which would make it the default client of the caller's program.
        with closing(
            client_type(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        ) as client:
            yield client
    except distributed.KilledWorker as error:
        raise ShardmillError(
            f"One part killed {error.allowed_failures + 1} Dask workers in turn, probably by using "
            "all their memory. Give each thread 1 GB, then run again: finished parts are kept."
        ) from error
    except (OSError, distributed.client.FutureCancelledError) as error:
        raise ShardmillError(
            f"The Dask scheduler at {address} does not answer ({type(error).__name__}). "
            f"Start it or correct {option('dask')}, then run again: finished parts are kept."
        ) from error


def run_on(
    client: Any,
    submit: Callable[[Group, Work], Pending],
    jobs: Sequence[Task[Any]],
    workers: int | None,
) -> Iterator[tuple[int, Any]]:
    def in_flight() -> int:
        return workers or 2 * max(watch.threads, 2)

    if not jobs:
        return
    with _probe(jobs) as probe, _Watch(client) as watch:
        _check_workers(client, probe)
        grouping = Grouping(in_flight)
        for _, outcome in run_bounded(
            # Each group checks again, since workers may join later.
            lambda group: submit(group, keeping_spelling(partial(_on_worker, probe, group))),
            grouping.groups(jobs),
            in_flight,
            watch.check_alive,
        ):
            yield from grouping.results(outcome)


@dataclass(frozen=True)
class _Probe:
    """What a worker must see as this process does."""

    dataset: Storage
    key: str  # A file that this run has just written.
    source: tuple[Storage, FileInfo] | None
    libraries: dict[str, str]

    def check(self) -> None:
        if libraries() != self.libraries:
            theirs, ours = (
                ", ".join(f"{name} {number}" for name, number in sorted(a.items() - b.items()))
                for a, b in ((libraries(), self.libraries), (self.libraries, libraries()))
            )
            raise UsageError(
                f"A Dask worker has {theirs}, but this machine has {ours}, so their output could "
                "differ. Install the same versions on both."
            )
        if self.key not in _seen and with_retries(partial(self.dataset.stat, self.key)) is None:
            raise _not_shared("destination", self.dataset)
        _seen.add(self.key)

    def check_with_source(self) -> None:
        self.check()
        if self.source and with_retries(partial(self.source[0].stat, self.source[1].key)) is None:
            raise _not_shared("source", self.source[0])


_seen: set[str] = set()  # The probes that this process has found.


def _not_shared(role: str, storage: Storage) -> UsageError:
    remedy = (
        "Use object storage, or a filesystem that every worker mounts at that path"
        if storage.is_local
        else "Give the workers the same endpoint and credentials"
    )
    return UsageError(f"A Dask worker does not share the {role}, {storage.root}. {remedy}.")


def _on_worker(probe: _Probe, group: Group) -> Any:
    probe.check()
    return group.run()


@contextmanager
def _probe(jobs: Sequence[Task[Any]]) -> Iterator[_Probe]:
    dataset, key = jobs[0].dataset, f"{filenames.CLUSTER_PROBES}/{secrets.token_hex(12)}"
    with_retries(partial(dataset.write, key, b"probe\n"))
    try:
        yield _Probe(dataset, key, jobs[0].source_file, libraries())
    finally:
        with suppress(StorageError):
            dataset.delete(key)


def _check_workers(client: Any, probe: _Probe) -> None:
    def has_shardmill() -> bool:  # Local, so that it travels by value to a worker that has not.
        from importlib.util import find_spec

        return find_spec("shardmill") is not None

    for worker, answer in client.run(has_shardmill, on_error="return").items():
        if answer is False:
            raise UsageError(f"The Dask worker {worker} lacks shardmill. Install it there.")
    # A worker that dies meanwhile is the scheduler's business.
    for answer in client.run(_off_the_loop, probe.check_with_source, on_error="return").values():
        if isinstance(answer, ShardmillError):
            raise answer


async def _off_the_loop(work: Callable[[], None]) -> None:
    await asyncio.to_thread(work)


class _Watch:
    """Follows the cluster's size, and ends a run that would wait for a worker for ever."""

    def __init__(self, client: Any) -> None:
        self._client, self._stop = client, threading.Event()
        self._thread = threading.Thread(target=self._watch, name="shardmill-cluster", daemon=True)
        self.threads, self._last_seen = sum(client.nthreads().values()), time.monotonic()

    def __enter__(self) -> "_Watch":
        if not self.threads:
            current_progress().note("The Dask cluster has no worker yet. Waiting for one.")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def check_alive(self) -> None:
        if self._client.status == "closed":  # It may then never call a pending part back.
            raise ConnectionError
        if time.monotonic() - self._last_seen > _LONGEST_WITHOUT_WORKERS:
            raise ShardmillError(
                f"The Dask cluster has had no worker for {_LONGEST_WITHOUT_WORKERS} s. "
                "Start some, then run again: finished parts are kept."
            )

    def _watch(self) -> None:
        while not self._stop.wait(_WATCH_SECONDS):
            with suppress(Exception):  # `check_alive` reports a scheduler that is gone.
                self.threads = sum(self._client.nthreads().values())
                if self.threads:
                    self._last_seen = time.monotonic()
