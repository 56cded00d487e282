"""The day of a publish run."""

import datetime
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort

from shardmill._arguments import ScheduleOptions
from shardmill.tasks.pipeline import days


def day_of(run: FlowRun) -> datetime.date | None:
    """Return the day that `run` publishes, or None if it has none or its parameters are wrong."""
    given: dict[str, Any] = run.parameters
    if not days.is_dated(str(given.get("source"))) or "start" in given:
        return None
    with suppress(ValueError, TypeError, OverflowError):  # The flow itself reports it.
        if given.get("date"):
            return datetime.date.fromisoformat(str(given["date"])[:10])
        schedule = ScheduleOptions.among(given)
        if scheduled := run.expected_start_time:
            return days.scheduled_day(scheduled, schedule.timezone, schedule.lag_days)
    return None


def pin_day(run: FlowRun) -> None:
    """Store the day among the run's parameters, which are all that "Copy to new run" takes."""
    if run.deployment_id and not run.parameters.get("date") and (day := day_of(run)):
        with get_client(sync_client=True) as client:
            client.update_flow_run(run.id, parameters={**run.parameters, "date": day.isoformat()})


def pin_days_of_failures(deployments: list[UUID]) -> None:
    """Pin the newest failed runs that never began, or that an older release ran."""
    ended = [StateType.FAILED, StateType.CRASHED, StateType.CANCELLED]
    state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=ended))
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            deployment_filter=filters.DeploymentFilter(
                id=filters.DeploymentFilterId(any_=deployments)
            ),
            flow_run_filter=filters.FlowRunFilter(state=state),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        )
    for run in runs:
        pin_day(run)
