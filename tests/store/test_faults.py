"""Killed runs, racing runs, and storage that fails."""

import errno
import itertools
import os
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill import DatasetError, SourceError, StorageError, publish
from shardmill.store.locations import open_storage
from shardmill.tasks import publish as steps
from shardmill.tasks.criteo.part import CriteoPart
from shardmill.tasks.images.part import ImagePart
from tests.support import sources
from tests.support.commands import COMMAND, cli, cli_process, python
from tests.support.reading import data_files, images, manifest, metadata
from tests.support.sources import write_criteo, write_images

both_kinds = pytest.mark.parametrize("write", sources.WRITERS.values(), ids=sources.WRITERS)


class Crash(BaseException):
    pass


@pytest.fixture
def conversions(monkeypatch):
    """The spans that were converted."""
    spans = []
    for kind in (ImagePart, CriteoPart):

        def convert(part, original=kind.convert):
            spans.append(part.span)
            return original(part)

        monkeypatch.setattr(kind, "convert", convert)
    return spans


def before_commit(monkeypatch, action):
    """Run `action` once, when the next publish has passed its gate."""
    original = steps.commit

    def commit(*arguments):
        monkeypatch.setattr(steps, "commit", original)
        action()
        return original(*arguments)

    monkeypatch.setattr(steps, "commit", commit)


KILLED_AFTER_TWO_PARTS = """
import os, signal, sys, shardmill
from shardmill.tasks import jobs
from shardmill.tasks.criteo import kind
from shardmill.tasks.images import parquet
kind.PART_ROWS, parquet.PART_ROWS = 1500, 4
write_receipt, finished = jobs._write_receipt, []
def write_or_die(job, rows):
    if len(finished) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    finished.append(write_receipt(job, rows))
jobs._write_receipt = write_or_die
shardmill.publish(*sys.argv[1:], workers=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "parts"), [("images", 7), ("criteo", 5)])
def test_a_killed_run_shows_nothing_and_keeps_its_finished_parts(
    place, disk, kind, parts, small_parts, conversions
):
    sources.WRITERS[kind](place / "source", **({"train": 6000} if kind == "criteo" else {}))
    killed = python(KILLED_AFTER_TWO_PARTS, place / "source", place / "data")
    assert killed.code == -signal.SIGKILL, killed.err
    assert cli("versions", place / "data").code == 1

    resumed = publish(place / "source", place / "data")
    assert len(conversions) == parts - 2
    assert cli("verify", place / "data").code == 0
    clean = publish(place / "source", disk / "clean")
    assert data_files(place / "data", resumed) == data_files(disk / "clean", clean)
    assert (place / "data/_work/parts").names() == []


@both_kinds
def test_a_crash_at_any_write_leaves_the_old_version_or_the_new_one_whole(disk, write, monkeypatch):
    small = {"shards": 1, "others": ()} if write is write_images else {}
    write(disk / "old", 1, **small)
    write(disk / "new", 2, **small)
    expected = data_files(disk / "clean", publish(disk / "new", disk / "clean"))

    for survived in itertools.count():
        data, calls = disk / f"data-{survived}", itertools.count()
        publish(disk / "old", data)
        with monkeypatch.context() as patch:
            for name, real in (("replace", os.replace), ("link", os.link)):

                def crashing(*paths, original=real, calls=calls, limit=survived):
                    original(*paths)
                    if next(calls) >= limit:
                        raise Crash

                patch.setattr(os, name, crashing)
            try:
                publish(disk / "new", data, workers=1)
                break
            except Crash:
                pass
        assert cli("verify", data).code == 0
        result = publish(disk / "new", data)
        assert (result.version, data_files(data, result)) == (2, expected)
        assert cli("verify", data).code == cli("verify", f"{data}@1").code == 0
    assert survived >= 10


@both_kinds
def test_a_finished_part_is_not_trusted_once_its_source_or_its_file_changes(
    disk, write, monkeypatch
):
    def crash():
        raise Crash

    for seed in (1, 2):
        write(disk / "source", seed)
        before_commit(monkeypatch, crash)
        with pytest.raises(Crash):
            publish(disk / "source", disk / "data")
    for name in (disk / "data").names():
        if name.endswith(("img_00000.jpg", ".tfrecord")):
            (disk / "data" / name).write(b"cut")
    result = publish(disk / "source", disk / "data")
    clean = publish(disk / "source", disk / "clean")
    assert data_files(disk / "data", result) == data_files(disk / "clean", clean)


@both_kinds
def test_the_loser_of_a_race_joins_the_winner_without_converting_again(
    place, write, monkeypatch, conversions
):
    for day in (1, 2):
        write(place / f"day_{day}", day)
    before_commit(monkeypatch, lambda: publish(place / "day_1", place / "data", partition="day_1"))
    loser = publish(place / "day_2", place / "data", partition="day_2")
    assert (loser.version, loser.reused) == (2, 0)
    assert metadata(place, loser)["partitions"] == ["day_1", "day_2"]
    assert len(conversions) == len(set(conversions))
    assert cli("verify", place / "data").code == cli("verify", place / "data@1").code == 0


@both_kinds
def test_two_runs_of_one_source_make_one_version(place, write, monkeypatch):
    write(place / "source")
    before_commit(monkeypatch, lambda: publish(place / "source", place / "data", max_rejected=3))
    loser = publish(place / "source", place / "data")
    assert (loser.version, loser.changed) == (1, False)
    assert cli("verify", place / "data").code == 0


def test_racing_threads_all_land_in_natural_order(racing_place):
    days = [write_images(racing_place / f"{day}", day, shards=1, others=()) for day in range(4)]
    start = threading.Barrier(4)

    def race(day):
        start.wait()
        return publish(racing_place / f"{day}", racing_place / "data", partition=f"day_{day}")

    with ThreadPoolExecutor(4) as pool:
        results = sorted(pool.map(race, range(4)), key=lambda result: result.version)
    assert [result.version for result in results] == [1, 2, 3, 4]
    rows = [row for day in days for row in day["train"]]
    assert images(racing_place, results[-1]) == sources.expected_tree({"train": rows})


@pytest.mark.slow
def test_racing_processes_all_land(racing_place):
    data, days = racing_place / "data", range(3)
    for day in days:
        write_criteo(racing_place / f"{day}", day)
    commands = [
        [*COMMAND, "publish", racing_place / f"{d}", data, "--partition", f"{d}"] for d in days
    ]
    racers = [subprocess.Popen(command) for command in commands]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    result = publish(racing_place / "0", data, partition="0")
    assert (result.version, result.rows) == (3, {"train": 600, "test": 150})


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
def test_a_source_replaced_during_the_run_is_noticed(place, write, monkeypatch):
    write(place / "source", 1)
    original = steps.run_parts

    def run_parts(*arguments):
        write(place / "source", 2)
        return original(*arguments)

    monkeypatch.setattr(steps, "run_parts", run_parts)
    with pytest.raises(SourceError, match="changed while it was being read"):
        publish(place / "source", place / "data")
    assert (place / "data/_log").names() == []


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
    with pytest.raises(DatasetError, match=r"partition 'day_1'.*--rebuild"):
        publish(place / "day_2", place / "data", partition="day_2")


def test_two_damaged_partitions_are_mended_by_rebuilding_each(disk):
    for day in "ab":
        write_images(disk / day, ord(day), shards=1)
        result = publish(disk / day, disk / "data", partition=day)
    disk.fs.rm(f"{result.path}/train", recursive=True)
    with pytest.raises(DatasetError, match="partition 'a'"):
        publish(disk / "b", disk / "data", partition="b", rebuild=True, workers=1)
    assert publish(disk / "a", disk / "data", partition="a", rebuild=True).version == 3
    assert cli("verify", disk / "data").code == 0
