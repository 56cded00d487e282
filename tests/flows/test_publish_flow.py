"""Against a real Prefect server. What it recorded is read back over its HTTP API."""

import errno
import io
import itertools
import json
import os
import sqlite3
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from PIL import Image

import shardmill
from shardmill.loaders import Loader, open_dataset
from tests.support import servers
from tests.support.commands import COMMAND, cli_process
from tests.support.logs import assert_rows, expected_rows, numbering, write_hub_days
from tests.support.reading import data_files
from tests.support.sources import (
    image_rows,
    shard,
    train_name,
    write_criteo,
    write_images,
    write_pictures,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def flow(flows):
    return flows.publish_flow


def last_run(server, task_count):
    """The newest flow run's state, and its task runs by name, once they are all recorded."""
    run = server.newest_run()
    return run["state_type"], server.tasks(run, task_count)


def test_a_run_is_a_plan_a_named_task_for_each_part_a_gate_and_a_commit(
    server, flow, place, disk, small_parts
):
    write_criteo(place / "source", train=3000)
    result = flow(str(place / "source"), str(place / "data"), partition="{day}")
    state, tasks = last_run(server, 6)
    assert state == "COMPLETED"
    assert {name: task["state_type"] for name, task in tasks.items()} == dict.fromkeys(
        [
            "plan",
            "convert {day} train rows 0-1499",
            "convert {day} train rows 1500-2999",
            "convert {day} test rows 0-49",
            "gate",
            "commit",
        ],
        "COMPLETED",
    )
    direct = shardmill.publish(place / "source", disk / "direct", prefect=False)
    assert data_files(place / "data", result) == data_files(disk / "direct", direct)


def test_no_more_parts_run_at_once_than_there_are_workers(flow, disk, steps):
    write_images(disk / "source", shards=5)
    pair, running, most = threading.Barrier(2, timeout=60), [], []

    def convert(span):
        running.append(span)
        pair.wait()
        time.sleep(0.2)  # Room for a third to start, if one could.
        most.append(len(running))
        running.remove(span)

    steps.while_converting = convert
    flow(str(disk / "source"), str(disk / "data"), workers=2)
    assert max(most) == 2


def test_a_part_is_retried_after_a_storage_error(server, flow, disk, monkeypatch):
    (disk / "source/train.parquet").write(shard(image_rows(0)))
    calls, original = itertools.count(), os.replace

    def replace(path, target):
        if str(target).endswith(".jpg") and next(calls) == 0:
            raise OSError(errno.EIO, "Input/output error")
        original(path, target)

    monkeypatch.setattr(os, "replace", replace)
    assert flow(str(disk / "source"), str(disk / "data")).rows == {"train": 6}
    state, tasks = last_run(server, 4)
    assert (state, tasks["convert train.parquet rows 0-5"]["run_count"]) == ("COMPLETED", 2)


def test_bad_data_fails_the_part_at_once_and_the_run_with_it(server, flow, disk):
    data = shard(image_rows(0), write_page_checksum=True)
    (disk / "source/train.parquet").write(data[:300] + bytes(20) + data[320:])
    with pytest.raises(shardmill.SourceError, match="damaged at or after row 0"):
        flow(str(disk / "source"), str(disk / "data"))
    state, tasks = last_run(server, 2)
    part = tasks["convert train.parquet rows 0-5"]
    assert (state, part["state_type"], part["run_count"], len(tasks)) == ("FAILED", "FAILED", 1, 2)


def test_the_command_uses_a_configured_server_and_a_failed_gate_fails_the_run(server, disk):
    (disk / "source/train.parquet").write(shard([*image_rows(0), (b"junk", 0)]))
    environment = os.environ | {"PREFECT_API_URL": server}
    ran = cli_process("publish", disk / "source", disk / "data", env=environment)
    assert (ran.code, ran.out, "Traceback" in ran.err) == (1, "", False)
    assert "train.parquet, row 6: not an image" in ran.err
    state, tasks = last_run(server, 3)
    assert (state, tasks["gate"]["state_type"], tasks["gate"]["run_count"]) == (
        "FAILED",
        "FAILED",
        1,
    )
    assert not (disk / "data/_log").exists()


def test_a_server_in_a_prefect_profile_is_used_unless_no_prefect_is_given(server, disk):
    write_images(disk / "source")
    profile = f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{server}"\n'
    (disk / "home/profiles.toml").write(profile.encode())
    environment = os.environ | {"PREFECT_HOME": str(disk / "home")}
    for flags, new_runs in ((["--no-prefect"], 0), ([], 1)):
        before = server.post("/flow_runs/count", {})
        ran = cli_process(
            "publish", disk / "source", disk / "data", "--json", *flags, env=environment
        )
        assert json.loads(ran.out)["version"] == 1
        assert server.post("/flow_runs/count", {}) - before == new_runs


def test_a_server_that_does_not_answer_is_named(disk):
    write_images(disk / "source")
    url = f"http://127.0.0.1:{servers.free_ports(1)[0]}/api"
    environment = os.environ | {"PREFECT_API_URL": url}
    ran = cli_process("publish", disk / "source", disk / "data", env=environment)
    assert (ran.code, "Traceback" in ran.err) == (1, False)
    assert f"{url} does not answer" in ran.err


def test_the_embedded_server_has_no_telemetry_keeps_its_records_and_stops(disk):
    write_images(disk / "source")
    unset = ("DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    command = [*COMMAND, "publish", disk / "source", disk / "data", "--prefect"]
    publisher = psutil.Popen(command, env=environment | {"PREFECT_HOME": str(disk / "home")})
    embedded = None
    while embedded is None and publisher.poll() is None:
        time.sleep(0.1)
        with suppress(psutil.NoSuchProcess):  # A child may exit while it is being listed.
            embedded = next((c for c in publisher.children() if "uvicorn" in c.cmdline()), None)
    settings = embedded.environ()
    assert (settings[unset[0]], settings[unset[1]].lower()) == ("1", "false")
    assert "127.0.0.1" in embedded.cmdline()

    assert publisher.wait() == 0
    assert not embedded.is_running()
    database = sqlite3.connect(disk / "home/prefect.db")
    tasks = dict(database.execute("select name, state_type from task_run"))
    database.close()
    assert len(tasks) == 7
    assert tasks[f"convert {train_name(2)} rows 0-5"] == tasks["commit"] == "COMPLETED"


def test_criteos_parquet_goes_through_a_flow_to_s3_and_loads_back(server, flow, s3):
    days = write_hub_days(s3 / "raw", 15, 16)
    flow(str(s3 / "raw"), str(s3 / "data"), test="2015-02-16")
    assert server.newest_run()["state_type"] == "COMPLETED"
    tables = numbering(days[15] + days[16])
    for split, day in (("train", 15), ("test", 16)):
        [((dense, ids), labels)] = Loader(open_dataset(s3 / "data", split), 40)
        found = {"label": labels.ravel(), "dense": dense, "ids": ids}
        assert_rows(found, expected_rows(days[day], tables))


def test_class_folders_go_through_a_flow_to_s3_and_load_back(server, flow, s3):
    files = write_pictures(s3 / "raw", "train/cat/1.jpg", "train/dog/1.jpg", "test/dog/1.jpg")
    flow(str(s3 / "raw"), str(s3 / "data"))
    assert server.newest_run()["state_type"] == "COMPLETED"
    [(pixels, labels)] = Loader(open_dataset(s3 / "data"), 2)
    expected = [Image.open(io.BytesIO(files[f"train/{name}/1.jpg"])) for name in ("cat", "dog")]
    np.testing.assert_allclose(pixels, np.array(expected), atol=2)
    assert (labels.tolist(), open_dataset(s3 / "data", "test")[0][1]) == ([0, 1], 1)
