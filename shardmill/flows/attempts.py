"""How an attempt of a flow run ends: with a summary, and with a state that says the same."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from prefect import Flow, State, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.states import Failed

from shardmill._errors import QualityError, ShardmillError
from shardmill._spelling import as_field, spelled
from shardmill._words import plain
from shardmill.flows.artifacts import Artifacts
from shardmill.flows.run_day import day_of, pin_day
from shardmill.storage.locations import open_storage

_AFTER_A_STOP = (
    "The run was stopped before its end. A run makes its change whole or not at all, so the "
    "dataset is sound: the command shardmill versions shows what it holds. Retry goes on from "
    "the work that was finished."
)


def current_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    return context.flow_run


def attempt(dataset: str, work: Callable[[Artifacts], Any]) -> Any:
    """Return what `work` returns, or else the failed state for its error.

    The flow's caller still gets that error. Raising it here would log it with a traceback.
    """
    run = current_run()
    try:
        shown = Artifacts(run, open_storage(dataset).root)
    except ShardmillError as error:
        return _failed(error)
    try:
        shown.supersede_earlier()
        pin_day(run)
        if (fields := _form_fields(run)) is None:
            return work(shown)
        with spelled(partial(as_field, fields)):
            return work(shown)
    except ShardmillError as error:
        shown.summary(("Failed", _asked(run)), str(error).split("\n"))
        return _failed(error)
    except Exception as error:
        cause = f"It was not expected ({type(error).__name__}). The run's log has the traceback."
        shown.summary(("Failed", _asked(run)), [cause])
        raise


def _form_fields(run: FlowRun) -> frozenset[str] | None:
    """Name the fields of the form that could start `run`, if there is one."""
    if run.deployment_id:
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            form = client.read_deployment(run.deployment_id).parameter_openapi_schema or {}
            return frozenset(form.get("properties", ()))
    return None


def _failed(error: ShardmillError) -> State[Any]:
    # Prefect logs the state's message itself, but would write a line break in it as \n.
    headline, _, rest = plain(str(error)).partition("\n")
    if rest:
        get_run_logger().error("%s", rest.strip())
    if isinstance(error, QualityError):
        headline += f" Failed checks: {', '.join(error.checks)}."
    return Failed(message=headline, data=error)


def _asked(run: FlowRun) -> dict[str, object]:
    given = run.parameters
    days = given.get("start") and f"{given['start']} to {given.get('end')}"
    fields = {"day": day_of(run), "days": days, "partition": given.get("partition")}
    return {name: value for name, value in fields.items() if value}


def summarize_stop(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """The hook for a run that is cancelled or crashes, whose own process may be gone."""
    with suppress(ShardmillError, KeyError):
        shown = Artifacts(flow_run, open_storage(flow_run.parameters["dataset"]).root)
        title = "Crashed" if state.is_crashed() else "Cancelled"
        shown.summary((title, _asked(flow_run)), [_AFTER_A_STOP])
        pin_day(flow_run)


def _is_news(record: logging.LogRecord) -> bool:
    """Drop the tracebacks that Prefect adds for an error that `attempt` reports."""
    is_ours = getattr(record, "flow_name", "").startswith("shardmill-")
    is_repeat = is_ours or str(record.msg).startswith("Engine execution exited")
    return not (is_repeat and record.exc_info and isinstance(record.exc_info[1], ShardmillError))


logging.getLogger("prefect.task_runs").addFilter(_is_news)
logging.getLogger("prefect.flow_runs").addFilter(_is_news)
