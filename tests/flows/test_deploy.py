"""The files in deploy/."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

import psutil
import pytest

from tests.support import servers
from tests.support.commands import cli
from tests.support.prefect_api import eventually
from tests.support.sources import write_criteo

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
POOL = "/work_pools/shardmill"


def documented_commands():
    """The commands in the header of prefect.yaml, as modules of this Python."""
    lines = re.findall("^#   (.*)", (ROOT / "deploy/prefect.yaml").read_text(), re.MULTILINE)
    return [[sys.executable, "-m", *line.split()] for line in lines]


def kill(processes):
    """All are stopped first, so that none can report another's end."""
    for number, process in product((signal.SIGSTOP, signal.SIGKILL), processes):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_a_work_pool_runs_all_three_flows_and_outlives_a_killed_worker(
    server, server_home, s3, tmp_path
):
    text = (ROOT / "deploy/prefect.yaml").read_text()
    # Without its schedules' times, which could come round during the test.
    text = text.replace("s3://shardmill", s3).replace('* * *"', '29 2 *"')
    (tmp_path / "prefect.yaml").write_text(text)
    environment = os.environ | {"PREFECT_API_URL": server, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    start_worker, deploy, alerts = documented_commands()

    def worker(log):
        return servers.running(start_worker, log, lambda: server.get(POOL), environment)

    def waiting(**body):
        """Start a publish of an absent day. Return it and its processes, once it waits."""
        before = set(first.children(recursive=True))
        run = server.start(server.deployment("publish", "clicks"), **body)
        eventually(lambda: any("Try 1 of 25" in line for line in server.logs(run)))
        return run, set(first.children(recursive=True)) - before

    def arrive(day):
        write_criteo(s3 / f"raw/clicks/2026-01-0{day}", day)
        (s3 / f"raw/clicks/2026-01-0{day}/_SUCCESS").write(b"")

    with ExitStack() as stack:
        first = psutil.Process(stack.enter_context(worker(tmp_path / "first")).pid)
        for command in (deploy, [*alerts, "--crash-after", "1m"]):
            subprocess.run(command, cwd=tmp_path, env=environment, check=True)
        patient, survivors = waiting(parameters={"date": "2026-01-09"})
        stack.callback(kill, survivors)
        at_night = {"scheduled_time": "2026-01-04T01:00Z"}
        killed, processes = waiting(state={"type": "SCHEDULED", "state_details": at_night})
        kill([first, *processes])
        for day in (1, 2, 3):
            arrive(day)

        stack.enter_context(worker(tmp_path / "second"))
        resource = f"prefect.flow-run.{killed['id']}"
        [crash] = eventually(lambda: server.events("prefect.flow-run.Crashed", resource))
        assert "no heartbeat for 1m" in crash["resource"]["prefect.state-message"]
        eventually(lambda: server.states(killed)[-1] == "Completed")
        rerun = server.get(f"/flow_runs/{killed['id']}")
        assert (rerun["name"].split()[2], rerun["run_count"]) == ("2026-01-03", 2)
        # It began before the killed one, and has done nothing but wait and send heartbeats.
        states = server.states(patient)
        assert (states[-1], "Crashed" in states) == ("Running", False)

        for flow, parameters in (
            ("backfill", {"start": "2026-01-01", "end": "2026-01-03"}),
            ("vacuum", {"keep": 1}),
        ):
            server.start(deployment := server.deployment(flow, "clicks"), parameters=parameters)
            run = server.first_finished(deployment)
            assert (run["state_type"], run["work_pool_name"]) == ("COMPLETED", "shardmill")
    # The server answers a request under /collections by fetching a file from the internet.
    requests = (server_home / "log").read_text()
    assert ("/api/work_pools/" in requests, "/api/collections" in requests) == (True, False)
    [version] = json.loads(cli("versions", s3 / "datasets/clicks", "--json").out)
    assert (version["version"], version["rows"]) == (2, {"train": 600, "test": 150})


def test_the_compose_file_is_valid_needs_its_secrets_and_opens_ports_on_loopback_only(tmp_path):
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("needs docker-compose, which validates without a Docker engine")
    (tmp_path / "env").touch()
    command = [compose, "-f", ROOT / "deploy/compose.yaml", "--env-file", tmp_path / "env"]
    command += ["config", "--format", "json"]
    assert b"POSTGRES_PASSWORD" in subprocess.run(command, capture_output=True, check=False).stderr
    printed = subprocess.check_output(command, env=os.environ | {"POSTGRES_PASSWORD": "test"})
    services = json.loads(printed)["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
    setup = [line.split()[:2] for line in services["setup"]["command"][-1].splitlines()[1:]]
    assert setup == [command[2:4] for command in documented_commands()[1:]]
    build = services["worker"]["build"]
    for line in Path(build["context"], build["dockerfile"]).read_text().splitlines():
        if line.startswith("COPY"):
            assert all((ROOT / path).exists() for path in line.split()[1:-1])
