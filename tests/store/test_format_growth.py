"""Datasets that a newer or an older release has written to."""

import hashlib
import json
from pathlib import Path

import pyarrow as pa
import pytest

import shardmill
from shardmill import DatasetError, publish
from shardmill.storage.locations import open_storage
from shardmill.store.log import CommitLog
from shardmill.store.manifest import read_files, read_split
from shardmill.store.records import DatasetState
from shardmill.store.versions import open_version
from tests.support.places import Place
from tests.support.sources import write_criteo

NEWER = {"from_a_newer_release": {"nested": [1, None, "é"]}}


def add_day(data, day):
    write_criteo(source := Place(f"{data}-{day}"), ord(day), train=20, test=0)
    return publish(source, data, partition=day)


def newest_record(data):
    return json.loads(max(Path(data).glob("_log/*.json")).read_bytes())


def append_record(data, record):
    log = Path(data) / "_log"
    (log / f"{len([*log.iterdir()]) + 1:08d}.json").write_text(json.dumps(record))


def is_marked(record):
    return NEWER.items() <= record.items()


@pytest.fixture
def data(disk):
    """Versions 1 and 3 have day a. Version 2 has day b too, which the rollback holds."""
    data = disk / "data"
    add_day(data, "a")
    add_day(data, "b")
    shardmill.rollback(f"{data}@1")
    return data


def test_every_writer_keeps_the_log_keys_that_it_does_not_know(data):
    record = newest_record(data)
    for item in (record, *record["versions"], *record["holds"]):
        item.update(NEWER)
    append_record(data, record)

    for write in (
        lambda: shardmill.tag(data, "best"),
        lambda: shardmill.untag(data, "best"),
        lambda: add_day(data, "c"),
        lambda: shardmill.rollback(f"{data}@3"),
        lambda: shardmill.vacuum(data, keep=4),
    ):
        write()
        before, record = record, newest_record(data)
        assert record["writer"] != before["writer"]
        marked = {e["version"] for e in (*record["versions"], *record["expired"]) if is_marked(e)}
        assert (is_marked(record), marked >= {1, 2, 3}) == (True, True)
        assert [hold["partition"] for hold in record["holds"] if is_marked(hold)] == ["b"]
        assert record["format_version"] == 1
    assert [entry["version"] for entry in record["expired"]] == [1]

    assert not add_day(data, "b").changed
    shardmill.rollback(f"{data}@2")
    assert [hold["partition"] for hold in newest_record(data)["holds"]] == ["c"]


def test_a_partition_that_is_carried_over_keeps_the_keys_that_we_do_not_know(data):
    path = Path(open_version(data).url) / "build.json"
    build = json.loads(path.read_bytes())
    [partition] = build["partitions"]
    for item in (partition, *partition["shards"], *partition["shards"][0]["files"]):
        item.update(NEWER)
    path.unlink()
    path.write_text(json.dumps(build))
    record = newest_record(data)
    record["versions"][-1]["build_sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    append_record(data, record)

    assert not add_day(data, "a").changed
    carried, added = json.loads(Path(add_day(data, "c").path, "build.json").read_bytes())[
        "partitions"
    ]
    assert (carried, is_marked(added)) == (partition, False)


def test_a_newer_format_asks_for_an_upgrade_whatever_its_keys(disk):
    (disk / "_log/00000001.json").write(b'{"format_version": 99, "versions": "elsewhere"}')
    with pytest.raises(DatasetError, match=r"format version 99.*Upgrade shardmill"):
        shardmill.tag(disk, "best")


def test_a_stamp_rises_only_on_request_and_never_falls(disk, monkeypatch):
    monkeypatch.setattr(DatasetState, "newest_format", 3)
    log, stamps = CommitLog(open_storage(disk), DatasetState), []
    for edit in (
        lambda _: DatasetState(versions=[]),
        lambda state: state.needing(2),
        lambda state: state.needing(1),
        lambda _: DatasetState(versions=[]),
    ):
        log.amend(edit)
        stamps.append(newest_record(disk)["format_version"])
    assert stamps == [1, 2, 2, 2]


def test_a_manifest_that_lacks_newer_columns_is_read_with_nulls(data):
    version = open_version(f"{data}@2")
    wanted = [("boxes", pa.list_(pa.float32())), ("rows", pa.int32()), ("partition", pa.string())]
    files = read_files(version, pa.schema(wanted))
    assert files.schema == pa.schema(wanted)
    assert files.to_pydict() == {"boxes": [None, None], "rows": [20, 20], "partition": ["a", "b"]}
    split = read_split(version, "train", ["boxes", "rows"])
    assert split.to_pydict() == {"boxes": [None, None], "rows": [20, 20]}
