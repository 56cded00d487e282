"""One behaviour, on every backend."""

import os
import pickle
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill import SourceError, StorageError, UsageError
from shardmill.storage.base import MissingFileError
from shardmill.storage.local import LocalStorage
from shardmill.storage.locations import open_storage
from shardmill.tasks.sources.fingerprints import fingerprints
from tests.support.stores import slow


@pytest.fixture(params=["disk", "s3", "memory", *slow("azure", "gcs", "ftp", "sftp")])
def storage(request):
    if request.param == "memory":
        return open_storage(f"memory://{uuid.uuid4().hex}")
    return open_storage(request.getfixturevalue(request.param))


@pytest.mark.parametrize("key", ["a/b.bin", "with space/é[1]*?.bin", "100%/a+b#c.bin"])
def test_a_key_is_a_name_and_never_a_pattern(storage, key):
    storage.write(key, b"0123456789")
    storage.write("with space/é1.bin", b"other")
    storage.copy(key, f"copy/{key}")
    assert storage.read(f"copy/{key}") == b"0123456789"
    assert storage.read_range(key, 2, 5) == b"234"
    assert storage.stat(key).size == 10
    storage.delete(key)
    storage.delete(key)
    assert {file.key for file in storage.walk()} == {f"copy/{key}", "with space/é1.bin"}


def test_walk_stays_inside_its_folder(storage):
    for key in ("day/a", "day/deep/b", "day_2/c"):
        storage.write(key, b"x")
    assert sorted(file.key for file in storage.walk("day")) == ["day/a", "day/deep/b"]
    assert list(storage.walk("absent")) == []
    assert storage.stat("day") is None


def test_walk_reads_past_the_first_page(s3):
    storage = open_storage(s3)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: storage.write(f"many/{number}", b"x"), range(1010)))
    assert len({file.key for file in storage.walk("many")}) == 1010


def test_missing_and_short_files_are_errors(storage):
    with pytest.raises(MissingFileError, match="absent"):
        storage.read("absent")
    storage.write("short", b"123")
    for start in (1, 5):
        with pytest.raises(StorageError, match="cut short"):
            storage.read_range("short", start, 9)


def test_a_pinned_read_notices_a_replaced_file(storage):
    storage.write("file", b"first")
    stamp = storage.stat("file").stamp
    assert storage.read_range("file", 0, 5, stamp) == b"first"
    # FTP and SFTP give a file's time in whole seconds.
    while storage.stat("file").stamp == stamp:
        storage.write("file", b"other")
    with pytest.raises(SourceError, match="changed while it was being read"):
        storage.read_range("file", 0, 5, stamp)


@pytest.mark.parametrize("megabytes", [1, 20])
def test_a_streamed_file_appears_whole_or_not_at_all(storage, megabytes):
    blocks = [os.urandom(2**20) for _ in range(megabytes)]

    def stream(key, error):
        with storage.writer(key) as append:
            for block in blocks:
                append(block)
            assert storage.stat(key) is None
            if error:
                raise error

    stream("whole", None)
    with pytest.raises(KeyError):
        stream("failed", KeyError())
    assert [file.key for file in storage.walk()] == ["whole"]
    assert storage.read("whole") == b"".join(blocks)


def test_create_never_replaces(storage):
    assert storage.create("key", b"first")
    assert not storage.create("key", b"second")
    assert storage.read("key") == b"first"


@pytest.mark.parametrize("store", ["disk", "seaweed", *slow("azure", "gcs")])
def test_of_racing_creates_exactly_one_wins(request, store):
    storage, start = open_storage(request.getfixturevalue(store)), threading.Barrier(8)

    def race(key, racer):
        start.wait()
        return storage.create(key, bytes([racer]))

    with ThreadPoolExecutor(8) as pool:
        # SeaweedFS makes each loser wait two seconds for its lock.
        for number in range({"disk": 100, "seaweed": 2}.get(store, 10)):
            won = list(pool.map(race, [f"log/{number}"] * 8, range(8)))
            assert won.count(True) == 1
            assert storage.read(f"log/{number}") == bytes([won.index(True)])


def test_storage_survives_pickling(storage):
    storage.write("key", b"data")
    assert pickle.loads(pickle.dumps(storage)).read("key") == b"data"


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/a", "https://127.0.0.1/a?sig=hunter2"])
def test_a_url_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(UsageError) as caught:
        open_storage(url)
    assert "hunter2" not in str(caught.value)


def test_a_local_fingerprint_follows_the_content_not_the_times(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.tasks.sources.fingerprints._SETTLED_SECONDS", -1)
    storage, path = open_storage(tmp_path), tmp_path / "file"

    def fingerprint():
        return fingerprints(storage, [storage.stat("file")])["file"]

    path.write_bytes(b"first")
    first, times = fingerprint(), path.stat()
    with monkeypatch.context() as unreadable:
        unreadable.setattr(LocalStorage, "_read_range", None)
        assert fingerprint() == first

    while path.stat().st_ctime_ns == times.st_ctime_ns:
        path.write_bytes(b"other")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert fingerprint() != first
    path.write_bytes(b"first")
    assert fingerprint() == first
