"""Whose deployments these are. Teams that share a server may choose the same name."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse

from shardmill._errors import ShardmillError, UsageError
from shardmill._spelling import option
from shardmill.flows import automations
from shardmill.flows.config_sections import Config
from shardmill.flows.deployed import deployed_as
from shardmill.storage.locations import open_storage


def destination_in(parameters: Mapping[str, Any] | None) -> str | None:
    """Return the root of the dataset that a run or a deployment writes, if it names one."""
    location = (parameters or {}).get("dataset")
    with suppress(ShardmillError):
        return open_storage(location).root if isinstance(location, str) else None
    return None


def claim(config: Config, move: Collection[str]) -> None:
    """Clear the way for the config's deployments, or else raise an error and change nothing."""
    found = {name: deployed_as(name) for name in config.datasets}
    foreign = {
        name: reason
        for name, dataset in config.datasets.items()
        for flow, deployment in found[name].items()
        if (reason := _why_not_ours(f"shardmill-{flow}/{name}", deployment, dataset.destination))
    }
    if refused := [name for name in foreign if name not in move]:
        lines = [
            "The Prefect server has other deployments under these names, so nothing was changed:",
            *(f"  datasets.{name}: {foreign[name]}" for name in refused),
            "If they are another team's, give your dataset another name in the config. If they are "
            f"yours, give {option('move', refused)} once, which deletes them with their schedules "
            "and their runs that have not started.",
        ]
        raise UsageError("\n".join(lines))
    with get_client(sync_client=True) as client:
        for name, dataset in config.datasets.items():
            # Deleted, not updated: their runs, and any `serve` that polls them, must stay apart.
            for flow, deployment in found[name].items():
                if name in foreign or (flow == "backfill" and dataset.not_for_backfill):
                    client.delete_deployment(deployment.id)
            if name in foreign:
                automations.remove(name)


def _why_not_ours(title: str, deployment: DeploymentResponse, destination: str) -> str | None:
    theirs, ours = destination_in(deployment.parameters), open_storage(destination).root
    if theirs != ours:
        return f"{title} is for {theirs or 'another dataset'}, not {ours}."
    if deployment.work_pool_name:
        return f"{title} runs on the work pool {deployment.work_pool_name}."
    return None
