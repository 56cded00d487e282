"""The Prefect events about a dataset, which automations can react to."""

from concurrent.futures import Future
from contextvars import copy_context
from threading import Thread
from typing import Any

from prefect import get_client
from prefect.events import Event, Resource, emit_event

from shardmill.flows.names import dataset_name

PUBLISHED = "shardmill.version.published"
GATE_FAILED = "shardmill.gate.failed"

_SECONDS_TO_DELIVER = 5


def emit(event: str, root: str, payload: dict[str, Any], **labels: str) -> None:
    """Queue an event of a flow run. Prefect sends it in the background."""
    emit_event(event, _resource(root, labels), payload=payload)


def deliver(event: str, root: str, payload: dict[str, Any], **labels: str) -> None:
    """Send an event now, and raise an error unless the server soon accepts it."""
    made = Event(event=event, resource=Resource(_resource(root, labels)), payload=payload)
    client = get_client(sync_client=True)
    outcome: Future[object] = Future()

    def post() -> None:
        try:
            with client:
                client.request("POST", "/events", json=[made.model_dump(mode="json")])
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # The client's retries have no deadline, and a pool's thread would hold up the program's exit.
    Thread(target=copy_context().run, args=(post,), daemon=True).start()
    outcome.result(_SECONDS_TO_DELIVER)


def _resource(root: str, labels: dict[str, str]) -> dict[str, str]:
    return {
        "prefect.resource.id": f"shardmill.dataset.{root}",
        "prefect.resource.name": dataset_name(root),
        **{f"shardmill.{name}": value for name, value in {"dataset": root, **labels}.items()},
    }
