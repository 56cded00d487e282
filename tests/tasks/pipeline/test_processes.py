"""Converting in processes, as a host with many cores does once a run has lasted a few seconds."""

import errno
import multiprocessing

import psutil
import pytest

from shardmill import ShardmillError, SourceError, publish
from shardmill.tasks.images.part import ImageConversion
from shardmill.tasks.pipeline import processes
from tests.support.commands import python
from tests.support.logs import write_logs
from tests.support.reading import data_files
from tests.support.sources import image_rows, shard, write_criteo, write_images

pytestmark = pytest.mark.slow


@pytest.fixture
def pools(monkeypatch):
    """Make two cores count as many, and collect the pools that are started."""
    import loky

    started, make = [], loky.ProcessPoolExecutor
    monkeypatch.setattr(processes, "_CORES_FOR_THREADS", 0)
    monkeypatch.setattr(processes, "_SECONDS_ON_THREADS", 0)
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    monkeypatch.setattr(
        loky, "ProcessPoolExecutor", lambda *a, **k: started.append(make(*a, **k)) or started[-1]
    )
    return started


def helpers():
    children = psutil.Process().children()
    return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


@pytest.mark.parametrize(("write", "where"), [(write_images, "s3"), (write_criteo, "disk")])
def test_they_change_no_byte_and_end_with_the_run(request, disk, small_parts, write, where):
    place = request.getfixturevalue(where)
    write(place / "source")
    on_threads = publish(place / "source", disk / "threads")
    pools = request.getfixturevalue("pools")
    result = publish(place / "source", place / "data")
    assert data_files(place / "data", result) == data_files(disk / "threads", on_threads)
    assert (len(pools), helpers()) == (1, [])


def test_what_lives_in_this_process_stays_on_threads(disk, s3, pools, monkeypatch):
    import fsspec

    write_logs(disk / "logs"), write_images(disk / "photos")
    publish(disk / "logs", disk / "with a vocabulary")
    publish(disk / "photos", f"memory://{disk}")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"default_block_size": 2**23})
    publish(disk / "photos", s3)
    assert pools == []


def test_a_short_run_starts_none(disk, pools, monkeypatch):
    monkeypatch.setattr(processes, "_SECONDS_ON_THREADS", 3600)
    write_images(disk / "source")
    assert (publish(disk / "source", disk / "data").version, pools) == (1, [])


def test_a_daemon_process_starts_none(disk, pools, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    write_images(disk / "source")
    assert (publish(disk / "source", disk / "data").version, pools) == (1, [])


def test_a_host_without_semaphores_stays_on_threads(disk, pools, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("loky.backend.synchronize.SemLock.__init__", refuse)
    write_images(disk / "source")
    assert (publish(disk / "source", disk / "data").version, pools) == (1, [])


def test_a_parts_error_comes_back_as_itself(disk, pools):
    data = shard(image_rows(0), write_page_checksum=True)
    (disk / "source/train.parquet").write(data[:300] + bytes(20) + data[320:])
    with pytest.raises(SourceError, match="damaged at or after row 0"):
        publish(disk / "source", disk / "data")
    assert (len(pools), helpers()) == (1, [])


def test_a_killed_process_fails_the_run_with_a_remedy(disk, pools, monkeypatch):
    import os

    write_images(disk / "source")
    monkeypatch.setattr(ImageConversion, "__reduce__", lambda _: (os._exit, (9,)), raising=False)
    with pytest.raises(ShardmillError, match=r"was killed.* Give fewer `workers`"):
        publish(disk / "source", disk / "data")


def test_a_script_without_a_main_guard_runs_once(disk):
    write_images(disk / "source")
    script = (disk / "script.py").write(b"""
import sys, shardmill
from shardmill.tasks.pipeline import processes
processes._CORES_FOR_THREADS = processes._SECONDS_ON_THREADS = 0
print(shardmill.publish("source", "data").version, "loky" in sys.modules)
""")
    ran = python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", cwd=disk)
    assert (ran.out, ran.err) == ("1 True\n", "")
