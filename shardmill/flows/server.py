"""A Prefect server: the configured one, or one that lasts as long as a run or as `serve`."""

import os
import re
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_BLOCKS_REGISTER_ON_START,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    PREFECT_SERVER_ANALYTICS_ENABLED,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from shardmill._errors import ShardmillError, UsageError
from shardmill._spelling import option
from shardmill.flows._no_telemetry import SERVER_ENVIRONMENT, no_telemetry

_START_SECONDS = 180  # Prefect's own 20 is too short for a first start on a small machine.
_SETTLE_SECONDS = 20
_USUAL_PORT = 4200

newest_task_run: deque[UUID] = deque(maxlen=1)  # The last to finish in this process.


@contextmanager
def any_server() -> Iterator[None]:
    """Use the configured server, or else start Prefect's embedded one for this block."""
    url = get_current_settings().api.url
    if not url:
        with embedded_server():
            yield
        return
    check_answers(url, f"Start it, correct PREFECT_API_URL, or give {option('prefect', False)}.")
    yield


def shown_url(url: str) -> str:
    """Return `url` without its user name and password."""
    return re.sub(r"(?<=://)[^/]*@", "", url)


def check_answers(url: str, remedy: str) -> None:
    """Raise an error that ends with `remedy` if the configured server does not answer."""
    # One retry is enough: the health check reads no database, so a busy one cannot fail it.
    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}),
        get_client(sync_client=True) as client,
    ):
        failure = client.api_healthcheck()
    if failure is not None:
        raise ShardmillError(
            f"The Prefect server at {shown_url(url)} does not answer "
            f"({type(failure).__name__}). {remedy}"
        ) from failure


@contextmanager
def standing_server(port: int | None) -> Iterator[tuple[str, Callable[[], bool]]]:
    """Run a server with a UI and a scheduler on loopback.

    Yield the UI's address, and a function that says whether the server still runs.
    """
    ui = f"http://127.0.0.1:{(port := _free_port(port))}"
    environment = {
        # The package's own folder may be read-only, and another server may be using it.
        "PREFECT_UI_STATIC_DIRECTORY": str(get_current_settings().home / "shardmill-ui"),
        **os.environ,
        **SERVER_ENVIRONMENT,
        "PREFECT_API_URL": f"{ui}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    command = [sys.executable, "-m", "shardmill.flows._server_process", str(port)]
    # In a session of its own, so that Ctrl-C leaves it up until the runs have reported their end.
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=sys.__stderr__,
        env=environment,
        start_new_session=True,
    ) as process:
        deadline = time.monotonic() + _START_SECONDS
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise ShardmillError(
                    "The Prefect server did not start. Its log is above. "
                    "Correct that, or set PREFECT_API_URL to use another."
                )
            time.sleep(0.2)
        with temporary_settings({PREFECT_API_URL: f"{ui}/api", PREFECT_UI_URL: ui}):
            try:
                yield ui, lambda: process.poll() is None
            finally:
                if process.poll() is None:
                    _wait_for_records()


def _free_port(asked: int | None) -> int:
    for port in [asked] if asked else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as held:
            return int(held.getsockname()[1])
    raise UsageError(
        f"Port {asked} is taken. Give another {option('port')}, or set PREFECT_API_URL to use a "
        "Prefect server that already runs."
    )


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def embedded_server() -> Iterator[None]:
    """Run Prefect's embedded server, which has no UI or scheduler, until the block ends."""
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    ours = not server.running
    newest_task_run.clear()
    # Registering Prefect's block types takes seconds on a new database, and no flow here uses one.
    turned_off = PREFECT_SERVER_ANALYTICS_ENABLED, PREFECT_API_BLOCKS_REGISTER_ON_START
    try:
        with no_telemetry(), temporary_settings(dict.fromkeys(turned_off, False)):
            server.start(timeout=_START_SECONDS)
    except RuntimeError as error:
        server.stop()
        raise ShardmillError(
            f"Prefect's embedded server did not start: {error} "
            f"Give {option('prefect', False)} to run without."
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
