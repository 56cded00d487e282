"""The flows with short forms in Prefect's UI, for a deployment's entrypoint.

A form shows only what an operator changes from run to run. The flow still takes every parameter,
and a run gets the others from its deployment.
"""

from collections.abc import Collection, Iterable
from inspect import Parameter, signature
from typing import Any

from prefect import Flow
from pydantic_core import MISSING

from shardmill.flows import backfill, publish, vacuum

__all__ = ["backfill_flow", "nightly_flow", "publish_flow", "vacuum_flow"]

ALL = "all"
_OVERRIDES = ("max_rejected", "allow_shrink", "rebuild", "dry_run")


def with_form(flow: Flow[Any, Any], fields: Iterable[str]) -> Flow[Any, Any]:
    """Return a copy of `flow` whose deployments show only `fields`, in that order."""
    copy, whole = flow.with_options(), signature(flow.fn)
    shown = [_field(whole.parameters[name]) for name in fields]
    # Prefect makes the form from the flow's signature, and checks a run against its function's.
    vars(copy)["__signature__"] = whole.replace(parameters=shown)
    return copy


def with_fields(flow: Flow[Any, Any], more: Collection[str]) -> Flow[Any, Any]:
    """Add to a form those of `more` that its flow takes."""
    added = [name for name in signature(flow.fn).parameters if name in more or ALL in more]
    return with_form(flow, dict.fromkeys([*signature(flow).parameters, *added]))


def field_names() -> list[str]:
    flows = (publish_flow, backfill_flow, vacuum_flow)
    return [*dict.fromkeys(name for flow in flows for name in signature(flow.fn).parameters), ALL]


def _field(parameter: Parameter) -> Parameter:
    # With None as its default, a field opens on a tab that has nothing to fill in.
    default = MISSING if parameter.default is None else parameter.default
    return parameter.replace(kind=Parameter.KEYWORD_ONLY, default=default)


nightly_flow = with_form(publish.publish_flow, ["date", *_OVERRIDES, "retries"])
publish_flow = with_form(publish.publish_flow, ["partition", *_OVERRIDES])
backfill_flow = with_form(backfill.backfill_flow, ["start", "end", "skip_damaged", *_OVERRIDES])
vacuum_flow = with_form(vacuum.vacuum_flow, ["keep", "grace", "dry_run"])
