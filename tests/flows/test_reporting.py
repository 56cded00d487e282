"""What runs leave on a real Prefect server: days, artifacts and events."""

import json
import os
import re

import pytest

import shardmill
from tests.support.commands import cli_process
from tests.support.prefect_api import eventually
from tests.support.sources import image_rows, shard, write_criteo

pytestmark = pytest.mark.slow


@pytest.fixture
def one_bad_row(disk):
    (disk / "source/train *[a](b).parquet").write(shard([*image_rows(0), (b"<b>junk", 2)]))
    return str(disk / "source"), str(disk / "My Photos")


def test_a_run_shows_progress_a_summary_the_gate_and_the_rejected_rows(server, flows, one_bad_row):
    result = flows.publish_flow(*one_bad_row, max_rejected=1)
    run = server.newest_run()
    shown = server.artifacts(run)
    assert run["name"] == f"publish My Photos in {os.path.dirname(one_bad_row[1])}"
    assert shown["my-photos-progress"] == 100
    assert shown["my-photos-summary"].startswith("### Published version 1\n")
    assert "- **rows:** train 6 (1 rejected)\n" in shown["my-photos-summary"]
    stored = json.loads(open(f"{result.path}/quality.json").read())["results"]  # noqa: SIM115
    assert sorted(row["check"] for row in shown["my-photos-gate"]) == sorted(
        r["name"] for r in stored
    )
    assert shown["my-photos-gate"][0]["result"] == "warning"
    [report] = server.reports(run)
    assert report["data"].endswith(f"    shardmill report '{result.report}' --open")
    [rejected] = shown["my-photos-rejected"]
    assert (rejected["shard"], rejected["row"]) == ("`train *[a](b).parquet`", 6)


def test_automations_can_act_on_a_publish_and_on_a_failed_gate(server, flows, one_bad_row):
    resource = f"shardmill.dataset.{one_bad_row[1]}"
    automations = [
        server.post(
            "/automations/",
            {
                "name": event,
                "trigger": {
                    "type": "event",
                    "posture": "Reactive",
                    "expect": [event],
                    "match": {"shardmill.dataset": one_bad_row[1]},
                },
                "actions": [{"type": "do-nothing"}],
            },
        )
        for event in ("shardmill.gate.failed", "shardmill.version.published")
    ]
    with pytest.raises(shardmill.QualityError):
        flows.publish_flow(*one_bad_row)
    shown = server.artifacts(server.newest_run())
    assert (shown["my-photos-gate"][0]["result"], len(shown["my-photos-rejected"])) == ("FAILED", 1)
    assert "max_rejected=1" in shown["my-photos-summary"]
    # Only the second makes a version.
    for options in ({"dry_run": True}, {}, {}):
        flows.publish_flow(*one_bad_row, max_rejected=1, **options)

    for automation in automations:
        acted = ("prefect.automation.action.executed", f"prefect.automation.{automation['id']}")
        assert eventually(lambda: server.events(*acted))  # noqa: B023
    published, failed = server.events("shardmill.", resource)
    assert failed["payload"]["checks"] == ["images_decode", "rejected_within_limit"]
    assert (published["payload"]["version"], published["payload"]["rows"]) == (1, {"train": 6})


def test_a_day_that_does_not_arrive_fails_its_run_after_the_retries(server, flows, disk):
    with pytest.raises(shardmill.SourceError, match="2026-01-31 was not ready after 3 tries"):
        flows.publish_flow(
            f"{disk}/{{date}}", f"{disk}/data", "2026-01-31", retries=2, retry_delay="0s"
        )
    run = server.newest_run()
    assert (run["name"], run["state_type"], disk.names()) == (
        f"publish data 2026-01-31 in {disk}",
        "FAILED",
        [],
    )
    assert "not ready after 3 tries" in run["state"]["message"]
    assert eventually(lambda: [line for line in server.logs(run) if line.startswith("Try 2 of 3")])


def test_a_reversed_range_fails_its_run(server, flows, disk):
    with pytest.raises(shardmill.UsageError):
        flows.backfill_flow(f"{disk}/{{date}}", f"{disk}/data", "2026-01-02", "2026-01-01")
    assert "Swap the two" in server.artifacts(server.newest_run())["data-summary"]


def test_vacuum_is_a_flow_with_a_summary(server, flows, disk):
    for seed in (1, 2):
        write_criteo(disk / "source", seed)
        shardmill.publish(disk / "source", disk / "data", prefect=False)
    assert flows.vacuum_flow(str(disk / "data"), 1, "0s").deleted == (1,)
    assert "Deleted 9 files" in server.artifacts(server.newest_run())["data-summary"]


def test_no_credential_reaches_the_server_the_terminal_or_a_stored_file(server, s3, proxy):
    write_criteo(s3 / "2026-01-01")
    password = "hunter2-of-the-endpoint"
    secrets = [os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"], password]
    environment = os.environ | {"PREFECT_API_URL": server}
    days, runs, seen = ("--start", "2026-01-01", "--end", "2026-01-01"), [], []
    for source, fault, code in (
        (s3 / "{date}", "403", 1),
        (s3 / "{date}", None, 0),
        (f"s3://me:{password}@bucket/{{date}}", None, 2),
    ):
        proxy.fault = lambda request, fault=fault: fault if request.is_write else None
        ran = cli_process("backfill", source, s3 / "data", *days, env=environment)
        assert ran.code == code
        runs.append(run := server.newest_run())
        eventually(lambda run=run: any("Finished in state" in line for line in server.logs(run)))
        if code == 0:  # A signed link names its key, but is the only thing that does.
            [report] = server.reports(run)
            assert [secret for secret in secrets if secret in report["data"]] == secrets[:1]
            secrets.append(re.search("X-Amz-Signature=([0-9a-f]+)", report["data"])[1])
        seen += [ran, run, server.logs(run), server.tasks(run, 1), server.artifacts(run)]
    events = server.events_since(runs[0])
    assert f"prefect.artifact.{report['id']}" in str(events)
    seen += [events, (s3 / "data").contents()]
    assert "access denied" in str(seen)
    assert [secret for secret in secrets if secret in str(seen)] == []
