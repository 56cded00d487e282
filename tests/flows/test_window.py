"""A config's rolling window and a backfill's test days, on a real Prefect server."""

import pytest

import shardmill
from shardmill.loaders import open_dataset
from tests.support.sources import write_criteo

pytestmark = pytest.mark.slow

CONFIG = b"""
datasets:
  rolling:
    source: raw/{date}
    destination: rolling
    arrival: {quiet: 0s}
    retention: {partitions: 2}
"""


@pytest.fixture
def run(server, flows, disk):
    """Register the config's deployments. Call it to run one in this process, which is quick."""
    from prefect import get_client
    from prefect.flow_engine import load_flow, run_flow

    from shardmill.flows.config import load_config
    from shardmill.flows.serve import deployments

    config = load_config((disk / "config.yaml").write(CONFIG))
    for deployment in deployments("rolling", config.datasets["rolling"]):
        deployment.apply()

    def run(flow, **parameters):
        started = server.start(server.deployment(flow, "rolling"), parameters=parameters)
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(started["id"])
        run_flow(load_flow(flow_run), flow_run=flow_run, error_logger=None)
        state = server.get(f"/flow_runs/{started['id']}")["state"]
        assert state["type"] == "COMPLETED", state["message"]
        return server.artifacts(started)["rolling-summary"]

    return run


def test_the_deployments_of_a_config_keep_its_window(run, disk):
    for day in (1, 2, 3, 4):
        write_criteo(disk / f"raw/2026-01-0{day}", day, train=100 * day)
    summary = run("backfill", start="2026-01-01", end="2026-01-03")
    assert "**older than the window:** 1 day: 2026-01-01" in summary
    assert "**dropped:** 2026-01-02" in run("publish", date="2026-01-04")
    data = open_dataset(disk / "rolling")
    assert (data.version, len(data)) == (2, 300 + 400)


def test_a_backfill_that_runs_as_a_flow_holds_its_last_day_out(flows, disk):
    for day in (1, 2):
        write_criteo(disk / f"raw/2026-01-0{day}", day, train=100 * day, test=0)
    days = (disk / "raw/{date}", disk / "data", "2026-01-01", "2026-01-02")
    assert shardmill.backfill(*days, test_days=1, prefect=True).rows == {"train": 100, "test": 200}
    assert "test_days" in flows.backfill_flow.parameters.properties
