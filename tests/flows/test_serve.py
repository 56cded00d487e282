"""`shardmill serve` as a process, with the server that it starts, and its UI in Chromium."""

import signal
import socket
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from tests.support import servers
from tests.support.browser import browser_page
from tests.support.commands import cli_process
from tests.support.places import Place
from tests.support.prefect_api import Api, eventually
from tests.support.serving import partitions, serving
from tests.support.sources import image_rows, shard, with_bad_images, write_criteo, write_images

pytestmark = pytest.mark.slow

ZONE = "Pacific/Kiritimati"  # 14 hours from UTC.
CONFIG = """
datasets:
  ticking:
    source: ROOT/clicks/{date}
    destination: ROOT/ticking
    schedule: 10s
    timezone: ZONE
    lag_days: 3
    arrival: {quiet: 0s}
  clicks:
    source: ROOT/clicks/{date}
    destination: ROOT/datasets/clicks
    timezone: ZONE
    lag_days: 1
    arrival: {quiet: 0s}
    retention: {keep: 5}
  photos:
    source: ROOT/photos/{date}
    destination: ROOT/datasets/photos
    arrival: {quiet: 0s}
    publish: {layout: shared, max_rejected: 1}
  local:
    source: in
    destination: out (a)
""".replace("ZONE", ZONE)
WAITING = """
datasets:
  kept:
    source: "{date}"
    destination: out
    schedule: 0 2 29 2 *
    arrival: {quiet: 0s, retry_delay: 1h}
"""


@pytest.fixture(scope="module")
def served(s3_server, tmp_path_factory):
    root = Place(f"s3://{servers.BUCKET}/served", s3_server.fs)
    today = datetime.now(ZoneInfo(ZONE)).date()
    for lag in (2, 3):  # Midnight may pass meanwhile.
        write_criteo(root / f"clicks/{today - timedelta(lag)}", lag)
    config, folder = CONFIG.replace("ROOT", root), tmp_path_factory.mktemp("serve")
    with serving(folder, config, AWS_ENDPOINT_URL=s3_server.endpoint) as (ui, process):
        yield ui, Api(f"{ui}/api"), root, process


def open_report(page, ui, run):
    """Click from the run to its report, and return the report's verdict."""
    page.goto(f"{ui}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
    page.get_by_text("The report.", exact=True).first.click()
    page.get_by_role("link", name="Open the report").click()
    return page.locator("header:has(.outcome) h1").inner_text()


def test_a_schedule_fires_and_publishes_its_day(served, s3):
    _, api, root, _ = served
    run = api.first_finished(deployment := api.deployment("publish", "ticking"))
    api.post(f"/deployments/{deployment['id']}/pause_deployment", {})
    scheduled = datetime.fromisoformat(run["expected_start_time"]).astimezone(ZoneInfo(ZONE))
    day = str(scheduled.date() - timedelta(3))
    assert (run["auto_scheduled"], run["state_type"]) == (True, "COMPLETED")
    assert run["name"] == f"publish ticking {day} in {root}"
    assert day in partitions(root / "ticking")


def test_a_late_run_takes_its_day_from_the_scheduled_time(served, s3):
    _, api, root, _ = served
    write_criteo(root / "clicks/2025-03-01")
    deployment, long_ago = api.deployment("publish", "clicks"), datetime(2025, 3, 1, 11, tzinfo=UTC)
    details = {"scheduled_time": long_ago.isoformat()}  # 2 March in its zone, less the lag.
    api.start(deployment, state={"type": "SCHEDULED", "state_details": details})
    assert api.first_finished(deployment)["state_type"] == "COMPLETED"
    assert partitions(root / "datasets/clicks") == ["2025-03-01"]

    api.start(vacuum := api.deployment("vacuum", "clicks"))
    assert api.first_finished(vacuum)["state_type"] == "COMPLETED"


def test_a_backfill_from_the_form_in_the_browser_shows_its_result_as_text(served, s3):
    ui, api, root, _ = served
    for day in (1, 2, 4):
        write_images(root / f"photos/2026-01-0{day}", day, shards=2)
    markup = "train ![x](y) <img src=z> **b**.parquet"
    (root / "photos/2026-01-02" / markup).write(shard([*image_rows(77), (b"junk", 1)]))
    deployment = api.deployment("backfill", "photos")
    with browser_page(height=880) as page:
        page.goto(f"{ui}/v2/deployments/deployment/{deployment['id']}/run")
        page.get_by_text("The first day to publish.").wait_for()
        for field, day in (("start", "2026-01-01"), ("end", "2026-01-04")):
            page.get_by_role("button", name=field, exact=True).click()
            page.get_by_placeholder("yyyy-MM-dd").fill(day)
            page.keyboard.press("Enter")
            page.keyboard.press("Escape")
            page.get_by_role("dialog").wait_for(state="hidden")
        with page.expect_response("**/create_flow_run"):
            page.get_by_role("button", name="Submit").click()
        run = api.first_finished(deployment)
        assert (run["state_type"], len(api.tasks(run, 13))) == ("COMPLETED", 13)

        shown = api.by_key(run)
        page.goto(f"{ui}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
        for text in (
            "Incomplete",
            shown["photos-gate"]["key"],
            "1 rejected row",
            "Incomplete. Published version 1",
        ):
            page.get_by_text(text, exact=True).first.wait_for()

        for key in ("photos-summary", "photos-rejected"):
            for version in ("/v2", ""):
                page.goto(f"{ui}{version}/artifacts/artifact/{shown[key]['id']}")
                page.get_by_text(markup).first.wait_for()
                assert page.locator("img[src=y], img[src=z]").count() == 0
        assert open_report(page, ui, run).startswith("Incomplete")
    assert partitions(root / "datasets/photos") == ["2026-01-01", "2026-01-02", "2026-01-04"]
    assert "- **missing:** 1 day: 2026-01-03" in api.artifacts(run)["photos-summary"]


def test_the_report_of_a_failed_run_on_disk_opens_from_the_run(served, disk):
    ui, api, _, _ = served
    with_bad_images(disk / "in")
    api.start(deployment := api.deployment("publish", "local"), parameters={"source": disk / "in"})
    run = api.first_finished(deployment)
    with browser_page() as page:
        assert open_report(page, ui, run) == "Failed 2 checks"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)")[0] > 0
        assert page.url.rpartition("/")[2] not in str(api.logs(run))


def test_its_server_is_on_loopback_without_telemetry_and_stops_with_it(served):
    ui, api, _, process = served
    own = min(process.children(), key=psutil.Process.create_time)
    listening = [c.laddr for c in own.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", int(ui.rpartition(":")[2]))]
    assert api.get("/admin/settings")["server"]["analytics_enabled"] is False
    assert own.environ()["DO_NOT_TRACK"] == "1"
    process.send_signal(signal.SIGINT)
    assert (process.wait(90), own.is_running()) == (0, False)


def test_a_supervisors_stop_and_then_a_kill_cost_no_day_and_leave_no_server(tmp_path):
    def waiting_for_its_day():
        eventually(lambda: "Try 1 of 13" in (tmp_path / "log").read_text())

    with serving(tmp_path, WAITING) as (ui, process):
        api = Api(f"{ui}/api")
        api.start(api.deployment("publish", "kept"), parameters={"date": "2025-03-01"})
        api.post(f"/deployments/{api.deployment('vacuum', 'kept')['id']}/pause_deployment", {})
        waiting_for_its_day()
        for each in (process, *process.children(recursive=True)):  # As systemd does.
            each.terminate()
        assert process.wait(90) == 0
    with serving(tmp_path, WAITING) as (_, process):
        waiting_for_its_day()
        own, *runs = sorted(process.children(), key=psutil.Process.create_time)
        for each in (process, *runs):
            each.kill()
        eventually(lambda: not own.is_running() or own.status() == psutil.STATUS_ZOMBIE)
    write_criteo(Place(str(tmp_path)) / "2025-03-01")
    with serving(tmp_path, WAITING) as (ui, _):
        api = Api(f"{ui}/api")
        assert api.first_finished(api.deployment("publish", "kept"))["state_type"] == "COMPLETED"
        assert api.deployment("vacuum", "kept")["paused"]
    assert partitions(tmp_path / "out") == ["2025-03-01"]


def test_on_a_configured_server_a_run_outlives_a_kill_and_schedules_outlive_a_restart(
    server, tmp_path
):
    with serving(tmp_path, WAITING, PREFECT_API_URL=server) as (ui, process):
        assert (f"{ui}/api", process.children()) == (server, [])
        scheduled = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2025-03-01T02:00Z"}}
        run = server.start(server.deployment("publish", "kept"), state=scheduled)
        eventually(lambda: "Try 1 of 13" in (tmp_path / "log").read_text())
        for child in process.children(recursive=True):  # As the kernel does when memory runs out.
            assert child.environ()["PREFECT_FLOWS_HEARTBEAT_FREQUENCY"] == "30"
            child.kill()
        eventually(lambda: (tmp_path / "log").read_text().count("Try 1 of 13") == 2)
        assert {"Crashed", "Resuming"} <= {*server.states(run)}
        process.terminate()
        assert process.wait(90) == 0
    deployment = server.deployment("publish", "kept")
    assert (deployment["paused"], deployment["schedules"][0]["active"]) == (False, True)

    write_criteo(Place(str(tmp_path)) / "2025-03-01")
    edited = WAITING.replace("schedule: 0 2 29 2 *", "").replace(", retry_delay: 1h", "")
    with serving(tmp_path, edited, PREFECT_API_URL=server):
        finished = server.first_finished(deployment)
    deployment = server.deployment("publish", "kept")
    assert (deployment["schedules"], deployment["parameters"]["retry_delay"]) == ([], "5m")
    assert (finished["id"], finished["state_type"]) == (run["id"], "COMPLETED")
    assert partitions(tmp_path / "out") == ["2025-03-01"]


def test_a_taken_port_is_named(disk):
    config = (disk / "config.yaml").write(b"datasets: {a: {source: in, destination: out}}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = cli_process("serve", config, "--port", port := taken.getsockname()[1])
    assert (ran.code, f"Port {port} is taken" in ran.err) == (2, True)
