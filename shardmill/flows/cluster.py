"""Parts as Prefect tasks on a Dask cluster."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from prefect.settings import get_current_settings
from prefect_dask import PrefectDaskClient

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.flows.executor import PrefectExecutor, part_task
from shardmill.flows.server import shown_url
from shardmill.tasks.model.parts import Task
from shardmill.tasks.pipeline import dask as cluster
from shardmill.tasks.pipeline.groups import Group


class PrefectClusterExecutor(PrefectExecutor):
    def __init__(self, address: str) -> None:
        self._address = address

    def parts(self, jobs: Sequence[Task[Any]], workers: int | None) -> Iterator[tuple[int, Any]]:
        def submit(group: Group, work: cluster.Work) -> _PendingState:
            arguments = {"parameters": {"work": work}, "return_type": "state"}
            return _PendingState(
                client.submit(part_task(group), key=cluster.task_key(group), **arguments)
            )

        with cluster.connected(PrefectDaskClient, self._address) as client:
            _check_server_is_reached(client)
            yield from cluster.run_on(client, submit, jobs, workers)


@dataclass(frozen=True)
class _PendingState:
    future: Any

    def add_done_callback(self, fn: Callable[[Any], None], /) -> None:
        self.future.add_done_callback(fn)

    def result(self) -> Any:
        return self.future.result().result()


def _check_server_is_reached(client: Any) -> None:
    """Fail at once if a worker cannot reach the Prefect server. It would retry for minutes."""
    url = get_current_settings().api.url or ""

    async def connects() -> bool:  # Local, so that a worker needs neither shardmill nor Prefect.
        address = urlsplit(url)
        port = address.port or (443 if address.scheme == "https" else 80)
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(address.hostname, port), 10)
        except OSError:
            return False
        writer.close()
        return True

    if urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
        return  # It may be behind a proxy, which only Prefect's client knows of.
    for worker, answer in client.run(connects, on_error="return").items():
        if answer is False:
            raise UsageError(
                f"The Dask worker {worker} cannot reach the Prefect server at {shown_url(url)}. "
                f"Use a server that the cluster can reach, or give {option('prefect', False)}."
            )
