"""How the attempts of a deployment's runs end, on a real Prefect server."""

import json
import re
from contextlib import suppress

import pytest

import shardmill
from tests.support.prefect_api import eventually
from tests.support.sources import image_rows, shard, write_criteo

pytestmark = pytest.mark.slow


@pytest.fixture
def photos(deployed, disk):
    """Deploy a dataset, and return its name."""
    name = disk.rpartition("/")[2]
    section = {"source": "raw/{date}", "destination": "data", "arrival": {"quiet": "0s"}}
    deployed(json.dumps({"datasets": {name: section}}).encode())
    return name


TWO_DAYS = {"start": "2026-01-01", "end": "2026-01-02"}


def execute(server, run):
    """Run it in this process, as a worker would. Return it as the server then has it."""
    from prefect import get_client
    from prefect.flow_engine import load_flow, run_flow

    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(run["id"])
    with suppress(shardmill.ShardmillError):
        run_flow(load_flow(flow_run), flow_run=flow_run)
    return server.get(f"/flow_runs/{run['id']}")


def write_day(disk, number, bad=0):
    rows = [*image_rows(number), *[(b"junk", 0)] * bad]
    (disk / f"raw/2026-01-0{number}/train.parquet").write(shard(rows))


def summaries(server, run):
    found = (a for a in server.of_run("artifacts", run) if "-summary--" in str(a["key"]))
    return sorted(found, key=lambda artifact: artifact["created"])


def retry(server, run):
    state = {"type": "SCHEDULED", "name": "AwaitingRetry"}
    server.post(f"/flow_runs/{run['id']}/set_state", {"state": state})
    return execute(server, run)


def test_a_retry_shows_what_it_reused_and_that_its_verdict_stands(server, photos, disk):
    write_day(disk, 1), write_day(disk, 2, bad=1)
    run = execute(server, server.start(server.deployment("backfill", photos), parameters=TWO_DAYS))
    [failure] = summaries(server, run)
    for remedy in ("give max_rejected: 1.", "give skip_damaged: true."):
        assert remedy in failure["data"]

    write_day(disk, 2)
    assert retry(server, run)["state_name"] == "Completed"
    first, second = summaries(server, run)
    assert first["description"] == "Superseded by attempt 2: Failed"
    assert first["data"].startswith("**Superseded by attempt 2.**")
    assert "- **of those, reused:** 1 day: 2026-01-01\n" in second["data"]
    assert "- **attempt:** 2, whose verdict stands" in second["data"]
    artifacts = server.of_run("artifacts", run)
    gates = {a["description"] for a in artifacts if "-gate--" in str(a["key"])}
    assert gates == {"Superseded by attempt 2: The gate failed", "The gate passed"}
    assert "reuse 2026-01-01 train.parquet rows 0-5" in server.tasks(run, 9)

    eventually(lambda: any("Finished in state Completed" in line for line in server.logs(run)))
    log = "\n".join(server.logs(run))
    assert (log.count("The quality gate failed"), log.count("give max_rejected")) == (1, 1)
    assert not re.search(r"Traceback|\\n", log)


def test_a_superseded_report_keeps_its_link_and_no_event_holds_a_link(server, photos, disk):
    from shardmill.flows.report_server import serving_reports

    write_day(disk, 1, bad=1)
    with serving_reports([disk / "data"]):
        run = server.start(server.deployment("backfill", photos), parameters=TWO_DAYS)
        execute(server, run)
        write_day(disk, 1)
        retry(server, run)
    first, second = server.reports(run)
    assert first["description"].startswith("Superseded by attempt 2: **The report.**")
    links = {re.search(r"\((http.+)\)", report["data"])[1] for report in (first, second)}
    eventually(lambda: server.events("prefect.artifact.updated", f"prefect.artifact.{first['id']}"))
    events = str(server.events_since(run))
    assert (len(links), [link for link in links if link in events]) == (2, [])


def test_a_run_takes_parameters_that_its_form_lacks_and_its_remedy_says_where_they_are(
    server, photos, disk
):
    given = {**TWO_DAYS, "max_rejected": 3, "expect": None, "test_days": 2}
    run = execute(server, server.start(server.deployment("backfill", photos), parameters=given))
    assert run["state"]["message"].startswith("test_days: 2 (on the form's JSON tab) leaves no day")


def test_a_direct_call_gets_the_result_of_an_incomplete_backfill(server, flows, disk):
    write_criteo(disk / "raw/2026-01-01")
    result = flows.backfill_flow(f"{disk}/raw/{{date}}", f"{disk}/data", **TWO_DAYS)
    assert (result.missing, server.newest_run()["state_name"]) == (("2026-01-02",), "Incomplete")


def test_a_failed_run_that_never_began_gets_its_day_too(server, photos):
    from shardmill.flows.run_day import pin_days_of_failures

    deployment = server.deployment("publish", photos)
    night = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2025-03-02T02:00Z"}}
    runs = [server.start(deployment, state=night) for _ in range(2)]
    server.post(
        f"/flow_runs/{runs[0]['id']}/set_state", {"state": {"type": "FAILED"}, "force": True}
    )
    pin_days_of_failures([deployment["id"]])
    days = [server.get(f"/flow_runs/{run['id']}")["parameters"].get("date") for run in runs]
    assert days == ["2025-03-02", None]


def test_a_vacuum_says_what_a_tag_kept_which_reports_went_and_why_it_failed(server, flows, disk):
    with pytest.raises(shardmill.DatasetError):
        flows.vacuum_flow(str(disk / "data"), 1, "0s")
    assert summaries(server, server.newest_run())[0]["data"].startswith("### Failed\n")

    for seed in (1, 2, 3):
        write_criteo(disk / "source", seed)
        shardmill.publish(disk / "source", disk / "data", prefect=False)
    shardmill.tag(disk / "data@1", "paper")
    write_criteo(disk / "source", 4, train=10)
    with pytest.raises(shardmill.QualityError) as caught:
        shardmill.publish(disk / "source", disk / "data", prefect=False)
    result = flows.vacuum_flow(str(disk / "data"), 1, "0s")
    assert (result.kept_for_tags, result.reports) == ({1: ("paper",)}, (caught.value.report,))
    [summary] = summaries(server, server.newest_run())
    assert "- **kept only for a tag:** 1 (paper)\n" in summary["data"]
    assert (
        f"1 of runs that made no version: {caught.value.report.split('/')[-2]}" in summary["data"]
    )


def test_storage_that_stays_down_is_retried_and_then_reported_without_a_traceback(
    server, flows, disk, steps, monkeypatch
):
    from shardmill.flows import executor

    def fail(span):
        raise shardmill.StorageError("The storage is down.", transient=True)

    monkeypatch.setattr(executor, "_run", executor._run.with_options(retry_delay_seconds=0))
    write_day(disk, 1)
    steps.while_converting = fail
    with pytest.raises(shardmill.StorageError):
        flows.publish_flow(str(disk / "raw/2026-01-01"), str(disk / "data"))
    run = server.newest_run()
    assert (len(steps.conversions), run["state"]["message"]) == (4, "The storage is down.")
    eventually(lambda: "Finished in state Failed('The storage is down.')" in server.logs(run))
    assert "Traceback" not in "".join(server.logs(run))
