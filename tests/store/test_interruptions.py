"""Runs that are killed or cut off."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from shardmill import publish
from tests.support import sources
from tests.support.commands import cli, python
from tests.support.reading import data_files, stored_bytes
from tests.support.sources import both_kinds, every_layout, write_images
from tests.support.steps import Crash

KILLED_AFTER_TWO_PARTS = """
import os, signal, sys, shardmill
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.pipeline.executors import ThreadExecutor
from shardmill.tasks.pipeline.injection import injecting
class Dying(ThreadExecutor):
    def parts(self, jobs, workers):
        yield from super().parts(jobs[:2], workers)
        jobs[2].part.conversion.run()  # Its files are written, and its receipt is not.
        os.kill(os.getpid(), signal.SIGKILL)
with injecting(sizes=PartSizes(images=4, records=1500), wrap_executor=lambda _: Dying()):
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


def copy_dataset(original, place):
    """Far quicker than publishing it again."""
    if place.is_local:
        shutil.copytree(original, place)
    else:
        place.copy_from(original)


@both_kinds
def test_a_crash_at_any_write_leaves_the_old_version_or_the_new_one_whole(disk, write, monkeypatch):
    small = {"shards": 1, "others": ()} if write is write_images else {}
    write(disk / "old", 1, **small)
    write(disk / "new", 2, **small)
    expected = data_files(disk / "clean", publish(disk / "new", disk / "clean"))
    publish(disk / "old", disk / "first")

    for survived in itertools.count():
        data, calls = disk / f"data-{survived}", itertools.count()
        copy_dataset(disk / "first", data)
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
def test_a_finished_part_is_not_trusted_once_its_source_or_its_file_changes(disk, write, steps):
    for seed in (1, 2):
        write(disk / "source", seed)
        steps.abandon(lambda: publish(disk / "source", disk / "data"))
    for name in (disk / "data").names():
        if name.endswith(("img_00000.jpg", ".tfrecord")):
            (disk / "data" / name).write(b"cut")
    result = publish(disk / "source", disk / "data")
    clean = publish(disk / "source", disk / "clean")
    assert data_files(disk / "data", result) == data_files(disk / "clean", clean)


def tiny(write, folder, seed):
    if write is write_images:
        (folder / "train.parquet").write(sources.shard(sources.image_rows(seed, 2)))
        (folder / "test.parquet").write(sources.shard(sources.image_rows(seed + 5, 1)))
    else:
        write(folder, seed)


def newest(dataset):
    """The newest version's number and files, found as the docs say, without shardmill."""
    entry = (dataset / "_log" / (dataset / "_log").names()[-1]).json()["versions"][-1]
    rows = (dataset / f"versions/{entry['build']}/manifest.parquet").rows()
    return entry["version"], {row["name"]: stored_bytes(dataset, row) for row in rows}


def finished_parts(dataset):
    return len((dataset / "_work/parts").names())


@every_layout
def test_s3_cut_off_at_any_write_shows_one_whole_version_and_the_rerun_does_only_the_rest(
    s3, disk, proxy, write, options, conversions
):
    expected = {}
    for number in (1, 2):
        tiny(write, disk / f"{number}", number)
        expected[number] = data_files(disk / "clean", publish(disk / f"{number}", disk / "clean"))
    publish(disk / "1", disk / "first", **options)

    seen = set()
    for allowed in itertools.count():
        data, writes = (s3 / f"data-{allowed}").copy_from(disk / "first"), []

        def cut_off(request, writes=writes, allowed=allowed):
            writes += [request] * request.is_write
            return "403" if len(writes) > allowed else None

        proxy.fault = cut_off
        ran = cli("publish", disk / "2", data, "--workers", 1)
        proxy.fault = lambda request: None
        version, files = newest(data)
        assert (files, ran.code) == (expected[version], 2 - version)
        if len(writes) <= allowed:
            break

        unfinished = 2 - finished_parts(data) if version == 1 else 0
        seen.add((version, unfinished))
        conversions.clear()
        publish(disk / "2", data)
        assert (len(conversions), newest(data)) == (unfinished, (2, expected[2]))
    assert seen == {(1, 2), (1, 1), (1, 0), (2, 0)}


# One process pays for the imports, and forks a publisher for each line that it reads.
FORKING_PUBLISHER = """
import json, os, sys, shardmill.tasks.quality.suites, shardmill.storage.s3
from shardmill import publish
from shardmill.formats.images import load_decoders
from shardmill.tasks.clicks import part
from shardmill.tasks.clicks.schema import CRITEO
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.pipeline.injection import injecting
part.load_kernels(CRITEO), load_decoders()
for line in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        with injecting(sizes=PartSizes(images=4, records=1500)):
            publish(*json.loads(line), workers=2)
        os._exit(0)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # Its id stays its own until the next line.
    print("ended", flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "parts"), [("images", 13), ("criteo", 13)])
def test_sigkill_at_random_moments_shows_one_whole_version_and_the_rerun_does_only_the_rest(
    place, disk, kind, parts, small_parts, conversions
):
    size, expected = {"train": 18_000} if kind == "criteo" else {"shards": 6}, {}
    for number in (1, 2):
        sources.WRITERS[kind](disk / f"{number}", number, **size)
        expected[number] = data_files(disk / "clean", publish(disk / f"{number}", disk / "clean"))
    publish(disk / "1", disk / "first")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING_PUBLISHER], **pipes) as forker:

        def run(data, kill_after=None):
            copy_dataset(disk / "first", data)
            print(json.dumps([disk / "2", data]), file=forker.stdin, flush=True)
            child, began = int(forker.stdout.readline()), time.monotonic()
            if kill_after is not None:
                time.sleep(kill_after)
                os.kill(child, signal.SIGKILL)
            assert forker.stdout.readline() == "ended\n"
            return time.monotonic() - began

        whole_run, moments = run(place / "timed"), random.Random(kind)
        assert newest(place / "timed") == (2, expected[2])
        for sixth in range(6):
            data = place / f"data-{sixth}"
            run(data, kill_after=whole_run * (sixth + moments.random()) / 6)
            version, files = newest(data)
            assert files == expected[version]
            unfinished = parts - finished_parts(data) if version == 1 else 0
            conversions.clear()
            publish(disk / "2", data)
            assert (len(conversions), newest(data)) == (unfinished, (2, expected[2]))
            assert cli("verify", data).code == cli("verify", f"{data}@1").code == 0
