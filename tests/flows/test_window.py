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


def test_the_deployments_of_a_config_keep_its_window(deployed, disk):
    run = deployed(CONFIG)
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
