"""Registering a config's deployments, and running them."""

import shardmill.flows._no_telemetry  # noqa: F401, I001

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from shardmill import __version__
from shardmill._errors import ShardmillError
from shardmill.flows.backfill import backfill_flow
from shardmill.flows.config import Config, DatasetConfig, schedule_of
from shardmill.flows.publish import publish_flow
from shardmill.flows.server import check_answers, shown_url, standing_server
from shardmill.flows.vacuum import vacuum_flow


def deployments(name: str, dataset: DatasetConfig) -> Iterator[RunnerDeployment]:
    def deployment(flow: Flow[Any, Any], schedule: str | None, **parameters: Any) -> Any:
        schedules: list[Schedule] = [schedule_of(schedule, dataset.timezone)] if schedule else []
        return flow.to_deployment(
            name,
            schedules=schedules,
            parameters={"dataset": dataset.destination, **parameters},
            tags=["shardmill", name],
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )

    shared = {"source": dataset.source, **dataset.publish.arguments()}
    arrival, retention = dataset.arrival.model_dump(exclude_none=True), dataset.retention
    day = {"timezone": dataset.timezone, "lag_days": dataset.lag_days}
    yield deployment(publish_flow, dataset.schedule, **shared, **arrival, **day)
    shared.pop("partition", None)
    whole = {key: arrival[key] for key in ("marker", "quiet") if key in arrival}
    yield deployment(backfill_flow, None, **shared, **whole)
    policy = {"keep": retention.keep, "grace": retention.grace} if retention else {}
    yield deployment(vacuum_flow, retention.schedule if retention else None, **policy)


def serve(config: Config, port: int | None, started: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `started` is told the UI's address once all is registered."""
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        settings = get_current_settings()
        is_alive: Callable[[], bool]
        if settings.api.url:
            check_answers(settings.api.url, "Start it, or correct or unset PREFECT_API_URL.")
            ui, is_alive = shown_url(settings.ui_url or settings.api.url), lambda: True
        else:
            ui, is_alive = stack.enter_context(standing_server(port))
        # Paused schedules would skip the nights when this is down; late runs catch up instead.
        runner = Runner("shardmill", pause_on_shutdown=False, limit=config.concurrent_runs)
        for name, dataset in config.datasets.items():
            for deployment in deployments(name, dataset):
                runner.add_deployment(deployment)
        started(ui)
        asyncio.run(_run(runner, is_alive))
        if not is_alive():
            raise ShardmillError("The Prefect server stopped. Its log is above. Start again.")


async def _run(runner: Runner, is_alive: Callable[[], bool]) -> None:
    running = asyncio.create_task(runner.start())
    while not running.done() and is_alive():
        await asyncio.wait([running], timeout=1)
    if running.done():
        running.result()
