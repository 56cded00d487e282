"""Publishing through a proxy that fails as S3 and networks do."""

import functools
import itertools
import random

import pytest

import shardmill
from shardmill import publish
from tests.support.commands import cli
from tests.support.places import Place
from tests.support.proxy import FAULTS
from tests.support.reading import data_files
from tests.support.sources import both_kinds, write_criteo


@pytest.fixture(autouse=True)
def _no_waiting(quick_retries, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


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
    if fault == "short":  # A body is fetched again. A listing fails its step, which is run again.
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
    # Four tries of four requests. aiohttp repeats one that a kept connection dropped.
    assert 12 <= sum("dense.bin" in request.path for request in proxy.requests) <= 32
    assert (s3 / "data/_log").names() == []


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
