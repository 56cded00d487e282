"""Finding a dataset's deployments on the server."""

from contextlib import suppress

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound


def deployed_as(name: str) -> dict[str, DeploymentResponse]:
    """Map "vacuum", "backfill" and "publish" to their deployments of that name, if any."""
    found = {}
    with get_client(sync_client=True) as client:
        for flow in ("vacuum", "backfill", "publish"):
            with suppress(ObjectNotFound):
                found[flow] = client.read_deployment_by_name(f"shardmill-{flow}/{name}")
    return found
