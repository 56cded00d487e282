"""The events of the changes that are not flow runs."""

import os
import socket

import pytest

import shardmill
from tests.support.commands import cli, cli_process, python
from tests.support.prefect_api import eventually
from tests.support.sources import id_of, image_rows, shard

pytestmark = pytest.mark.slow

IMAGE, OTHER = (id_of(image) for image, _ in image_rows(0)[:2])


@pytest.fixture
def data(disk):
    for seed, partition in enumerate("ab"):
        (disk / f"{partition}/train.parquet").write(shard(image_rows(seed)))
        shardmill.publish(disk / partition, disk / "data", partition=partition, prefect=False)
    return disk / "data"


def from_python(data, _disk):
    shardmill.tag(f"{data}@1", "best")
    shardmill.tag(f"{data}@1", "best")
    shardmill.tag(data, "best", force=True)
    shardmill.untag(data, "best")
    for dry_run in (True, False):
        shardmill.drop(data, "b", dry_run=dry_run)
    for dry_run in (True, False, False):
        shardmill.relabel(data, {IMAGE: -1}, dry_run=dry_run)
    for dry_run in (True, False, False):
        shardmill.remove(data, [OTHER], dry_run=dry_run)
    for _ in range(2):
        shardmill.rollback(f"{data}@2")


def from_the_command_line(data, disk):
    for arguments in (
        ("tag", f"{data}@1", "best"),
        ("tag", data, "best", "--force"),
        ("tag", data, "best", "--delete"),
        ("drop", data, "b"),
        ("relabel", data, (disk / "labels.csv").write(f"id,label\n{IMAGE},-1".encode())),
        ("remove", data, (disk / "ids.csv").write(f"id\n{OTHER}".encode())),
        ("rollback", f"{data}@2"),
    ):
        assert cli(*arguments).code == 0


@pytest.mark.parametrize("change", [from_python, from_the_command_line])
def test_each_change_emits_one_event_and_what_changes_nothing_emits_none(
    server, flows, data, disk, change
):
    change(data, disk)
    resource = f"shardmill.dataset.{data}"
    eventually(lambda: server.events("shardmill.version.rolled-back", resource))
    events = server.events("shardmill.", resource)[::-1]
    expected = [
        ("tag.set", {"version": 1, "tag": "best", "moved_from": None}),
        ("tag.set", {"version": 2, "tag": "best", "moved_from": 1}),
        ("tag.removed", {"version": 2, "tag": "best"}),
        ("version.partitions-dropped", {"version": 3, "dropped": ["b"]}),
        ("version.images-relabelled", {"version": 4, "ids": [IMAGE], "undo": False}),
        ("version.images-removed", {"version": 5, "ids": [OTHER], "images": 1}),
        ("version.rolled-back", {"version": 6, "restored": 2}),
    ]
    assert [event["event"] for event in events] == [f"shardmill.{name}" for name, _ in expected]
    for event, (_, payload) in zip(events, expected, strict=True):
        assert {key: event["payload"][key] for key in payload} == payload
        assert event["resource"]["shardmill.version"] == str(payload["version"])
    assert events[0]["resource"]["shardmill.tag"] == "best"


def test_with_no_server_prefect_is_never_imported(data):
    program = (
        "import sys, shardmill; data = sys.argv[1]\n"
        "shardmill.tag(data, 'a'), shardmill.untag(data, 'a'), shardmill.drop(data, 'b')\n"
        "print(shardmill.rollback(data + '@2').version, 'prefect' in sys.modules)"
    )
    assert python(program, data).out == "4 False\n"


def test_a_server_that_never_answers_does_not_hold_the_command_up(data):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/api"
        # Prefect's own client would wait for ever.
        settings = {"PREFECT_API_URL": url, "PREFECT_API_REQUEST_TIMEOUT": "86400"}
        ran = cli_process("tag", data, "best", env=os.environ | settings, timeout=300)
    assert (ran.code, ran.out) == (0, "Version 2 has the tag best.\n")
    assert ("shardmill.tag.set was lost" in ran.err, "Traceback" in ran.err) == (True, False)


def test_an_event_that_is_refused_is_a_warning_of_the_result(data):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{closed.getsockname()[1]}"}):
            result = shardmill.drop(data, "b")
    assert (result.version, "partitions-dropped was lost" in result.warnings[-1]) == (3, True)
