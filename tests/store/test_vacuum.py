"""What vacuum deletes, and what it must never touch."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import shardmill
from shardmill import DatasetError, publish, vacuum
from shardmill.loaders import open_dataset
from shardmill.store import vacuum as vacuum_module
from tests.support.commands import cli
from tests.support.reading import data_files, manifest
from tests.support.sources import every_layout, write_criteo, write_images

AN_ID = "0123456789abcdef01234567"


@pytest.fixture
def days_pass(monkeypatch):
    def move_clock(days):
        real = vacuum_module.now
        monkeypatch.setattr(vacuum_module, "now", lambda: real() + timedelta(days))

    return move_clock


def publish_seeds(place, seeds, write=write_criteo, **options):
    results = []
    for seed in seeds:
        write(place / "source", seed)
        results.append(publish(place / "source", place / "data", **options))
    return results


def stored(data):
    return {name for name in data.names() if not name.startswith(("_log/", "_work/probe"))}


def needed(data, *results):
    names = set()
    for result in results:
        folder = result.path.removeprefix(f"{data}/")
        names |= {f"{folder}/{name}" for name in data.at(result.path).names()}
        names |= {row["path"] for row in manifest(data, result)}
    return names


def is_whole(data, *versions):
    return all(cli("verify", f"{data}@{version}").code == 0 for version in versions)


@every_layout
def test_versions_expire_first_and_go_only_after_the_grace_period(place, write, options, days_pass):
    data, results = place / "data", publish_seeds(place, range(4), write, **options)
    shardmill.tag(f"{data}@1", "long-job")
    everything, reader = stored(data), open_dataset(f"{data}@2")

    first = vacuum(data, keep=1)
    assert (first.kept, first.expired, first.waiting, first.deleted) == ((1, 4), (2, 3), (2, 3), ())
    assert [v["version"] for v in json.loads(cli("versions", data, "--json").out)] == [1, 4]
    days_pass(6)
    assert (vacuum(data, keep=1).files, stored(data)) == (0, everything)
    assert len([reader[index] for index in range(len(reader))]) == results[1].rows["train"]
    assert open_dataset(f"{data}@3").version == 3

    days_pass(2)
    sizes = {name: len(content) for name, content in data.contents().items()}
    last = vacuum(data, keep=1)
    assert stored(data) == needed(data, results[0], results[3])
    gone = everything - stored(data)
    assert (last.deleted, last.files, last.bytes) == ((2, 3), len(gone), sum(map(sizes.get, gone)))
    assert is_whole(data, 1, 4)
    assert "Version 2 of" in cli("show", f"{data}@2").err
    assert publish_seeds(place, [9], write)[0].version == 5


@every_layout
def test_files_that_a_kept_version_shares_with_a_deleted_one_stay(place, write, options):
    for day in "ab":
        write(place / day, ord(day))
        result = publish(place / day, place / "data", partition=day, **options)
    assert vacuum(place / "data", 1, "0").deleted == (1,)
    assert stored(place / "data") == needed(place / "data", result)
    assert is_whole(place / "data", 2)


def test_a_rollback_keeps_the_files_of_the_version_that_it_restored(disk):
    first, _ = publish_seeds(disk, [1, 2], write_images)
    shardmill.rollback(disk / "data@1")
    assert vacuum(disk / "data", 1, "0").deleted == (1, 2)
    assert stored(disk / "data") == needed(disk / "data", first)
    assert is_whole(disk / "data", 3)


def test_an_expired_version_warns_its_readers_and_cannot_be_kept_again(disk, caplog):
    publish_seeds(disk, [1, 2])
    vacuum(disk / "data", 1)
    open_dataset(disk / "data@1")
    assert "data@1 expired on" in caplog.text
    for command in (("tag", disk / "data@1", "late"), ("rollback", disk / "data@1")):
        assert "has expired" in cli(*command).err
    assert cli("export", disk / "data@1", disk / "saved").code == 0


@every_layout
def test_an_expired_key_is_never_used_again(disk, write, options):
    first, _ = publish_seeds(disk, [1, 2], write, **options)
    old = needed(disk / "data", first)
    vacuum(disk / "data", 1)
    [again] = publish_seeds(disk, [1], write)
    assert not old & needed(disk / "data", again)


@every_layout
def test_an_abandoned_build_serves_its_rerun_until_the_grace_period_ends(
    place, write, options, steps, conversions, days_pass
):
    data = place / "data"
    publish_seeds(place, [0, 1], write, **options)
    steps.abandon(lambda: publish_seeds(place, [2], write))
    assert vacuum(data, 1).abandoned == 0
    conversions.clear()
    result = publish(place / "source", data)
    assert (conversions, is_whole(data, 3)) == ([], True)

    steps.abandon(lambda: publish_seeds(place, [3], write))
    days_pass(8)
    assert vacuum(data, 1, "0").abandoned > 0
    assert stored(data) == needed(data, result)


def test_a_fresh_build_of_hard_links_to_old_files_is_not_abandoned(disk, steps):
    write_images(disk / "source")
    publish(disk / "source", disk / "data")
    for name in (disk / "data").names():
        os.utime(disk / "data" / name, (0, 0))
    renamed = {"test": "holdout"}
    steps.before("gate", lambda: found.append(vacuum(disk / "data", 1).abandoned))
    found = []
    publish(disk / "source", disk / "data", split=renamed)
    assert found == [0]


def test_a_first_publish_that_never_committed_can_be_cleared(place, steps, days_pass):
    steps.abandon(lambda: publish_seeds(place, [1]))
    days_pass(8)
    assert vacuum(place / "data", 1).abandoned == 2
    assert (stored(place / "data"), cli("versions", place / "data").code) == (set(), 1)
    assert publish(place / "source", place / "data").version == 1


def test_failed_gates_reports_and_temporary_files_go_after_the_grace_period(disk, days_pass):
    [first] = publish_seeds(disk, [1])
    write_criteo(disk / "source", 2, train=10)
    assert cli("publish", disk / "source", disk / "data").code == 1
    (disk / f"data/.shardmill-tmp/{AN_ID}").write(b"half")
    assert vacuum(disk / "data", 1).files == 0
    days_pass(8)
    vacuum(disk / "data", 1)
    assert stored(disk / "data") == needed(disk / "data", first)


def test_unfinished_uploads_are_aborted_after_the_grace_period_and_only_ours(seaweed, days_pass):
    publish_seeds(seaweed, [1])
    bucket, _, prefix = seaweed.removeprefix("s3://").partition("/")
    others = [f"data2/shards/{AN_ID}/part", "data/notes.zip", "data/shards/mine/part"]
    for key in [f"data/shards/{AN_ID}/part-00000.tfrecord", *others]:
        at = {"Bucket": bucket, "Key": f"{prefix}/{key}"}
        upload = seaweed.fs.call_s3("create_multipart_upload", **at)["UploadId"]
        seaweed.fs.call_s3("upload_part", UploadId=upload, PartNumber=1, Body=b"12345", **at)
    assert vacuum(seaweed / "data", 1).uploads == 0
    days_pass(8)
    result = vacuum(seaweed / "data", 1)
    assert (result.uploads, result.bytes) == (1, 5)
    left = seaweed.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix)["Uploads"]
    assert sorted(item["Key"] for item in left) == sorted(f"{prefix}/{key}" for key in others)


def test_nothing_outside_the_dataset_or_not_shardmills_is_touched(place):
    publish_seeds(place, [1, 2])
    publish(place / "source", place / "data2")
    publish(place / "source", place / "data/nested")
    for name in ("notes.txt", "versions/mine/a", f"shards/{AN_ID}x/a", "_work/parts/mine"):
        (place / "data" / name).write(b"mine")
    ours = set(place.names())
    vacuum(place / "data", 1, "0")
    gone = ours - set(place.names())
    assert len(gone) == 9  # Seven documents and two parts.
    assert {name.split("/")[1] for name in gone} == {"versions", "shards"}
    assert is_whole(place / "data2", 1) and is_whole(place / "data/nested", 1)  # noqa: PT018


def test_symbolic_links_are_not_followed(disk):
    first, _ = publish_seeds(disk, [1, 2])
    for name in (f"{AN_ID}/a", AN_ID[::-1]):
        (disk / "outside" / name).write(b"precious")
    os.rmdir(disk / "data/.shardmill-tmp")
    for link in ("reports", ".shardmill-tmp", f"versions/{AN_ID}", f"_work/parts/{AN_ID}"):
        os.symlink(disk / "outside", disk / "data" / link)
    os.symlink(disk / "outside", f"{first.path}/link")
    result = vacuum(disk / "data", 1, "0")
    assert (result.deleted, len(result.warnings)) == ((1,), 2)
    assert list((disk / "outside").contents().values()) == [b"precious"] * 2


def test_a_folder_that_is_no_dataset_is_refused(place):
    (place / f"versions/{AN_ID}/a").write(b"mine")
    assert cli("vacuum", place, "--keep", 1, "--grace", 0).code == 1
    assert place.names() == [f"versions/{AN_ID}/a"]


def test_nothing_goes_if_the_log_was_lost(disk):
    publish_seeds(disk, [1])
    os.rename(disk / "data/_log", disk / "log")
    with pytest.raises(DatasetError, match="_log is missing"):
        vacuum(disk / "data", 1, "0")


@every_layout
def test_nothing_goes_if_a_kept_version_is_damaged(disk, write, options):
    _, last = publish_seeds(disk, [1, 2], write, **options)
    (disk.at(last.path) / "manifest.parquet").write(b"junk")
    everything = (disk / "data").names()
    with pytest.raises(DatasetError, match=r"Nothing was deleted.*version 2"):
        vacuum(disk / "data", 1, "0")
    assert (disk / "data").names() == everything


def test_a_dry_run_says_what_the_real_one_does_and_an_idle_one_writes_nothing(place):
    publish_seeds(place, [1, 2, 3])
    command, everything = (
        ("vacuum", place / "data", "--keep", 2, "--grace", "0s", "--json"),
        place.names(),
    )
    dry = json.loads(cli(*command, "--dry-run").out)
    assert (dry["deleted"], place.names()) == ([1], everything)
    assert json.loads(cli(*command).out) == dry | {"dry_run": False}
    everything = place.names()
    assert (json.loads(cli(*command).out)["files"], place.names()) == (0, everything)


@pytest.mark.parametrize(
    "flags", ["", "--keep 0", "--keep 1 --grace 7", "--keep 1 --grace -1d", "--keep 1 --grace 1M"]
)
def test_wrong_usage_exits_2(disk, flags):
    assert cli("vacuum", disk / "data", *flags.split()).code == 2


@every_layout
@pytest.mark.parametrize("step", ["parts", "gate", "commit"])
def test_a_publish_whose_files_a_vacuum_took_plans_again(place, write, options, step, steps):
    publish_seeds(place, [0, 1], write, **options)
    write(place / "source", 2)
    steps.before(step, lambda: vacuum(place / "data", 1, "0"))
    result = publish(place / "source", place / "data")
    clean = publish(place / "source", place / "clean")
    assert data_files(place / "data", result) == data_files(place / "clean", clean)
    assert is_whole(place / "data", 2, 3)


@every_layout
def test_a_vacuum_that_stalls_before_deleting_cannot_hurt_later_versions(
    place, write, options, monkeypatch, steps
):
    """Its list holds an expired version and an abandoned build. Both come back meanwhile."""
    publish_seeds(place, [0, 1], write, **options)
    steps.abandon(lambda: publish_seeds(place, [2], write))
    delete = vacuum_module._Vacuum.delete

    def stalled(run):
        publish_seeds(place, [2, 0], write)
        delete(run)

    monkeypatch.setattr(vacuum_module._Vacuum, "delete", stalled)
    assert vacuum(place / "data", 1, "0").abandoned > 0
    assert is_whole(place / "data", 2, 3, 4)


def test_a_vacuum_that_loses_its_race_spares_what_was_published_and_tagged_meanwhile(
    place, monkeypatch, steps
):
    publish_seeds(place, [0, 1])
    steps.abandon(lambda: publish_seeds(place, [2]))
    next_state = vacuum_module._Vacuum.next_state

    def overtaken(run, state):
        monkeypatch.setattr(vacuum_module._Vacuum, "next_state", next_state)
        record = next_state(run, state)
        publish(place / "source", place / "data")
        shardmill.tag(place / "data@1", "just-in-time")
        return record

    monkeypatch.setattr(vacuum_module._Vacuum, "next_state", overtaken)
    assert vacuum(place / "data", 1, "0").deleted == (2,)
    assert is_whole(place / "data", 1, 3)


@pytest.mark.slow
@every_layout
@pytest.mark.parametrize("grace", ["0", "1h"])
def test_vacuums_racing_a_publisher_and_a_reader_lose_nothing(
    racing_place, disk, write, options, grace
):
    data, done = racing_place / "data", threading.Event()
    for day in range(4):
        write(disk / f"{day}", day, **({"shards": 1} if write is write_images else {}))
        clean = publish(disk / f"{day}", disk / "clean", partition=f"{day % 3}")
    first = publish(disk / "0", data, partition="0", **options)
    if grace == "0":
        shardmill.tag(data, "in-use")

    def vacuums():
        expired, pause = set(), 0.05
        while not done.wait(pause):
            expired |= set(vacuum(data, 1, grace).expired)
            # With no grace, each one takes the running build, so they must slow down for it to end.
            pause *= 1.3 if grace == "0" else 1
        return expired | set(vacuum(data, 1, grace).expired)

    def reads():
        rows = 0
        while not done.is_set():
            reader = open_dataset(f"{data}@1")
            rows += len(reader.__getitems__(range(len(reader))))
            time.sleep(0.1)
        return rows

    with ThreadPoolExecutor(2) as pool:
        vacuuming, reading = pool.submit(vacuums), pool.submit(reads)
        try:
            results = [publish(disk / f"{day}", data, partition=f"{day % 3}") for day in (1, 2, 3)]
        finally:
            done.set()
    assert vacuuming.result() == ({2, 3} if grace == "0" else {1, 2, 3})
    assert reading.result() >= first.rows["train"]
    assert data_files(data, results[-1]) == data_files(disk / "clean", clean)
    assert is_whole(data, *((1, 4) if grace == "0" else (1, 2, 3, 4)))
