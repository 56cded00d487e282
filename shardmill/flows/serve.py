"""Registering a config's deployments, and running them."""

import asyncio
import signal
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Schedule
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from shardmill._arguments import ArrivalOptions
from shardmill._errors import ShardmillError
from shardmill._version import __version__
from shardmill.flows import automations, forms
from shardmill.flows.alert_options import HEARTBEAT_SECONDS
from shardmill.flows.config import schedule_of
from shardmill.flows.config_sections import Config, DatasetConfig
from shardmill.flows.ownership import claim
from shardmill.flows.report_server import serving_reports
from shardmill.flows.resuming import resume_cut_off, resume_orphans
from shardmill.flows.run_day import pin_days_of_failures
from shardmill.flows.server import check_answers, shown_url, standing_server
from shardmill.store.records import now
from shardmill.tasks.model.declarations import declarations
from shardmill.tasks.pipeline.days import is_dated


def deployments(name: str, dataset: DatasetConfig) -> Iterator[RunnerDeployment]:
    def deployment(flow: Flow[Any, Any], schedule: str | None, **parameters: Any) -> Any:
        schedules: list[Schedule] = [schedule_of(schedule, dataset.timezone)] if schedule else []
        return forms.with_fields(flow, dataset.form_fields).to_deployment(
            name,
            schedules=schedules,
            parameters={"dataset": dataset.destination, **parameters},
            tags=["shardmill", name],
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )

    shared = {"source": dataset.source, **dataset.publish_arguments()}
    arrival, vacuum = dataset.arrival.model_dump(exclude_none=True), dataset.vacuum
    day = {"timezone": dataset.timezone, "lag_days": dataset.lag_days}
    publish = forms.nightly_flow if is_dated(dataset.source) else forms.publish_flow
    yield deployment(publish, dataset.schedule, **shared, **arrival, **day)
    shared.pop("partition", None)
    whole = {key: arrival[key] for key in declarations(ArrivalOptions) if key in arrival}
    if not dataset.not_for_backfill:
        yield deployment(forms.backfill_flow, None, **shared, **whole)
    policy = {"keep": vacuum.keep, "grace": vacuum.grace} if vacuum else {}
    yield deployment(forms.vacuum_flow, vacuum.schedule if vacuum else None, **policy)


def serve(
    config: Config, port: int | None, started: Callable[[str], None], move: Collection[str] = ()
) -> None:
    """Serve until Ctrl-C or SIGTERM. `started` gets the UI's address once serving begins."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    is_shared = bool(get_current_settings().api.url)
    destinations = [dataset.destination for dataset in config.datasets.values()]
    with (
        suppress(KeyboardInterrupt),
        _server(port) as (ui, is_alive),
        serving_reports(destinations),
    ):
        # Paused schedules would skip the nights when this is down; late runs catch up instead.
        runner = Runner(
            "shardmill",
            pause_on_shutdown=False,
            limit=config.concurrent_runs,
            heartbeat_seconds=HEARTBEAT_SECONDS,
        )
        served = register(config, runner, move=move, is_shared=is_shared)
        resume_orphans(served, destinations if is_shared else None)
        pin_days_of_failures(served)
        stopped_at = asyncio.run(_run(runner, is_alive, lambda: started(ui)))
        if stopped_at is None:
            raise ShardmillError("The Prefect server stopped. Its log is above. Start again.")
        resume_cut_off(served, stopped_at)


def register(
    config: Config, runner: Runner, *, move: Collection[str] = (), is_shared: bool = True
) -> list[UUID]:
    """Put the config's deployments and automations on the server, and return the deployments."""
    alerts = config.alerts.options()
    block = automations.find_block(alerts)
    claim(config, move)  # Nothing is changed before this, the last that may refuse.
    # Without this, a schedule that was taken out of the config would go on firing.
    with temporary_settings({"deployments.clear_schedules_on_empty": True}):
        served = {
            name: [
                cast(UUID, runner.add_deployment(_still_paused(deployment)))
                for deployment in deployments(name, dataset)
            ]
            for name, dataset in config.datasets.items()
        }
    # A server that stopped with the last `serve` has timers that ran out while it was down.
    automations.keep_for_config(served, alerts, block, restart_timers=not is_shared)
    return [each for ids in served.values() for each in ids]


def _still_paused(deployment: RunnerDeployment) -> RunnerDeployment:
    """Keep a pause that someone made in the UI, which registering again would undo."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        deployment.paused = client.read_deployment_by_name(deployment.full_name).paused
    return deployment


def _server(port: int | None) -> AbstractContextManager[tuple[str, Callable[[], bool]]]:
    settings = get_current_settings()
    if not settings.api.url:
        return standing_server(port)
    check_answers(settings.api.url, "Start it, or correct or unset PREFECT_API_URL.")
    return nullcontext((shown_url(settings.ui_url or settings.api.url), lambda: True))


async def _run(
    runner: Runner, is_alive: Callable[[], bool], started: Callable[[], None]
) -> datetime | None:
    """Run the deployments. Return the time of the stop signal, or None if the server stopped."""
    signals: list[datetime] = []

    def note_signal(number: int, _: object) -> None:
        signals.append(now())
        signal.signal(number, signal.default_int_handler)  # A second one does not wait.

    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    for number in (signal.SIGINT, signal.SIGTERM):  # In place of the runner's own.
        signal.signal(number, note_signal)
    started()
    while not (signals or running.done()):
        if not is_alive():
            return None
        await asyncio.wait([running], timeout=0.2)
    if not running.done():
        await runner.astop()
    await running
    return signals[0] if signals else now()
