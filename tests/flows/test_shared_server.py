"""Two teams on one Prefect server."""

import re
import uuid

import pytest

from shardmill import UsageError
from tests.support.prefect_api import eventually
from tests.support.sources import write_criteo

pytestmark = pytest.mark.slow

FLOWS = ("publish", "backfill", "vacuum")
YEARLY = "schedule: 0 2 29 2 *"


@pytest.fixture
def name():
    return f"clicks-{uuid.uuid4().hex[:8]}"


def config(*names, to="s3://team-a", more=""):
    sections = (f"  {n}: {{source: 'in/{{date}}', destination: {to}/{n}, {more}}}" for n in names)
    return "\n".join(["datasets:", *sections])


def stored(server, name):
    kept = ("id", "parameters", "schedules", "work_pool_name")
    deployments = [server.deployment(flow, name) for flow in FLOWS]
    return [{key: item[key] for key in kept} for item in deployments], server.automations(name)


def test_another_destination_is_refused_before_anything_is_changed(server, registered, name):
    registered(config(name, more=YEARLY))
    before = stored(server, name)
    with pytest.raises(UsageError) as refusal:
        registered(config(f"{name}-new", name, to="s3://team-b"))
    message = str(refusal.value)
    assert f"publish/{name} is for s3://team-a/{name}, not s3://team-b/{name}." in message
    assert (stored(server, name), len(before[0][0]["schedules"])) == (before, 1)
    new = {"deployments": {"name": {"any_": [f"{name}-new"]}}}
    assert server.post("/deployments/filter", new) == []


def test_another_spelling_of_the_destination_is_the_same_dataset(server, registered, name):
    flow = server.post("/flows/", {"name": "shardmill-publish"})
    parameters = {"dataset": f"s3a://team-a/{name}/"}
    old = server.post(
        "/deployments/", {"name": name, "flow_id": flow["id"], "parameters": parameters}
    )
    assert str(registered(config(name))[0]) == old["id"]


def test_a_move_takes_only_the_named_dataset_and_none_of_its_runs(server, registered, name):
    from shardmill.flows.resuming import resume_orphans

    registered(config(name, other := f"{name}-other", more=YEARLY))
    before = stored(server, other)
    server.set_state(theirs := server.start(server.deployment("publish", name)), "RUNNING")
    with pytest.raises(UsageError, match=f"datasets.{other}: "):
        registered(config(name, other, to="s3://team-b"), move=[name])
    resume_orphans(registered(config(name, to="s3://team-b"), move=[name]), None)
    moved = {server.deployment(flow, name)["parameters"]["dataset"] for flow in FLOWS}
    assert (moved, server.states(theirs)[-1]) == ({f"s3://team-b/{name}"}, "Running")
    assert stored(server, other) == before


def test_a_work_pools_deployment_is_refused_until_it_is_moved(server, registered, name):
    server.post("/work_pools/", {"name": name, "type": "process"})
    flow = server.post("/flows/", {"name": "shardmill-publish"})
    body = {"name": name, "flow_id": flow["id"], "work_pool_name": name}
    body |= {"schedules": [{"slug": "leap", "schedule": {"cron": "0 2 29 2 *"}}]}
    server.post("/deployments/", body | {"parameters": {"dataset": f"s3://team-a/{name}"}})
    with pytest.raises(UsageError, match=f"runs on the work pool {name}"):
        registered(config(name, more=YEARLY))
    registered(config(name, more=YEARLY), move=[name])
    assert server.deployment("publish", name)["work_pool_name"] is None


def test_a_secret_in_the_other_deployment_is_not_repeated(server, registered, name):
    flow = server.post("/flows/", {"name": "shardmill-vacuum"})
    parameters = {"dataset": "s3://me:hunter2@team-b/clicks"}
    server.post("/deployments/", {"name": name, "flow_id": flow["id"], "parameters": parameters})
    with pytest.raises(UsageError, match="is for another dataset, not s3://team-a"):
        registered(config(name))


def test_only_runs_that_write_our_destination_are_resumed(server, registered, name):
    from shardmill.flows.resuming import resume_orphans

    served, deployment = registered(config(name)), server.deployment("publish", name)
    runs = [server.start(deployment, parameters=p) for p in ({}, {"dataset": "s3://team-b/c"})]
    for run in runs:
        server.set_state(run, "RUNNING")
    resume_orphans(served, [f"s3://team-a/{name}"])
    assert [server.states(run)[-1] for run in runs] == ["Resuming", "Running"]


def test_picking_days_for_splits_publishes_and_takes_the_backfill_away(
    server, registered, deployed, disk, name
):
    for day in (0, 1, 2):
        row = "\t".join(["1", *[str(day)] * 13, *[f"0000000{day}"] * 26])
        (disk / f"in/2026-01-01/day_{day}").write(f"{row}\n0{row[1:]}\n".encode())
    registered(config(name, to=disk))
    picking = config(name, to=disk, more="arrival: {quiet: 0s}, publish: {train: 0, test: 2}")
    registered(picking)
    left = server.post("/deployments/filter", {"deployments": {"name": {"any_": [name]}}})
    assert sorted(item["entrypoint"].split(".")[2] for item in left) == ["publish", "vacuum"]
    assert "train 2, test 2" in deployed(picking.encode())("publish", date="2026-01-01")


def test_datasets_in_folders_of_one_name_share_no_name_or_key(server, flows, disk):
    write_criteo(disk / "source")
    runs, keys = [], []
    for team in ("team-a", "team-b"):
        flows.publish_flow(str(disk / "source"), f"{disk}/{team}/clicks")
        runs.append(server.newest_run())
        keys += [item["key"] for item in server.of_run("artifacts", runs[-1]) if item["key"]]
        resource = f"shardmill.dataset.{disk}/{team}/clicks"
        [event] = eventually(lambda resource=resource: server.events("shardmill.", resource))
        assert event["resource"]["prefect.resource.name"] == f"clicks in {disk}/{team}"
    assert [run["name"] for run in runs] == [f"publish clicks in {disk}/team-{t}" for t in "ab"]
    assert len(set(keys)) == len(keys) >= 6
    assert any(re.fullmatch("clicks-summary--team-b-[0-9a-f]{8}", key) for key in keys)


def test_names_and_keys_differ_wherever_the_locations_do():
    from shardmill.flows.names import artifact_key, dataset_name

    roots = ["s3://a/x/clicks", "s3://a/y/clicks", "gs://a/x/clicks", "s3://a/x/Clicks"]
    roots += ["s3://a/x_clicks", "s3://a/x-clicks", "s3://clicks", "/clicks", "/点击", "/图片"]
    keys = {artifact_key(root, "gate") for root in roots}
    assert len(keys) == len(set(map(dataset_name, roots))) == len(roots)
    assert all(re.fullmatch("[a-z0-9-]+", key) for key in keys)  # Prefect's rule.
    assert dataset_name("s3://team-a/clicks", "2026-01-31") == "clicks 2026-01-31 in s3://team-a"
