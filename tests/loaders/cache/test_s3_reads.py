"""Reads from S3: concurrent, ahead, retried, checked and cached."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill import StorageError
from shardmill.loaders import Loader, open_dataset, open_image_folder
from shardmill.storage import s3_connection
from shardmill.storage.s3 import S3Storage
from tests.support.caches import cached_files
from tests.support.datasets import plain
from tests.support.sources import WRITERS


@pytest.fixture(params=WRITERS)
def dataset(request, s3, published):
    return published(request.param, s3).location


def intercept(monkeypatch, change):
    """Pass each data file's reply through `change`; return the list of keys asked for."""
    asked, original = [], S3Storage._get

    def get(storage, key, *arguments):
        data = original(storage, key, *arguments)
        if not key.endswith((".jpg", ".tfrecord")):
            return data
        asked.append(key)
        return change(data)

    monkeypatch.setattr(S3Storage, "_get", get)
    return asked


def epoch(source, **options):
    return plain(list(Loader(source, 6, **options)))


@pytest.mark.parametrize("plain_tree", [False, True])
def test_one_worker_has_the_reads_of_several_batches_in_flight(
    s3, published, monkeypatch, plain_tree
):
    location, _, path = published("images", s3)
    source = open_image_folder(f"{path}/train") if plain_tree else open_dataset(location)
    together = threading.Barrier(18, timeout=60)
    asked = intercept(monkeypatch, lambda data: (together.wait(), data)[1])
    assert len(epoch(source, workers=1, prefetch=3)) == 3
    assert len(asked) == 18


def test_threads_that_start_together_make_one_client(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "one that no client has yet")
    storage, together = S3Storage(s3), threading.Barrier(4, timeout=60)
    made, make = [], s3_connection.Connection
    monkeypatch.setattr(s3_connection, "Connection", lambda given: made.append(1) or make(given))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (together.wait(), storage._fs), range(4)))
    assert len(made) == 1


@pytest.mark.parametrize("fault", ["an error", "wrong bytes"])
def test_a_passing_fault_is_retried(dataset, monkeypatch, quick_retries, fault):
    expected, calls = epoch(open_dataset(dataset)), itertools.count()

    def spoil(data):
        if next(calls):
            return data
        if fault == "an error":
            raise StorageError("503", transient=True)
        return data[:50] + bytes([data[50] ^ 1]) + data[51:]

    intercept(monkeypatch, spoil)
    assert epoch(open_dataset(dataset)) == expected


def test_a_warm_cache_needs_no_data_reads_and_heals_itself(dataset, tmp_path, monkeypatch):
    expected = epoch(open_dataset(dataset, cache_dir=tmp_path), processes=2)
    asked = intercept(monkeypatch, lambda data: data)
    assert epoch(open_dataset(dataset, cache_dir=tmp_path)) == expected
    assert asked == []

    victim = cached_files(tmp_path)[0]
    victim.write_bytes(victim.read_bytes()[:-7] + b"damaged")
    for _ in range(2):
        assert epoch(open_dataset(dataset, cache_dir=tmp_path)) == expected
    assert len(asked) == 1


def test_a_cache_smaller_than_the_data_gives_the_same_batches(dataset, tmp_path):
    source = open_dataset(dataset, cache_dir=tmp_path, cache_limit="3kB")
    assert epoch(source) == epoch(source) == epoch(open_dataset(dataset))
    assert sum(path.stat().st_size for path in cached_files(tmp_path)) <= 3000


def test_a_cache_that_cannot_be_written_warns_once_and_reading_goes_on(
    dataset, tmp_path, monkeypatch, caplog
):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwrite", full)
    assert epoch(open_dataset(dataset, cache_dir=tmp_path)) == epoch(open_dataset(dataset))
    assert caplog.text.count("Cannot write to the cache") == 1
