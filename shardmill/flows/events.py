"""The Prefect events about a dataset, which automations can react to."""

from typing import Any

from prefect.events import emit_event

PUBLISHED = "shardmill.version.published"
GATE_FAILED = "shardmill.gate.failed"


def emit(event: str, root: str, payload: dict[str, Any], **labels: str) -> None:
    resource = {
        "prefect.resource.id": f"shardmill.dataset.{root}",
        "prefect.resource.name": root.rpartition("/")[2],
        **{f"shardmill.{name}": value for name, value in {"dataset": root, **labels}.items()},
    }
    emit_event(event, resource, payload=payload)
