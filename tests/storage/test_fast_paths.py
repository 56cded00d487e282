"""The quick ways to a disk and to S3 give what the ordinary ones do, and give way to them."""

import errno
import os
import random

import pytest

from shardmill import SourceError
from shardmill.storage import s3_direct
from shardmill.storage.locations import open_storage

MB = 2**20


@pytest.mark.parametrize("size", [0, 1, 4 * MB, 8 * MB + 1, 13 * MB - 77])
@pytest.mark.parametrize("trouble", [None, "refused", "short"])
def test_a_large_file_has_its_bytes_whatever_the_filesystem_allows(
    disk, size, trouble, monkeypatch
):
    data, write, troubled = random.Random(size).randbytes(size), os.write, []

    def once(descriptor, block):
        if trouble and not troubled and len(block) == 4 * MB:
            troubled.append(True)
            if trouble == "refused":
                raise OSError(errno.EINVAL, "Invalid argument")
            return write(descriptor, block[:4096])
        return write(descriptor, block)

    monkeypatch.setattr("os.write", once)
    with open_storage(disk).writer("file") as append:
        for start in range(0, size, 1_500_001):
            append(data[start : start + 1_500_001])
    assert (disk / "file").read() == data
    assert bool(troubled) == bool(trouble and size >= 4 * MB)


@pytest.fixture
def without_s3fs(seaweed, monkeypatch):
    storage = open_storage(seaweed)
    monkeypatch.setattr(storage._fs, "_call_s3", None)
    monkeypatch.setattr(storage._fs, "call_s3", None)
    return storage


@pytest.mark.parametrize("key", ["a/b.jpg", "a b+c%20d&e=f?g#h", "é/猫~(1)[2]*", "a:b;c,d'e@f"])
def test_plain_requests_are_signed_and_sent_without_s3fs(seaweed, without_s3fs, key):
    without_s3fs.write(key, b"0123456789")
    assert (seaweed.names(), (seaweed / key).read()) == ([key], b"0123456789")
    assert without_s3fs.read(key) == b"0123456789"
    assert without_s3fs.read_range(key, 2, 5) == b"234"


def test_a_pinned_read_still_notices_a_change(s3):
    storage = open_storage(s3)
    storage.write("file", b"first")
    stamp = storage.stat("file").stamp
    assert storage.read_range("file", 1, 3, stamp) == b"ir"
    (s3 / "file").write(b"other")
    with pytest.raises(SourceError, match="changed while"):
        storage.read_range("file", 1, 3, stamp)


def test_a_server_that_refuses_them_is_soon_left_to_s3fs(s3, proxy, monkeypatch):
    (s3 / "file").write(b"data")
    sent = []
    monkeypatch.setattr(s3_direct.urllib3.PoolManager, "urlopen", lambda *a, **_: sent.append(a))
    assert [open_storage(s3).read("file") for _ in range(30)] == [b"data"] * 30
    assert len(sent) == 8


def test_renewed_credentials_are_taken_up(seaweed, proxy, monkeypatch):
    (seaweed / "file").write(b"data")
    storage, keys = open_storage(seaweed), []
    monkeypatch.setattr(s3_direct, "_RENEWED_AFTER_SECONDS", 0)
    sign = s3_direct.S3SigV4Auth.add_auth
    monkeypatch.setattr(
        s3_direct.S3SigV4Auth,
        "add_auth",
        lambda auth, r: (keys.append(auth.credentials), sign(auth, r)),
    )
    assert storage.read("file") == storage.read("file") == b"data"
    assert len({*map(id, keys)}) == len(keys) == 2
