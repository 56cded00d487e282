"""Logs with a declared schema, through a config's deployments on a real Prefect server."""

import gzip

import pytest

import shardmill
from shardmill.loaders import open_dataset
from tests.support.own_logs import as_csv, avazu_rows

pytestmark = pytest.mark.slow

CONFIG = """
datasets:
  {name}:
    source: raw/dt={{date}}
    destination: {name}
    schedule: "0 2 1 1 *"
    arrival: {{quiet: 0s}}
    publish: {{schema: schema.yaml, min_count: 2, check_with_tensorflow: true}}
"""


@pytest.mark.parametrize(("name", "label"), [("spark", "clicked"), ("avazu", "click")])
def test_days_are_backfilled_and_then_published_one_by_one(deployed, disk, request, name, label):
    if name == "spark":
        (disk / "raw").copy_from(request.getfixturevalue("samples") / "spark/own-schema")
    for day in (1, 2, 3, 4) if name == "avazu" else ():
        (disk / f"raw/dt=2026-01-0{day}/log.gz").write(gzip.compress(as_csv(avazu_rows(day, 1000))))
    (disk / "schema.yaml").write(shardmill.draft_schema(disk / "raw", label).encode())
    run = deployed(CONFIG.format(name=name).encode())
    run("backfill", start="2026-01-01", end="2026-01-03")
    run("publish", date="2026-01-04")
    first, last = (open_dataset(f"{disk}/{name}@{version}") for version in (1, 2))
    assert (len(first), len(last)) == (3000, 4000)
    assert first[2999][0][1].tolist() == last[2999][0][1].tolist()
    assert last.metadata["schema"]["label"] == label


def test_a_flow_is_given_the_schemas_content_and_not_its_path(flows, server, source, data):
    (source / "a.csv").write(as_csv(avazu_rows(1)))
    schema = {"label": "click", "categorical": ["site_id", "C1", "app_id"]}
    shardmill.publish(source, data, schema=schema, min_count={"C1": 2}, prefect=True)
    stored = server.newest_run()["parameters"]
    again = flows.publish_flow(source, data, schema=stored["schema"], min_count=stored["min_count"])
    assert not again.changed
