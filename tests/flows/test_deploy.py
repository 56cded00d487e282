"""The files in deploy/."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.commands import cli
from tests.support.sources import write_criteo

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_work_pool_runs_all_three_flows_on_a_process_worker(server, s3, tmp_path):
    text = (ROOT / "deploy/prefect.yaml").read_text()
    # Without its schedules' times, which could come round during the test.
    text = text.replace("s3://shardmill", s3).replace('* * *"', '29 2 *"')
    (tmp_path / "prefect.yaml").write_text(text)
    prefect = [sys.executable, "-m", "prefect"]
    environment = os.environ | {"PREFECT_API_URL": server, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    for command in ("work-pool create shardmill --type process", "--no-prompt deploy --all"):
        subprocess.run([*prefect, *command.split()], cwd=tmp_path, env=environment, check=True)
    for day in (1, 2, 3):
        write_criteo(s3 / f"raw/clicks/2026-01-0{day}", day)
        (s3 / f"raw/clicks/2026-01-0{day}/_SUCCESS").write(b"")

    worker = [*prefect, "worker", "start", "--pool", "shardmill"]
    with servers.running(worker, tmp_path / "log", list, environment):
        for flow, parameters in (
            ("publish", {"date": "2026-01-03"}),
            ("backfill", {"start": "2026-01-01", "end": "2026-01-03"}),
            ("vacuum", {"keep": 1}),
        ):
            server.start(deployment := server.deployment(flow, "clicks"), parameters=parameters)
            run = server.first_finished(deployment)
            assert (run["state_type"], run["work_pool_name"]) == ("COMPLETED", "shardmill")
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
    build = services["worker"]["build"]
    for line in Path(build["context"], build["dockerfile"]).read_text().splitlines():
        if line.startswith("COPY"):
            assert all((ROOT / path).exists() for path in line.split()[1:-1])
