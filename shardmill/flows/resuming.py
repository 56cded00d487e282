"""Rescheduling the runs that were interrupted when `serve` stopped, so that no day is lost."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.logging import get_logger
from prefect.states import Crashed, Scheduled

from shardmill.flows.automation_rules import RESUMING
from shardmill.flows.ownership import destination_in
from shardmill.storage.locations import open_storage

_MOST_STARTS = 5  # The run itself may be what takes the machine down.


def resume_cut_off(served: list[UUID], stopped_at: datetime) -> None:
    """Resume the runs that ended because `serve` was told to stop."""
    # A signal reaches a run's process at the same moment as this one.
    since = stopped_at - timedelta(seconds=1)
    ended = [StateType.CANCELLED, StateType.CANCELLING, StateType.CRASHED]
    _resume(served, ended, lambda run: bool(run.state and run.state.timestamp > since))


def resume_orphans(served: list[UUID], destinations: list[str] | None) -> None:
    """Resume the runs of a `serve` that was killed, which would show as running for ever.

    With `destinations`, a run that writes elsewhere is left alone: it may be another team's.
    """
    roots = {open_storage(destination).root for destination in destinations or ()}

    def is_ours(run: FlowRun) -> bool:
        return destinations is None or destination_in(run.parameters) in roots

    _resume(served, [StateType.RUNNING, StateType.PENDING], is_ours)


def _resume(served: list[UUID], types: list[StateType], wanted: Callable[[FlowRun], bool]) -> None:
    in_state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=types))
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            deployment_filter=filters.DeploymentFilter(id=filters.DeploymentFilterId(any_=served)),
            flow_run_filter=filters.FlowRunFilter(state=in_state),
            sort=FlowRunSort.START_TIME_DESC,
        )
        for run in [run for run in runs if wanted(run) and not run.work_pool_name]:
            state: Any = (
                Scheduled(name=RESUMING, message="It was cut off, and starts again.")
                if run.run_count < _MOST_STARTS
                else Crashed(message=f"It was cut off {run.run_count} times. Retry it by hand.")
            )
            client.set_flow_run_state(run.id, state, force=True)
            get_logger("shardmill").warning("%s: %s", run.name, state.message)
