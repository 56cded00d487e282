"""A Prefect server for the length of a run: the configured one, or Prefect's embedded one."""

import shardmill.flows._no_telemetry  # noqa: F401, I001

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    PREFECT_SERVER_ANALYTICS_ENABLED,
    get_current_settings,
    temporary_settings,
)

from shardmill._errors import ShardmillError

_START_SECONDS = 180  # Prefect's own 20 is too short for a first start on a small machine.
_SETTLE_SECONDS = 20

newest_task_run: deque[UUID] = deque(maxlen=1)  # The last to finish in this process.


@contextmanager
def any_server() -> Iterator[None]:
    url = get_current_settings().api.url
    if not url:
        with embedded_server():
            yield
        return
    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}),
        get_client(sync_client=True) as client,
    ):
        failure = client.api_healthcheck()
    if failure is not None:
        raise ShardmillError(
            f"The Prefect server at {url.rpartition('@')[2]} does not answer "
            f"({type(failure).__name__}). Start it, correct PREFECT_API_URL, or give --no-prefect."
        ) from failure
    yield


@contextmanager
def embedded_server() -> Iterator[None]:
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    ours = not server.running
    newest_task_run.clear()
    try:
        with temporary_settings({PREFECT_SERVER_ANALYTICS_ENABLED: False}):
            server.start(timeout=_START_SECONDS)
    except RuntimeError as error:
        server.stop()
        raise ShardmillError(
            f"Prefect's embedded server did not start: {error} Give --no-prefect to run without."
        ) from error
    try:
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            try:
                yield
            finally:
                _wait_for_records()
    finally:
        if ours:
            server.stop()


def _wait_for_records() -> None:
    """Task runs reach the database through a queue, which is lost if the server stops first."""
    APILogWorker.drain_all(timeout=_SETTLE_SECONDS)
    EventsWorker.drain_all(timeout=_SETTLE_SECONDS)
    deadline = time.monotonic() + _SETTLE_SECONDS
    with get_client(sync_client=True) as client:
        while newest_task_run and time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                state = client.read_task_run(newest_task_run[0]).state
                if state and state.is_final():
                    return
            time.sleep(0.1)
