"""Large files, through a proxy that has the services' rules for parts and copies."""

import os

import numpy as np
import pytest

from shardmill import StorageError, publish
from shardmill.storage.locations import open_storage
from shardmill.storage.s3 import S3Storage
from shardmill.storage.s3_uploads import part_bytes
from tests.support.commands import cli
from tests.support.proxy import rules_of_parts
from tests.support.sources import write_criteo

MB = 2**20


@pytest.fixture
def storage(s3, proxy, monkeypatch):
    """The limits are scaled down: three parts, of 5 MiB unless the file needs more."""
    monkeypatch.setattr("shardmill.storage.s3._UPLOAD_PART_BYTES", 5 * MB)
    monkeypatch.setattr("shardmill.storage.s3_uploads.MOST_PARTS", 3)
    proxy.rule = rules_of_parts(most=3)
    return open_storage(s3)


def stream(storage, pieces, size=None):
    with storage.writer("file", size) as append:
        for piece in pieces:
            append(piece)


@pytest.mark.parametrize(
    "sizes", [[3 * MB, 4 * MB + 1, 0, 6 * MB, 7], [11 * MB], [5 * MB], [5 * MB, 5 * MB], []]
)
def test_parts_are_equal_whatever_is_appended_and_their_count_is_foretold(
    s3, proxy, storage, sizes
):
    pieces = [os.urandom(size) for size in sizes]
    stream(storage, pieces, sum(sizes))
    assert (s3 / "file").read() == b"".join(pieces)
    assert len(proxy.requests) == storage.write_requests(sum(sizes), MB)


def test_an_array_is_cut_by_its_bytes_and_not_by_its_rows(s3, storage):
    rows = np.arange(3 * MB // 2).reshape(-1, 4)
    stream(storage, [rows.data])
    assert (s3 / "file").read() == rows.tobytes()


def test_a_file_too_large_for_the_usual_parts_fits_once_its_size_is_given(s3, storage):
    data = os.urandom(16 * MB)
    with pytest.raises(StorageError, match="all that 3 parts hold"):
        stream(storage, [data])
    assert (s3.names(), list(storage.unfinished_uploads(""))) == ([], [])
    stream(storage, [data], len(data))
    assert (s3 / "file").read() == data


@pytest.mark.parametrize("size", [0, 10**9, 170 * 10**9, 455 * 10**9, 5 * 2**40, 40 * 2**40])
def test_files_of_terabytes_get_parts_within_the_limits_of_s3(size):
    part = part_bytes(size, 16 * MB)
    assert 5 * MB <= part <= 5 * 2**30
    assert 10_000 * part >= size


@pytest.mark.parametrize("arguments", [(), ("--format", "binary")])
def test_an_export_tells_the_size_of_each_data_file(s3, disk, monkeypatch, arguments):
    write_criteo(disk / "source")
    publish(disk / "source", disk / "data")
    told, writer = {}, S3Storage.writer
    monkeypatch.setattr(
        S3Storage, "writer", lambda self, *given: told.update([given]) or writer(self, *given)
    )
    assert cli("export", disk / "data", s3, *arguments).code == 0
    assert told == {name: len(data) for name, data in s3.contents(".bin", ".tfrecord").items()}


def test_a_file_too_large_for_one_copy_is_copied_in_parts_on_the_server(
    s3, proxy, storage, monkeypatch
):
    monkeypatch.setattr("shardmill.storage.s3.MOST_BYTES_AT_ONCE", 10 * MB)
    monkeypatch.setattr("shardmill.storage.s3._COPY_PART_BYTES", 5 * MB)
    for_parts = proxy.rule
    proxy.rule = lambda request, headers: (
        (400, "InvalidRequest")
        if request.is_copy and "partNumber" not in request.path
        else for_parts(request, headers)
    )
    (s3 / "large").write(data := os.urandom(11 * MB))
    storage.copy("large", "copy")
    assert (s3 / "copy").read() == data
    assert not any(request.method == "GET" or request.size > MB for request in proxy.requests)
