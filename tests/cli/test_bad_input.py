"""Exit 1, the place and the remedy, no traceback, no new version, and the old one untouched."""

from functools import cache

import pyarrow as pa
import pytest

from shardmill import publish
from tests.support import servers
from tests.support.commands import cli
from tests.support.places import Place
from tests.support.sources import (
    image_rows,
    parquet,
    shard,
    train_name,
    write_criteo,
    write_images,
)

SHARD = train_name(1)
WHOLE = shard(image_rows(1), compression="zstd")
META = "train/metadata.json"

IMAGES = {
    "missing shard": (SHARD, None, ["Missing: ", "Copy the missing"]),
    "cut-off file": (SHARD, WHOLE[:-100], ["is cut short", "Copy or download it again"]),
    "empty file": (SHARD, b"", ["is empty"]),
    "git lfs": (SHARD, b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
    "web page": (SHARD, b"<!DOCTYPE html><title>403</title>", ["is a web page"]),
    "damaged page": (SHARD, WHOLE[:4] + bytes(60) + WHOLE[64:], ["at or after row 0", "Copy"]),
    "corrupt image": (SHARD, shard([*image_rows(1), (b"junk", 1)]), ["row 6", "--max-rejected 1"]),
    "wrong column": (SHARD, parquet(pa.table({"url": ["a"]})), ["url (string)", "--image-column"]),
}
CRITEO = {
    "absent metadata": (META, None, ["is missing", "vocab_sizes"]),
    "broken metadata": (META, b'{"vocab_sizes": [1,', ["not valid JSON", "line 1"]),
    "short vocabulary": (META, b'{"vocab_sizes": [1]}', ["at least 26", "dense_log: field"]),
    "unknown type": (META, b'{"label_raw_type": "int7"}', ["'int32', 'float32'"]),
    "missing binary": ("train/dense.bin", None, ["is missing", "copy it again"]),
    "cut-off binary": ("train/dense.bin", bytes(52), ["holds 1 row but", "copy it again"]),
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Put a source and its published dataset in a place. Each kind is published only once."""

    @cache
    def files(write):
        folder = Place(str(tmp_path_factory.mktemp("published")))
        write(folder / "source")
        publish(folder / "source", folder / "data")
        return folder.contents()

    def copy(write, place):
        for name, content in files(write).items():
            (place / name).write(content)

    return copy


@pytest.mark.parametrize("case", [*IMAGES, *CRITEO])
def test_a_bad_source(place, published, case):
    name, content, words = (IMAGES | CRITEO)[case]
    published(write_images if case in IMAGES else write_criteo, place)
    before = (place / "data").contents()
    file = place / "source" / name
    file.remove() if content is None else file.write(content)

    ran = cli("publish", place / "source", place / "data", "--json")
    assert (ran.code, ran.out) == (1, "")
    assert [word for word in [file, *words] if word not in ran.err] == []
    after = (place / "data").contents()
    assert before.items() <= after.items()
    assert [name for name in after if name.startswith("_log/")] == ["_log/00000001.json"]


def test_a_source_that_is_not_there(place):
    ran = cli("publish", place / "absent", place / "data")
    assert (ran.code, f"{place}/absent does not exist" in ran.err) == (1, True)
    assert (place / "data").names() == []


def test_a_shard_behind_a_dangling_link(disk, tmp_path):
    (disk / "source/train/0.parquet").write(WHOLE)
    (tmp_path / "source/train/1.parquet").symlink_to(tmp_path / "blobs/gone")
    ran = cli("publish", disk / "source", disk / "data")
    assert (ran.code, "train/1.parquet is a link to nothing" in ran.err) == (1, True)


def test_a_destination_that_is_a_file(disk):
    write_criteo(disk / "source")
    ran = cli("publish", disk / "source", (disk / "file").write(b"mine"))
    assert (ran.code, "Not a directory" in ran.err) == (1, True)
    assert (disk / "file").read() == b"mine"


@pytest.mark.parametrize("side", ["source", "dataset"])
def test_a_wrong_bucket(s3, side):
    write_criteo(s3 / "source")
    places = {"source": s3 / "source", "dataset": s3 / "data"} | {side: "s3://no-such-bucket/x"}
    ran = cli("publish", *places.values())
    assert (ran.code, "bucket 'no-such-bucket' does not exist" in ran.err) == (1, True)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key(seaweed, disk, monkeypatch, variable):
    write_criteo(disk / "source")
    monkeypatch.setenv(variable, "hunter2")
    ran = cli("publish", disk / "source", seaweed / "data")
    assert (ran.code, "access denied" in ran.err, variable in ran.err) == (1, True, True)
    assert "hunter2" not in ran.err


def test_no_key(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    ran = cli("versions", s3)
    assert (ran.code, "AWS_ACCESS_KEY_ID" in ran.err) == (1, True)


def test_an_endpoint_that_does_not_answer(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.free_ports(1)[0]}")
    ran = cli("versions", "s3://bucket/data")
    assert (ran.code, "AWS_ENDPOINT_URL" in ran.err) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "absent"], "No dataset is published"),
        (["path", "data@2"], "no version or tag '2'; the latest is 1"),
        (["files", "data@"], "no version or tag ''"),
        (["files", "data", "--split", "val"], "Choose one of: train, test"),
        (["publish", "source", "data", "--expect", "absent.json"], "does not exist"),
        (["publish", "source", "other", "--kind", "images"], "holds no Parquet files"),
    ],
)
def test_something_that_is_not_there(disk, published, monkeypatch, arguments, cause):
    published(write_criteo, disk)
    monkeypatch.chdir(disk)
    ran = cli(*arguments)
    assert (ran.code, ran.out, cause in ran.err) == (1, "", True)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["data", "--no-such-flag"],
        ["data", "--kind", "audio"],
        ["data", "--kind", "audio", "--prefect"],
        ["data", "--max-rejected", "-1"],
        ["data", "--max-rejected", "101%"],
        ["data", "--workers", "0"],
        ["data", "--validate", "none"],
        ["data", "--partition", ""],
        ["data", "--split", "train"],
        ["data", "--split", "train=../up"],
        ["data", "--split", "holdout=test"],
        ["data", "--resize", "256"],
        ["data@3"],
        ["source"],
        ["nosuch://x"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_2_and_writes_nothing(disk, monkeypatch, arguments):
    write_criteo(disk / "source")
    before = disk.names()
    monkeypatch.chdir(disk)
    ran = cli("publish", "source", *arguments)
    assert (ran.code, ran.out, disk.names()) == (2, "", before)
