"""Publishing through a proxy that fails as S3 and networks do."""

import functools
import itertools
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import shardmill
from shardmill import publish
from shardmill.storage.locations import open_storage
from tests.support.commands import cli
from tests.support.places import Place
from tests.support.proxy import FAULTS
from tests.support.reading import data_files
from tests.support.sources import both_kinds, write_criteo, write_images

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture(scope="module")
def without_faults(tmp_path_factory):
    """The data files that a source gives on disk. Each source is published only once."""

    @functools.cache
    def published(write, **size):
        folder = Place(str(tmp_path_factory.mktemp("without_faults")))
        write(folder / "source", **size)
        return data_files(folder / "data", publish(folder / "source", folder / "data"))

    return published


@both_kinds
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_the_first_try_of_every_request_changes_no_byte(
    s3, proxy, write, fault, without_faults
):
    write(s3 / "source")
    expected = without_faults(write)
    tries = {}
    proxy.fault = lambda request: (
        None if next(tries.setdefault(request, itertools.count())) % 2 else fault
    )
    if fault == "short":
        proxy.fault = lambda request: (
            None if next(tries.setdefault(request, itertools.count())) else fault
        )
    result = publish(s3 / "source", s3 / "data")
    assert (result.version, result.changed, data_files(s3 / "data", result)) == (1, True, expected)
    assert (s3 / "data/_log").names() == ["00000001.json"]


@pytest.mark.parametrize("seed", range(3))
def test_random_faults_give_the_right_bytes_or_a_clear_failure(
    s3, proxy, seed, monkeypatch, without_faults
):
    monkeypatch.setattr("shardmill.storage.s3._UPLOAD_PART_BYTES", 5 * 2**20)
    write_criteo(s3 / "source", train=70_000)
    expected = without_faults(write_criteo, train=70_000)
    chance = random.Random(seed)
    proxy.fault = lambda request: chance.choice(FAULTS) if chance.random() < 0.35 else None
    ran = cli("publish", s3 / "source", s3 / "data")
    assert ran.code == 0 or (ran.code == 1 and "Error: " in ran.err and "again" in ran.err)
    assert any("partNumber" in request.path for request in proxy.requests)

    proxy.fault = lambda request: None
    result = publish(s3 / "source", s3 / "data")
    assert (result.version, data_files(s3 / "data", result)) == (1, expected)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_lasts_ends_the_run_clearly_after_a_bounded_number_of_tries(s3, proxy, fault):
    write_criteo(s3 / "source", test=0)
    proxy.fault = lambda request: fault if "dense.bin" in request.path else None
    ran = cli("publish", s3 / "source", s3 / "data")
    assert (ran.code, f"Cannot read {s3}/source/train/dense.bin" in ran.err) == (1, True)
    # Four tries of 3 requests, or of 16. aiohttp repeats one that a kept connection dropped.
    least, most = (64, 64) if fault == "503" else (12, 32)
    assert least <= sum("dense.bin" in request.path for request in proxy.requests) <= most
    assert (s3 / "data/_log").names() == []


def test_a_publish_finishes_without_repeating_a_part_when_three_requests_in_ten_are_throttled(
    s3, proxy, without_faults, monkeypatch, caplog
):
    write_images(s3 / "source", shards=12)
    expected, chance = without_faults(write_images, shards=12), random.Random(0)
    monkeypatch.setattr("shardmill.storage.retries.RETRY_DELAYS", ())
    proxy.fault = lambda request: "503" if chance.random() < 0.3 else None
    assert data_files(s3 / "data", publish(s3 / "source", s3 / "data")) == expected
    assert "Slowing down" in caplog.text


@pytest.mark.parametrize("fault", ["500", "503"])
@pytest.mark.parametrize(("where", "attempts"), [("variable", 1), ("variable", 20), ("file", 5)])
def test_a_request_is_sent_as_often_as_the_users_aws_settings_say(
    s3, proxy, fault, where, attempts, monkeypatch, tmp_path
):
    if where == "file":
        (tmp_path / "config").write_text(f"[default]\nmax_attempts = {attempts}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    else:
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    monkeypatch.setenv("AWS_RETRY_MODE", "standard")
    proxy.fault = lambda request: fault
    with pytest.raises(shardmill.StorageError, match="the server answered"):
        open_storage(s3).write("file", b"data")
    assert len(proxy.requests) == attempts


def test_the_adaptive_retry_mode_of_the_aws_settings_is_used(s3, monkeypatch):
    monkeypatch.setenv("AWS_RETRY_MODE", "adaptive")
    assert open_storage(s3)._fs.s3.meta.config.retries["mode"] == "adaptive"


def test_fewer_requests_are_in_flight_while_the_server_throttles_and_more_after(
    s3, proxy, monkeypatch
):
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", uuid.uuid4().hex)  # For a connection of its own.
    storage, faults = open_storage(s3), iter(["503"])

    def come_together(requests, seconds):
        barrier = threading.Barrier(requests, timeout=seconds)

        def wait(*_):
            with suppress(threading.BrokenBarrierError):
                barrier.wait()

        proxy.rule = wait
        with ThreadPoolExecutor(requests) as pool:
            list(pool.map(storage.stat, ["file"] * requests))
        proxy.rule = lambda *_: None
        return not barrier.broken

    assert come_together(8, 50)
    proxy.fault = lambda request: next(faults, None)
    storage.write("file", b"data")
    assert not come_together(8, 1)
    for _ in range(30):
        storage.stat("file")
    assert come_together(8, 50)


def test_a_commit_whose_every_reply_is_lost_is_one_success(s3, proxy):
    write_criteo(s3 / "source")
    proxy.fault = lambda request: "lost reply" if request.is_commit else None
    assert publish(s3 / "source", s3 / "data").changed
    write_criteo(s3 / "source", 2)
    assert publish(s3 / "source", s3 / "data").version == 2
    assert shardmill.rollback(s3 / "data@1").version == 3
    assert shardmill.vacuum(s3 / "data", 1, "0").deleted == (1, 2)
    assert len((s3 / "data/_log").names()) == 4


def test_a_commit_that_cannot_be_read_back_says_so_and_running_again_makes_no_second(s3, proxy):
    write_criteo(s3 / "source")

    def dark_from_the_commit_on(request):
        return "lost reply" if any(earlier.is_commit for earlier in proxy.requests) else None

    proxy.fault = dark_from_the_commit_on
    assert cli("publish", s3 / "source", s3 / "data").code == 1
    proxy.fault = lambda request: None
    again = publish(s3 / "source", s3 / "data")
    assert (again.version, again.changed) == (1, False)


def test_an_error_does_not_repeat_the_key_that_the_server_echoes(s3, proxy):
    proxy.fault = lambda request: "500"
    with pytest.raises(shardmill.StorageError, match="InternalError") as caught:
        shardmill.vacuum(s3 / "data", 1)
    assert "test-key" not in str(caught.getrepr(style="native"))
