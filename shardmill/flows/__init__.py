"""Prefect flows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.flows._no_telemetry import no_telemetry

if TYPE_CHECKING:
    from shardmill.flows.backfill import backfill_flow
    from shardmill.flows.publish import publish_flow
    from shardmill.flows.vacuum import vacuum_flow

__all__ = ["backfill_flow", "publish_flow", "vacuum_flow"]


def __getattr__(name: str) -> Any:
    # Lazy, so that asking whether a server is configured does not import Prefect.
    if name in __all__:
        with no_telemetry():
            return getattr(import_module(f"shardmill.flows.{name.removesuffix('_flow')}"), name)
    raise AttributeError(f"module 'shardmill.flows' has no attribute {name!r}")
