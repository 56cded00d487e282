"""The automations, on a real Prefect server, with a webhook on loopback.

Most runs here are put into their states through the API. test_deploy.py kills a real worker.
"""

import json
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

import shardmill
from shardmill import UsageError
from tests.support.commands import cli
from tests.support.prefect_api import eventually

pytestmark = pytest.mark.slow

RECOVERY = ["crash silent runs", "rerun crashed runs"]
NOTICES = ["notify of crashes", "notify of failures", "notify of runs that never start"]


@pytest.fixture
def name():
    return f"watched-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def webhook(flows, name):
    """Yield a block's name, and the bodies that it has delivered, by subject."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as hook:
        Thread(target=hook.serve_forever, daemon=True).start()
        url, message = f"http://127.0.0.1:{hook.server_port}", ["{{subject}}", "{{body}}"]
        CustomWebhookNotificationBlock(name=name, url=url, json_data={"text": message}).save(name)
        yield f"custom-webhook/{name}", lambda: [tuple(each["text"]) for each in received]
        hook.shutdown()


def config(*names, alerts=""):
    sections = (f"  {name}: {{source: 'in/{{date}}', destination: {name}}}" for name in names)
    return "\n".join([f"alerts: {{{alerts}}}", "datasets:", *sections])


def purposes(server, name):
    return sorted(purpose for purpose, _ in server.automations(name))


def test_each_bad_ending_is_notified_once_and_a_healed_crash_is_not(
    server, registered, webhook, name, disk
):
    from prefect import get_client
    from prefect.flow_engine import load_flow, run_flow

    block, received = webhook
    registered(config(f"{name}-other"))
    registered(config(name, alerts=f"notify: {block}, reruns: 2, late_after: 10s"))
    deployment = server.deployment("publish", name)

    def started(title, deployment=deployment):
        server.set_state(run := server.start(deployment, name=title), "RUNNING")
        return run

    def crash_and_wait(run):
        server.set_state(run, "CRASHED", message="It ran out of memory.")
        eventually(lambda: server.states(run)[-1] == "Resuming")

    night = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2026-01-04T02:00Z"}}
    server.start(deployment, state=night)
    server.set_state(started("theirs", server.deployment("publish", f"{name}-other")), "FAILED")
    server.set_state(started("{{ 6 * 7 }}"), "FAILED", message="The gate failed {{ 1 + 1 }}.")
    server.set_state(started("some days"), "COMPLETED", name="Incomplete", message="2 of 3.")
    server.set_state(started("cancelled"), "CANCELLED")
    crash_and_wait(healed := started("healed"))
    server.set_state(healed, "RUNNING")
    server.set_state(healed, "COMPLETED")
    # It crashes in each of its three starts.
    hopeless = started("hopeless")
    for _ in range(2):
        crash_and_wait(hopeless)
        server.set_state(hopeless, "RUNNING")
    server.set_state(hopeless, "CRASHED", message="It ran out of memory.")
    # Its rerun crashes before it runs, which Prefect does not count as a start.
    crash_and_wait(unstartable := started("unstartable"))
    server.set_state(unstartable, "CRASHED", message="No module named shardmill.")
    absent = server.start(deployment, parameters={"date": "2026-01-31", "retries": 0})
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(absent["id"])
    with pytest.raises(shardmill.SourceError):
        run_flow(load_flow(flow_run), flow_run=flow_run, error_logger=None)

    expected = {
        "Failed: {{ 6 * 7 }}": "The gate failed {{ 1 + 1 }}.",
        "Days are missing: some days": "2 of 3.",
        f"The data never came: publish {name} 2026-01-31 in {disk}": "2026-01-31 was not ready",
        f"Nothing ran: shardmill-publish/{name}": "The run for 2026-01-04 02:00 UTC has not",
        "Crashed: hopeless": "It ran out of memory.\nIt stays crashed.",
        "Crashed: unstartable": "No module named shardmill.",
    }
    eventually(lambda: len(received()) >= len(expected))
    assert sorted(subject for subject, _ in received()) == sorted(expected)
    assert [body for subject, body in received() if expected[subject] not in body] == []
    assert hopeless["id"] in dict(received())["Crashed: hopeless"]
    assert [server.states(run).count("Resuming") for run in (hopeless, unstartable)] == [2, 1]


def test_a_restart_changes_no_automation_and_an_edit_changes_them_in_place(
    server, registered, webhook, name
):
    text = config(name, alerts=f"notify: {webhook[0]}")
    registered(text)
    assert purposes(server, name) == sorted(RECOVERY + NOTICES)
    first = server.automations(name)
    registered(text)
    assert server.automations(name) == first

    crash = dict(first)["crash silent runs"]
    server.patch(f"/automations/{crash['id']}", {"enabled": False})
    registered(config(name, alerts="crash_after: 1h, reruns: 0"))
    [(_, edited)] = server.automations(name)
    assert (edited["id"], edited["enabled"]) == (crash["id"], False)
    assert (crash["trigger"]["within"], edited["trigger"]["within"]) == (600, 3600)


def test_a_dataset_that_leaves_the_config_loses_its_automations_and_no_other_does(
    server, registered, name
):
    stays, leaves, theirs = (f"{name}-{end}" for end in "abc")
    registered(config(stays, leaves))
    registered(config(theirs))
    copy = dict(server.automations(leaves))["crash silent runs"]
    copy = {key: copy[key] for key in ("tags", "trigger", "actions")}
    server.post("/automations/", copy | {"name": f"shardmill/{leaves}: my copy"})
    registered(config(stays))
    found = [purposes(server, each) for each in (stays, leaves, theirs)]
    assert found == [RECOVERY, ["my copy"], RECOVERY]


def test_a_block_that_cannot_notify_is_refused_before_anything_is_changed(server, registered, name):
    from prefect.blocks.system import Secret

    Secret(value="a").save(name)
    for block, message in (
        (f"secret/{name}", "cannot notify"),
        ("slack-webhook/a", "has no block"),
    ):
        with pytest.raises(UsageError, match=message):
            registered(config(name, alerts=f"notify: {block}"))
    assert server.post("/deployments/filter", {"deployments": {"name": {"any_": [name]}}}) == []


def test_the_command_makes_and_removes_the_automations_of_deployments(server, webhook, name):
    assert "Run `prefect deploy` first" in cli("alerts", name).err
    flow = server.post("/flows/", {"name": "shardmill-publish"})
    server.post("/deployments/", {"name": name, "flow_id": flow["id"]})
    # This deployment keeps Prefect's own heartbeat.
    assert "every 180s. Give 6m or more" in cli("alerts", name, "--crash-after", "2m").err
    for _ in range(2):
        assert f"Tell {webhook[0]} of" in cli("alerts", name, "--notify", webhook[0]).out
    assert purposes(server, name) == sorted(RECOVERY + NOTICES)
    assert cli("alerts", name, "--delete").out == "Removed 5 automations.\n"
    assert purposes(server, name) == []


def test_the_command_needs_a_server():
    import shardmill.flows.automations  # noqa: F401  Outside `cli`, whose streams are closed.

    ran = cli("alerts", "clicks")
    assert (ran.code, "Set PREFECT_API_URL" in ran.err) == (2, True)
