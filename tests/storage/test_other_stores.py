"""A dataset's whole life on Azure, Google Cloud Storage, FTP and SFTP."""

import gc
import hashlib
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import shardmill
from shardmill import StorageError, publish, rollback
from shardmill.loaders import Loader, open_dataset
from shardmill.storage import blobs
from shardmill.storage.locations import open_storage
from tests.support.commands import cli, cli_process
from tests.support.sources import id_of, write_criteo, write_images

pytestmark = pytest.mark.slow

ONLY_ONE = "Only one run at a time may write"
MEGABYTE = 2**20


@pytest.fixture(params=["azure", "gcs", "ftp", "sftp"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["azure", "gcs"])
def blob_store(request):
    return request.getfixturevalue(request.param)


def upload(folder, url):
    for name, data in folder.contents().items():
        open_storage(url).write(name, data)


def labels(dataset):
    return sorted(int(y) for _, batch in Loader(open_dataset(dataset), 1) for y in batch.flat)


@pytest.mark.parametrize("layout", ["tree", "packed"])
def test_publish_load_verify_and_vacuum(store, disk, layout):
    source, data = f"{store}/source", f"{store}/data"
    for day in (1, 2):
        write_images(disk / f"{day}", day, shards=1)
        upload(disk / f"{day}", f"{source}/{day}")
        result = publish(f"{source}/{day}", data, partition=f"{day}", layout=layout)
        publish(disk / f"{day}", disk / "data", partition=f"{day}")
    assert (result.version, result.rows["train"]) == (2, 12)
    assert (ONLY_ONE in str(result.warnings)) == ("ftp://" in store)
    assert not publish(f"{source}/2", data, partition="2").changed

    assert shardmill.vacuum(data, keep=1, grace="0").deleted == (1,)
    assert len(open_storage(data).subfolders("versions")) == 1
    assert cli("verify", data).code == 0
    assert labels(data) == labels(disk / "data")


def test_racing_publishes_all_land(blob_store, disk):
    data, start = f"{blob_store}/data", threading.Barrier(3)

    def race(day):
        write_criteo(disk / f"{day}", day)
        start.wait()
        return publish(disk / f"{day}", data, partition=f"{day}")

    with ThreadPoolExecutor(3) as pool:
        assert sorted(result.version for result in pool.map(race, range(3))) == [1, 2, 3]
    assert (len(open_dataset(data)), cli("verify", data).code) == (600, 0)


def test_every_write_warns_where_create_is_not_atomic(ftp, disk, caplog):
    for day in (1, 2):
        rows = write_images(disk / f"2026-01-0{day}", day, shards=1)
    (image, label), days = rows["train"][0], {"start": "2026-01-02", "end": "2026-01-02"}
    results = [
        publish(disk / "2026-01-01", ftp, partition="2026-01-01", layout="packed"),
        shardmill.backfill(disk / "{date}", ftp, quiet="0", **days),
        shardmill.relabel(ftp, {id_of(image): (label + 1) % 3}),
        shardmill.remove(ftp, [id_of(image)]),
        shardmill.drop(ftp, "2026-01-01"),
        shardmill.vacuum(ftp, keep=4),
    ]
    assert [str(result.warnings).count(f"{ONLY_ONE} to {ftp}:") for result in results] == [1] * 6

    for write in (partial(shardmill.tag, name="a"), partial(shardmill.untag, name="a"), rollback):
        caplog.clear()
        write(f"{ftp}@2")
        assert caplog.text.count(ONLY_ONE) == 1
    assert ONLY_ONE in cli_process("tag", ftp, "best").err
    assert cli("verify", f"{ftp}@6").code == 0


def test_vacuum_on_ftp_spares_a_new_build_and_leaves_no_folder(ftp, ftp_server, source, steps):
    write_criteo(source)
    steps.abandon(lambda: publish(source, ftp))
    shards = ftp_server[1] / ftp.rpartition("/")[2] / "shards"
    assert shardmill.vacuum(ftp, keep=1, grace="1h").abandoned == 0
    for file in shards.rglob("*"):
        os.utime(file, (10**9, 10**9))
    assert shardmill.vacuum(ftp, keep=1, grace="1h").abandoned > 0
    assert [*shards.iterdir()] == []


def test_a_server_that_is_down_is_a_storage_error():
    with pytest.raises(StorageError, match=r"ftp://127\.0\.0\.1:1/data.*Refused"):
        shardmill.tag("ftp://127.0.0.1:1/data", "best")


def test_an_etag_is_the_same_with_and_without_quotes(azure, monkeypatch):
    monkeypatch.setattr("adlfs.spec._normalize_etag_quotes", str)  # As adlfs was before 2026.5.
    (storage := open_storage(azure)).write("file", b"data")
    [file] = storage.walk()
    assert storage.read_range("file", 1, 3, file.stamp) == b"at"


def test_a_streamed_file_is_not_held_in_memory(blob_store, monkeypatch):
    monkeypatch.setattr(blobs, "_LEAST_BLOCK_BYTES", MEGABYTE)
    storage, chunk = open_storage(blob_store), os.urandom(700_001)
    storage.write("connected", b"")
    tracemalloc.start()
    try:
        with storage.writer("file") as append:
            for _ in range(60):
                append(chunk)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * MEGABYTE
    assert hashlib.md5(storage.read("file")).digest() == hashlib.md5(chunk * 60).digest()


def test_a_failed_stream_leaves_the_old_file_even_after_garbage_collection(store, monkeypatch):
    monkeypatch.setattr(blobs, "_LEAST_BLOCK_BYTES", MEGABYTE)
    (storage := open_storage(store)).write("file", b"old")

    def fail():
        with storage.writer("file") as append:
            append(bytes(9 * MEGABYTE + 1))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    gc.collect()
    assert (storage.read("file"), len([*storage.walk()])) == (b"old", 1)


def test_azure_gets_whole_blocks_of_the_size_that_the_estimate_needs(azure, azure_server):
    with open_storage(azure).writer("file", size=25_000 * 17 * MEGABYTE) as append:
        for _ in range(7):
            append(bytes(5 * MEGABYTE))
    from azure.storage.blob import BlobClient

    container, name = f"{azure}/file".removeprefix("az://").split("/", 1)
    blob = BlobClient.from_connection_string(azure_server.connection_string, container, name)
    assert [block.size / MEGABYTE for block in blob.get_block_list()[0]] == [17, 17, 1]
