"""Prefect flows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmill.flows.publish import publish_flow

__all__ = ["publish_flow"]


def __getattr__(name: str) -> Any:
    # Lazy, so that asking whether a server is configured does not import Prefect.
    if name == "publish_flow":
        return import_module("shardmill.flows.publish").publish_flow
    raise AttributeError(f"module 'shardmill.flows' has no attribute {name!r}")
