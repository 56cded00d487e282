"""What the automations do: crash a silent run, start it again, and tell people.

The Prefect server carries them out, so they work while every worker is down.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID

from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState, SendNotification
from prefect.events.schemas.automations import CompoundTrigger, EventTrigger, Posture

from shardmill.flows.alert_options import AlertOptions

RESUMING = "Resuming"  # The state of a run that waits to start again.

CRASH = "crash silent runs"
RERUN = "rerun crashed runs"
FAILED = "notify of failures"
CRASHED = "notify of crashes"
LATE = "notify of runs that never start"
PURPOSES = (CRASH, RERUN, FAILED, CRASHED, LATE)

_NOT_STARTED = ("Late", RESUMING, "AwaitingRetry", "Pending", "Submitting", "InfrastructurePending")
_LONGEST_RUN = timedelta(days=30)
_TIME_TO_RERUN = timedelta(seconds=30)

# Jinja templates. Names and messages reach them only as values, so they stay text.
_RUN = "{{ event.resource['prefect.resource.name'] }}"
_MESSAGE = "{{ event.resource['prefect.state-message'] }}"
_OUTCOME = (
    "{% if event.resource['prefect.state-type'] == 'COMPLETED' %}Days are missing"
    "{% elif 'was not ready after' in event.resource['prefect.state-message'] %}The data never came"
    "{% else %}Failed{% endif %}"
)
_LINK = "{% if flow_run %}\n\n{{ flow_run|ui_url or 'Run ' ~ flow_run.id }}{% endif %}"
_NEVER_STARTED = (
    "{% if flow_run %}The run for {{ flow_run.expected_start_time.strftime('%Y-%m-%d %H:%M %Z') }}"
    "{% else %}A run{% endif %} has not started. Check that `shardmill serve` or a worker is up "
    "and has a free place, and that the work pool is not paused."
)


class Rule(NamedTuple):
    purpose: str
    description: str
    trigger: EventTrigger | CompoundTrigger
    action: ChangeFlowRunState | SendNotification


def _change_to(state: StateType, name: str | None, message: str) -> ChangeFlowRunState:
    return ChangeFlowRunState(state=state, name=name, message=message, force=False)


def rules(deployments: Sequence[UUID], options: AlertOptions, block: UUID | None) -> Iterator[Rule]:
    """Yield the rules for the runs of `deployments`. Without a `block`, none of them notifies."""
    resources = sorted(f"prefect.deployment.{id}" for id in deployments)

    def on(expect: str, after: Sequence[str] = (), **more: Any) -> EventTrigger:
        return EventTrigger(
            match_related={"prefect.resource.id": resources},
            for_each={"prefect.resource.id"},
            after={f"prefect.flow-run.{name}" for name in after},
            expect={f"prefect.flow-run.{expect}"},
            **more,
        )

    def nothing_after(after: Sequence[str], within: timedelta) -> EventTrigger:
        return on("*", after, posture=Posture.Proactive, within=within)

    # A thread sends the heartbeats, so they go on while the run waits or works.
    silent = f"It sent no heartbeat for {options.crash_after}. Its worker was killed or cut off."
    yield Rule(
        CRASH,
        f"Crash a run that sends no heartbeat for {options.crash_after}.",
        nothing_after(["heartbeat"], options.time("crash_after")),
        _change_to(StateType.CRASHED, None, silent),
    )
    if options.reruns:
        # Only a start raises the count, so a crash with no start before it must not be rerun.
        counts = {"prefect.run-count": [str(count + 1) for count in range(options.reruns)]}
        yield Rule(
            RERUN,
            f"Start a crashed run again, for its own day, up to start {options.reruns + 1}.",
            on("Crashed", ["Running", "Retrying"], match=counts, within=_LONGEST_RUN),
            _change_to(StateType.SCHEDULED, RESUMING, "It crashed, and starts again."),
        )
    if block is None:
        return

    def tell(subject: str, body: str) -> SendNotification:
        return SendNotification(block_document_id=block, subject=subject, body=body + _LINK)

    endings = [on("*", match={"prefect.state-type": "FAILED"}), on("Incomplete")]
    yield Rule(
        FAILED,
        f"Tell {options.notify} of a run that fails, gives up waiting or leaves days out.",
        CompoundTrigger(require="any", triggers=[*endings], within=None),
        tell(f"{_OUTCOME}: {_RUN}", _MESSAGE),
    )
    yield Rule(
        CRASHED,
        f"Tell {options.notify} of a crashed run that does not start again.",
        nothing_after(["Crashed"], _TIME_TO_RERUN),
        tell(f"Crashed: {_RUN}", f"{_MESSAGE}\nIt stays crashed. Find the cause, then retry it."),
    )
    yield Rule(
        LATE,
        f"Tell {options.notify} of a run that is due, and has not started in {options.late_after}.",
        nothing_after(_NOT_STARTED, options.time("late_after")),
        tell("Nothing ran: {{ flow.name }}/{{ deployment.name }}", _NEVER_STARTED),
    )
