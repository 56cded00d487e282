"""Listing and reading zips and tars, whatever they hold."""

import gzip
import os
import random
import struct
import tarfile
import zipfile

import pytest

from shardmill import SourceError, StorageError, publish
from shardmill.storage.locations import open_storage
from shardmill.tasks.sources.archives import archive as archive_module
from shardmill.tasks.sources.archives.archive import Archive
from tests.support.archives import COMPRESSORS, ENDINGS, named, tar, write_archive, zipped
from tests.support.readers import read_images
from tests.support.sources import picture

FILES = named("a/1.jpg", "a/2.jpg", "b/3.jpg")


def open_archive(path):
    folder, _, name = path.rpartition("/")
    storage = open_storage(folder)
    return Archive(storage, storage.stat(name))


def contents(path):
    archive = open_archive(path)
    members = archive.members()
    return dict(zip(members["name"].to_pylist(), archive.read(members), strict=True))


def reads(proxy, ending):
    return [r.path for r in proxy.requests if r.method == "GET" and r.path.endswith(ending)]


def with_entry_field(data, at, form, value):
    """Change a field of the first entry in a zip's directory."""
    struct.pack_into(form, changed := bytearray(data), data.index(b"PK\1\2") + at, value)
    return bytes(changed)


@pytest.mark.parametrize("method", ["STORED", "DEFLATED", "BZIP2", "LZMA"])
def test_every_method_that_zipfile_writes(disk, method):
    files = FILES | {"empty": b"", "long": bytes(range(256)) * 999}
    assert (
        contents((disk / "a.zip").write(zipped(files, getattr(zipfile, f"ZIP_{method}")))) == files
    )


def test_zip64(disk, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 4)
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
        assert b"PK\6\6" in (data := zipped(FILES))
    assert contents((disk / "a.zip").write(data)) == FILES


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b"caf\x82\\1.jpg", "café/1.jpg"),
        ("猫/1.jpg".encode(), "猫/1.jpg"),
        (b"C:\\a\\1.jpg", "a/1.jpg"),
        (b"/a/.//1.jpg", "a/1.jpg"),
    ],
)
def test_names_as_windows_and_macos_zip_them(disk, written, name):
    data = zipped({"x" * len(written): b"1"}).replace(b"x" * len(written), written)
    assert contents((disk / "a.zip").write(data)) == {name: b"1"}


@pytest.mark.parametrize("ending", ["zip", "tar"])
@pytest.mark.parametrize("name", ["../1.jpg", "a/../../1.jpg", "a\\..\\..\\1.jpg"])
def test_a_name_that_leads_outside_is_refused(disk, ending, name):
    with pytest.raises(SourceError, match="whose name leads outside the archive"):
        contents(write_archive(disk / f"a.{ending}", {name: b"1"}))


@pytest.mark.parametrize("ending", ["zip", "tar", "tgz"])
def test_a_link_leads_only_to_another_member(disk, ending):
    (disk / "outside.jpg").write(b"secret")
    targets = {"b/near": "../a/1.jpg", "far": "b/near", "loop": "loop", "up": "../outside.jpg"}
    targets["absolute"] = f"{disk}/outside.jpg"
    links = {name: (tarfile.SYMTYPE, target) for name, target in targets.items()}
    found = contents(write_archive(disk / f"raw/a.{ending}", links | FILES))
    assert found == dict.fromkeys(links) | FILES | dict.fromkeys(["b/near", "far"], b"a/1.jpg")


def test_a_hard_link_is_its_file(disk):
    members = FILES | {"b/4.jpg": (tarfile.LNKTYPE, "./a/2.jpg"), "pipe": (tarfile.FIFOTYPE, "")}
    found = contents(write_archive(disk / "a.tar", members))
    assert found == FILES | {"b/4.jpg": b"a/2.jpg", "pipe": None}


def test_the_format_is_told_by_the_content(disk):
    assert contents((disk / "a.tar.gz").write(tar(FILES))) == FILES
    assert contents((disk / "b.tar").write(gzip.compress(tar(FILES)))) == FILES


@pytest.mark.parametrize("ending", ["tar", "tgz"])
def test_a_tar_that_is_cut_anywhere_is_refused(disk, ending):
    whole = tar(FILES)
    for size in [*range(512, 3073, 512), 700, 1030, 3100]:  # Every member ends by byte 3,072.
        with pytest.raises(SourceError, match=rf"a\.{ending} is cut short"):
            contents((disk / f"a.{ending}").write(COMPRESSORS[ending](whole[:size])))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_download_that_lacks_its_last_bytes_is_refused(disk, ending):
    path = write_archive(disk / f"a.{ending}", FILES)
    with pytest.raises(SourceError, match="is cut short"):
        contents(path.write(path.read()[: 3072 if ending == "tar" else -3]))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tar", tar(FILES).replace(b"a/2.jpg", b"a/9.jpg", 1), "is damaged near byte 1,536"),
        ("a.tar", tar(FILES) * 2, "goes on after its end"),
        ("a.tar", tar(FILES)[:1024] + bytes(5 * 2**20), "as an unfinished download does"),
        ("a.tar", tar({"b.tar": tar(FILES)[:2048], "c.tar": tar(FILES)}), "b.tar, which is cut"),
        ("a.tar", tar({"caf\udce9": b"1"}), "is not UTF-8"),
        ("a.tar", b"<!DOCTYPE html><html>", "is a web page"),
        ("a.zip", b"", "is empty"),
        ("a.zip", with_entry_field(zipped(FILES), 8, "<H", 1), "a/1.jpg encrypted"),
        ("a.zip", with_entry_field(zipped(FILES), 10, "<H", 9), "compressed with Deflate64"),
        ("a.zip", with_entry_field(zipped(FILES), 16, "<I", 7), "does not match its checksum"),
        ("a.zip", with_entry_field(zipped(FILES), 20, "<I", 99), "overlaps another member"),
        ("a.zip", with_entry_field(zipped(FILES), 32, "<H", 53), "counts 3 members and lists 2"),
        ("a.zip", with_entry_field(zipped(FILES), 46, "c", b"b"), "does not match its checksum"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(disk, name, data, message):
    with pytest.raises(SourceError, match=message):
        contents((disk / name).write(data))


def test_a_zip_bomb_is_refused_by_its_directory_or_stopped_at_its_stated_size(disk):
    data = zipped({"1.jpg": bytes(2**20)})
    with pytest.raises(SourceError, match="over the limit of 200 times"):
        open_archive((disk / "a.zip").write(with_entry_field(data, 24, "<I", 2**29))).members()
    with pytest.raises(SourceError, match="does not match its checksum"):
        contents((disk / "a.zip").write(with_entry_field(data, 24, "<I", 10)))


def test_a_tar_bomb_is_refused_by_its_header(disk):
    (info := tarfile.TarInfo("1.jpg")).size = 2**40
    with pytest.raises(
        SourceError, match=r"unpacks to 1\.1 TB from .* over the limit of 200 times"
    ):
        contents((disk / "a.tgz").write(gzip.compress(info.tobuf() + bytes(2**20))))


def test_links_count_towards_the_ratio(disk):
    links = {f"{n}.jpg": (tarfile.LNKTYPE, "a.jpg") for n in range(600)}
    with pytest.raises(SourceError, match="over the limit of 200 times"):
        contents(write_archive(disk / "a.tar", {"a.jpg": bytes(2**20)} | links))


def test_an_image_over_the_limit_is_refused_before_it_is_read(disk):
    (info := tarfile.TarInfo("cat/1.jpg")).size = 2**31
    os.truncate((disk / "a.tar").write(info.tobuf()), 2**31 + 2048)
    with pytest.raises(SourceError, match=r"holds cat/1\.jpg of 2\.1 GB, over the limit of 1 GiB"):
        read_images(disk / "a.tar")


@pytest.mark.parametrize("ending", ["zip", "tar", "tgz"])
def test_members_come_in_the_order_that_is_asked_for(disk, ending, monkeypatch):
    chance = random.Random(0)
    files = {f"{n}.jpg": chance.randbytes(chance.randrange(50)) for n in range(200)}
    archive = open_archive(write_archive(disk / f"a.{ending}", files))
    order = chance.choices(range(200), k=300)
    monkeypatch.setattr(archive_module, "_WAITING_BYTES", 100)
    assert [*archive.read(archive.members().take(order))] == [files[f"{n}.jpg"] for n in order]
    monkeypatch.setattr("tempfile.tempdir", disk / "missing")
    with pytest.raises(StorageError, match="Set TMPDIR"):
        list(archive.read(archive.members().take(order)))


@pytest.mark.parametrize("ending", ["zip", "tar", "tgz"])
def test_s3_is_read_in_a_few_requests(s3, proxy, ending):
    files = named(*(f"{name}/{n}.jpg" for n in range(300) for name in ("cat", "dog")))
    assert len(read_images(write_archive(s3 / f"a.{ending}", files))["train"]) == 600
    assert len(reads(proxy, ending)) <= 15


@pytest.mark.parametrize("form", ["class folders", "class tars", "webdataset"])
def test_a_publish_with_nothing_to_do_reads_little_of_the_tars(s3, proxy, disk, form, monkeypatch):
    for seed, name in enumerate(["cat", "dog", "fox"]):
        members = {f"{name}s/1.jpg" if form == "class folders" else "1.jpg": picture(seed)}
        write_archive(
            s3 / f"{name}.tar", members | ({"1.cls": b"0"} if form == "webdataset" else {})
        )
    publish(s3, disk / "data")
    proxy.requests.clear()
    assert not publish(s3, disk / "data").changed
    assert reads(proxy, ".tar") == []

    monkeypatch.setenv("XDG_CACHE_HOME", disk / "another machine")
    assert not publish(s3, disk / "data").changed
    assert len({*reads(proxy, ".tar")}) == (3 if form == "class folders" else 1)


def test_a_stale_or_damaged_cache_is_not_believed(s3, disk, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", disk / "cache")
    contents(write_archive(s3 / "a.tar", named("old.jpg")))
    assert contents(write_archive(s3 / "a.tar", FILES)) == FILES
    [(name, data)] = (disk / "cache").contents().items()
    (disk / "cache" / name).write(data[:-40] + bytes(40))
    assert contents(s3 / "a.tar") == FILES
