"""The deployments that a release stored on a Prefect server run with today's code."""

import json
import uuid

import pytest

from shardmill.loaders import open_dataset
from tests.stored.describe import DEPLOYED_ROOT, RELEASES, recorded
from tests.support.commands import cli_process
from tests.support.sources import write_criteo, write_images

pytestmark = pytest.mark.slow

RUNS = {
    "shardmill-publish": {"date": "2026-01-03"},
    "shardmill-backfill": {"start": "2026-01-01", "end": "2026-01-03"},
    "shardmill-vacuum": {"keep": 1},
}


def run(server, deployment, schema, parameters):
    """Store the deployment as the release did, and run it as a worker's process does."""
    from prefect import get_client
    from prefect.flow_engine import load_flow, run_flow

    body = deployment | {"name": uuid.uuid4().hex, "parameter_openapi_schema": schema}
    body["flow_id"] = server.post("/flows/", {"name": body.pop("flow")})["id"]
    started = server.start(server.post("/deployments/", body), parameters=parameters)
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(started["id"])
    run_flow(load_flow(flow_run), flow_run=flow_run, error_logger=None)
    return server.get(f"/flow_runs/{started['id']}")["state"]


@pytest.mark.parametrize(
    ("stored", "name"),
    [
        pytest.param(stored, name, id=f"{release.name}-{name}")
        for release, stored in recorded("deployments.json")
        for name in sorted({deployment["name"] for deployment in stored["deployments"]})
    ],
)
def test_stored_deployments_publish_backfill_and_vacuum(
    stored, name, server, flows, disk, monkeypatch
):
    monkeypatch.chdir(disk)  # A deployment's pull step changes the folder.
    stored = json.loads(json.dumps(stored).replace(DEPLOYED_ROOT, disk))
    kind, write, rows = (
        ("photos", write_images, 18) if "photos" in name else ("clicks", write_criteo, 200)
    )
    for day in (1, 2, 3):
        write(disk / f"raw/{kind}/2026-01-0{day}", day)
        (disk / f"raw/{kind}/2026-01-0{day}/_SUCCESS").write(b"")

    deployments = {item["flow"]: item for item in stored["deployments"] if item["name"] == name}
    for flow, given in RUNS.items():
        deployment, schema = deployments[flow], stored["parameter_schemas"][flow]
        # The UI's form sends each default of the stored schema too.
        form = {key: p["default"] for key, p in schema["properties"].items() if "default" in p}
        state = run(server, deployment, schema, form | deployment["parameters"] | given)
        assert state["type"] == "COMPLETED", state["message"]
    data = open_dataset(disk / f"datasets/{kind}")
    assert (data.version, len(data)) == (2, 3 * rows)
    assert [v["version"] for v in newest_record(disk / f"datasets/{kind}")["versions"]] == [2]


def newest_record(dataset):
    return (dataset / "_log" / max((dataset / "_log").names())).json()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_config_is_still_valid(release, disk):
    config = (release / "serve.yaml").read_text().replace(DEPLOYED_ROOT, disk)
    assert cli_process("serve", (disk / "serve.yaml").write(config.encode()), "--check").code == 0
