"""Storage that fails, and sources that change."""

import errno
import itertools
import os
import resource

import pytest

from shardmill import DatasetError, SourceError, StorageError, publish, vacuum
from shardmill.storage.locations import open_storage
from tests.support.commands import cli, cli_process
from tests.support.logs import write_logs
from tests.support.reading import data_files, manifest
from tests.support.sources import both_kinds, train_name, write_criteo, write_images


@pytest.mark.parametrize("reply", ["lost", "lost to its own retry"])
def test_a_commit_that_landed_without_its_reply_is_a_success(place, monkeypatch, reply):
    backend = type(open_storage(place))
    original = backend.create

    def create(storage, key, data):
        created = original(storage, key, data)
        if not key.startswith("_log/"):
            return created
        if reply == "lost":
            raise StorageError("The connection was reset.")
        return False

    monkeypatch.setattr(backend, "create", create)
    write_criteo(place / "source")
    result = publish(place / "source", place / "data")
    assert (result.version, result.changed) == (1, True)
    assert (place / "data/_log").names() == ["00000001.json"]


def test_storage_that_ignores_conditions_is_refused(s3, monkeypatch):
    backend = type(open_storage(s3))
    monkeypatch.setattr(backend, "create", lambda storage, *put: storage.write(*put) or True)
    write_criteo(s3 / "source")
    with pytest.raises(StorageError, match="ignores conditional writes"):
        publish(s3 / "source", s3 / "data")


@both_kinds
@pytest.mark.parametrize("step", ["parts", "gate"], ids=["before reading", "after reading"])
def test_a_source_replaced_during_the_run_is_noticed(place, write, step, steps):
    write(place / "source", 1)
    steps.before(step, lambda: write(place / "source", 2))
    with pytest.raises(SourceError, match="changed while it was being read"):
        publish(place / "source", place / "data")
    assert (place / "data/_log").names() == []


@pytest.mark.parametrize("change", ["added", "removed"])
def test_a_shard_that_comes_or_goes_during_the_run_is_noticed(place, change, steps):
    write_images(place / "source")
    shard = place / f"source/{'validation' if change == 'added' else 'test'}-00000-of-00001.parquet"
    action = shard.remove if change == "removed" else lambda: shard.write(b"PAR1")
    steps.before("gate", action)
    with pytest.raises(SourceError, match=r"00001\.parquet changed while it was being read"):
        publish(place / "source", place / "data")


def test_a_stray_file_that_appears_during_the_run_is_no_change(disk, steps):
    write_images(disk / "source")
    steps.before("gate", lambda: (disk / "source/README.md").write(b"Hello"))
    assert publish(disk / "source", disk / "data").version == 1


@both_kinds
@pytest.mark.parametrize(("code", "exit_code"), [(errno.EIO, 0), (errno.ENOSPC, 1)])
def test_a_passing_fault_is_retried_and_a_full_disk_is_explained(
    disk, write, code, exit_code, monkeypatch, quick_retries
):
    write(disk / "old", 1)
    write(disk / "new", 2)
    publish(disk / "old", disk / "data")
    calls, original = itertools.count(), os.write

    def failing(descriptor, data):
        if next(calls) == 3:
            raise OSError(code, os.strerror(code))
        return original(descriptor, data)

    monkeypatch.setattr(os, "write", failing)
    ran = cli("publish", disk / "new", disk / "data")
    assert ran.code == exit_code
    assert ("No space left on device. Free some space" in ran.err) == bool(exit_code)
    assert len((disk / "data/_log").names()) == 2 - exit_code
    assert cli("verify", disk / "data").code == 0
    assert (disk / "data/.shardmill-tmp").names() == []


@pytest.mark.slow
def test_a_write_that_the_kernel_refuses_midway_leaves_no_file(disk):
    write_criteo(disk / "source", train=40_000)
    ran = cli_process(
        *("publish", disk / "source", disk / "data"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 10**6, 3 * 10**6)),
    )
    assert (ran.code, "Traceback" in ran.err) == (1, False)
    assert "part-00000.tfrecord: File too large" in ran.err
    assert max(map(len, (disk / "data").contents().values())) < 20_000


@both_kinds
def test_rebuild_repairs_a_damaged_newest_version(place, write):
    write(place / "source")
    first = publish(place / "source", place / "data")
    good, victim = data_files(place / "data", first), manifest(place, first)[0]
    (place / "data" / victim["path"]).write(bytes(victim["size"]))
    rebuilt = publish(place / "source", place / "data", rebuild=True)
    assert (rebuilt.version, rebuilt.reused) == (2, 0)
    assert data_files(place / "data", rebuilt) == good


def test_an_image_lost_from_a_kept_partition_stops_the_next_version(place):
    for day in (1, 2):
        write_images(place / f"day_{day}", day, shards=1)
    first = publish(place / "day_1", place / "data", partition="day_1")
    (place / "data" / manifest(place, first)[0]["path"]).remove()
    with pytest.raises(DatasetError, match=r"partition 'day_1'.*rebuild=True"):
        publish(place / "day_2", place / "data", partition="day_2")


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_images, {}),
        (write_images, {"layout": "shared"}),
        (write_criteo, {}),
        (write_logs, {}),
    ],
)
def test_two_damaged_partitions_are_mended_by_rebuilding_each(disk, write, options):
    for day in "ab":
        write(disk / day, ord(day))
        result = publish(disk / day, disk / "data", partition=day, **options)
    vacuum(disk / "data", 1)  # So that the remade files get other keys.
    for row in manifest(disk, result):
        (disk / "data" / row["path"]).remove()
    with pytest.raises(DatasetError, match="partition 'a'"):
        publish(disk / "b", disk / "data", partition="b", rebuild=True, workers=1)
    assert publish(disk / "a", disk / "data", partition="a", rebuild=True).version == 3
    assert cli("verify", disk / "data").code == 0


def test_a_shard_deleted_before_it_is_read_counts_as_a_changed_source(place, steps):
    write_images(place / "source")
    steps.before("parts", (place / "source" / train_name(1)).remove)
    with pytest.raises(SourceError, match="changed while it was being read"):
        publish(place / "source", place / "data")
