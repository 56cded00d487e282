"""Training goes on after S3 has been away for longer than any fixed number of retries."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import uuid

import pytest

from shardmill import LoaderError, publish
from shardmill.loaders import Loader, open_dataset
from tests.support.datasets import plain
from tests.support.sources import write_images

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_retries")]


@pytest.fixture(autouse=True)
def _one_request_a_try(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


def down_for(proxy, tries):
    """Fail every request until some file has been asked for that often."""
    counts, is_over = {}, threading.Event()

    def fault(request):
        if next(counts.setdefault(request.path, itertools.count())) == tries:
            is_over.set()
        return None if is_over.is_set() else "500"

    proxy.fault = fault
    return is_over


@pytest.mark.parametrize("workers", [{"workers": 0}, {"workers": 2}, {"processes": 2}], ids=str)
@pytest.mark.parametrize("kind", ["images", "packs", "criteo"])
def test_an_outage_loses_no_batch(s3, proxy, published, disk, kind, workers, caplog):
    if kind == "packs":
        write_images(disk)
        publish(disk, location := s3 / "data", layout="packed")
    else:
        location = published(kind, s3).location
    expected, data = plain(list(Loader(open_dataset(location), 6))), open_dataset(location)
    is_over = down_for(proxy, 10)
    assert (plain(list(Loader(data, 6, **workers))), is_over.is_set()) == (expected, True)
    assert "processes" in workers or "Retrying after a storage error. Cannot read" in caplog.text


@pytest.mark.parametrize("is_stream", [False, True])
def test_an_outage_loses_no_batch_of_torchs_front_end(s3, proxy, published, is_stream):
    import torch

    from shardmill.loaders.torch import DataLoader

    data = open_dataset(published("images", s3).location)

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (data[index] for index in range(len(data)))

    loader = DataLoader(Stream() if is_stream else data, 6, num_workers=1, collate_fn=plain)
    expected, is_over = list(loader), down_for(proxy, 10)
    assert (list(loader), is_over.is_set()) == (expected, True)


def test_the_timeout_ends_the_retries_and_the_same_loader_goes_on_later(s3, proxy, published):
    data = open_dataset(published("images", s3).location)
    expected, before = plain(list(Loader(data, 6))), set(threading.enumerate())
    proxy.fault, loader = lambda request: "500", Loader(data, 6, workers=1, timeout=3)
    with pytest.raises(LoaderError, match=r"timed out .* storage error"):
        list(loader)
    for thread in set(threading.enumerate()) - before:
        if thread.name == "shardmill-loader":
            thread.join(120)
            assert not thread.is_alive()
    proxy.fault, loader._prefetcher.timeout = lambda request: None, 120
    assert plain(list(loader)) == expected


@pytest.mark.parametrize(
    ("refusal", "problem"),
    [((403, "AccessDenied"), "access denied"), ((404, "NoSuchKey"), "missing")],
)
def test_an_error_that_cannot_pass_is_not_retried(
    s3, proxy, published, refusal, problem, monkeypatch
):
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", uuid.uuid4().hex)  # For a client without obstore.
    data = open_dataset(published("images", s3).location)
    proxy.rule = lambda *_: refusal
    with pytest.raises(LoaderError, match=problem):
        next(iter(Loader(data, 1, workers=0)))
    assert len(proxy.refused) == 1


TRAINER = """
import signal, sys
from shardmill.loaders import Loader, open_dataset
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
list(Loader(open_dataset(sys.argv[1]), 6, workers=int(sys.argv[2]), processes=int(sys.argv[3])))
"""


@pytest.mark.parametrize("workers", [("0", "0"), ("2", "0"), ("0", "1")])
def test_ctrl_c_ends_a_trainer_that_waits_for_storage(s3, proxy, published, workers):
    command = [sys.executable, "-c", TRAINER, published("images", s3).location, *workers]
    proxy.fault = lambda request: "500" if ".jpg" in request.path else None
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        try:
            assert "Retrying after a storage error" in trainer.stderr.readline()
            os.kill(trainer.pid, signal.SIGINT)
            assert "KeyboardInterrupt" in trainer.communicate(timeout=120)[1]
        finally:
            trainer.kill()
