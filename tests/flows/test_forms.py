"""What an operator does in Prefect's UI, in Chromium, with `shardmill serve` running the runs."""

import re
import socket
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.places import Place
from tests.support.prefect_api import Api, eventually
from tests.support.serving import partitions, serving
from tests.support.sources import image_rows, shard, write_criteo

pytestmark = pytest.mark.slow

CONFIG = """
datasets:
  clicks:
    source: clicks/{date}
    destination: out/clicks
    lag_days: 1
    arrival: {quiet: 0s, retries: 0}
  photos:
    source: photos/{date}
    destination: out/photos
    arrival: {quiet: 0s, retry_delay: 1h}
    publish: {layout: shared}
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    with serving(folder, CONFIG) as (ui, _), browser_page(height=800) as page:
        yield ui, Api(f"{ui}/api"), Place(str(folder)), page


def submit(page):
    with page.expect_response("**/create_flow_run") as reply:
        page.get_by_role("button", name="Submit").click()
    assert reply.value.ok, reply.value.text()
    return reply.value.json()


def ended(api, run):
    def look():
        found = api.get(f"/flow_runs/{run['id']}")
        return found["end_time"] and found

    return eventually(look)


def test_a_quick_run_without_dates_says_so_on_the_screen(served):
    ui, api, _, page = served
    page.goto(f"{ui}/v2/deployments/deployment/{api.deployment('backfill', 'clicks')['id']}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Quick run").click()
    page.get_by_role("dialog").get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_text("'end' is a required property")).to_be_in_viewport(timeout=60_000)


@pytest.mark.parametrize("flow", ["backfill", "publish", "vacuum"])
def test_a_form_is_about_one_screen_with_no_empty_row_and_no_option_of_another_kind(served, flow):
    ui, api, _, page = served
    page.goto(f"{ui}/v2/deployments/deployment/{api.deployment(flow, 'clicks')['id']}/run")
    form = page.get_by_role("tabpanel", name="Form")
    form.get_by_text("dry_run").wait_for()
    assert form.bounding_box()["height"] < 800
    assert not re.search('resize|layout|type "None"', form.inner_text())


def test_a_share_stays_a_share_and_a_backfill_that_leaves_days_out_says_so_everywhere(served):
    ui, api, root, page = served
    for day, good, bad in ((1, 198, 2), (3, 6, 1)):
        rows = [*image_rows(day, good), *[(b"junk", 0)] * bad]
        (root / f"photos/2026-01-0{day}/train.parquet").write(shard(rows))
    page.goto(f"{ui}/v2/deployments/deployment/{api.deployment('backfill', 'photos')['id']}/run")
    for field, day in (("start", "2026-01-01"), ("end", "2026-01-03")):
        page.get_by_role("button", name=field, exact=True).click()
        page.get_by_placeholder("yyyy-MM-dd").fill(day)
        page.keyboard.press("Escape")
        page.get_by_role("dialog").wait_for(state="hidden")
    page.get_by_role("switch", name="skip_damaged").click()
    box = page.get_by_role("tabpanel", name="Rows or %").get_by_role("textbox")
    box.clear()
    box.press_sequentially("1%")
    run = ended(api, submit(page))

    gaps = "1 day is missing: 2026-01-02. 1 day is damaged: 2026-01-03."
    assert (run["parameters"]["max_rejected"], run["parameters"]["layout"]) == ("1%", "shared")
    assert (run["state_type"], run["state"]["message"]) == ("COMPLETED", gaps)
    page.goto(f"{ui}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
    for text in ("Incomplete", "Incomplete. Published version 1"):
        page.get_by_text(text, exact=True).first.wait_for()
    summary = api.artifacts(run)["photos-summary"]
    page.goto("file://" + re.search(r"\*\*report:\*\* `?([^`\n]+)", summary)[1])
    assert page.locator("h1").inner_text() == "Incomplete"
    assert gaps in page.locator("header").inner_text()


def test_a_browser_that_leaves_during_a_request_logs_no_error(served):
    ui, api, root, _ = served
    head = b"POST /api/flow_runs/filter HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 2\r\n\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(ui).port)) as connection:
        connection.sendall(head + b"{")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    ended(api, api.start(api.deployment("vacuum", "photos"), parameters={"keep": 1}))
    assert not re.search(b"ClientDisconnect|without starting response", (root / "log").read())


def test_a_failed_night_is_logged_once_and_its_copy_runs_the_same_day(served):
    ui, api, root, page = served
    night = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2025-03-02T02:00Z"}}
    failed = ended(api, api.start(api.deployment("publish", "clicks"), state=night))
    assert failed["state_type"] == "FAILED"

    write_criteo(root / "clicks/2025-03-01")
    page.goto(f"{ui}/v2/runs/flow-run/{failed['id']}")
    page.get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Copy to new run").click()
    page.get_by_text("March 1st, 2025").wait_for()
    assert ended(api, submit(page))["state_type"] == "COMPLETED"
    assert partitions(root / "out/clicks") == ["2025-03-01"]

    log = "\n".join(api.logs(failed))  # By now the failed run's process has logged its last.
    assert (log.count("was not ready"), log.count("does not exist")) == (1, 1)
    terminal = (root / "log").read().decode()
    assert "was not ready" in terminal
    assert "SourceError" not in terminal
    assert not re.search(r"Traceback|\\n", log + terminal)


def test_a_cancelled_run_leaves_a_summary(served):
    ui, api, _, page = served
    run = api.start(api.deployment("publish", "photos"), parameters={"date": "2025-03-01"})
    eventually(lambda: any(line.startswith("Try 1 of") for line in api.logs(run)))
    page.goto(f"{ui}/v2/runs/flow-run/{run['id']}")
    page.get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Cancel Flow Run").click()
    summary = eventually(lambda: api.artifacts(run).get("photos-summary"))
    assert summary.startswith("### Cancelled\n")
    assert "- **day:** 2025-03-01" in summary


# Last, because the server's own services may log errors while the database is locked.
def test_submit_starts_one_run_though_the_database_is_being_written(served):
    ui, api, root, page = served
    deployment = api.deployment("vacuum", "clicks")
    page.goto(f"{ui}/v2/deployments/deployment/{deployment['id']}/run")
    page.get_by_role("tabpanel", name="Form").get_by_role("spinbutton").fill("3")
    with closing(sqlite3.connect(root / "prefect/prefect.db", timeout=60)) as writer:
        writer.execute("BEGIN IMMEDIATE")

        def finish_writing(request):
            if request.url.endswith("/create_flow_run"):
                page.wait_for_timeout(2000)
                writer.rollback()

        page.on("request", finish_writing)
        try:
            run = submit(page)
        finally:
            page.remove_listener("request", finish_writing)
    which = {"deployments": {"id": {"any_": [deployment["id"]]}}}
    started = api.post("/flow_runs/filter", which)
    assert [(found["id"], found["parameters"]["keep"]) for found in started] == [(run["id"], 3)]
    ended(api, run)
