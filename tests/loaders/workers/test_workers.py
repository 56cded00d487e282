"""Threads and processes: the same batches, and nothing left behind."""

import errno
import gc
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from shardmill import LoaderError
from shardmill.loaders import ImageFolderDataSource, Loader
from tests.support.commands import python
from tests.support.datasets import (
    GloballyRandom,
    Noise,
    Numbers,
    dies_at,
    hangs_at,
    plain,
    raises_at,
)


def large(sample):
    return np.full(50_000, sample, np.float32)


def shared_mappings():
    def count():
        return Path("/proc/self/maps").read_text().count("shardmill-batch")

    if count():  # Collecting is slow in a process that has imported the frameworks.
        gc.collect()
    return count()


def inodes_in_shm(process):
    """Return the inodes of the files that it maps. A semaphore is mapped under another name."""
    maps = Path(f"/proc/{process.pid}/maps").read_text()
    return set(map(int, re.findall(r"(\d+) +/dev/shm/", maps)))


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    before = set(psutil.Process().children())
    yield
    assert shared_mappings() == 0
    assert set(psutil.Process().children()) <= before


def test_processes_give_the_threads_batches():
    options = {"shuffle": True, "operations": [large, Noise()]}
    threads, processes = (
        Loader(range(23), 4, **options),
        Loader(range(23), 4, processes=3, **options),
    )
    for _ in range(2):
        for ours, theirs in zip(processes, threads, strict=True):
            assert all(map(np.array_equal, ours, theirs))


def test_global_generators_are_seeded_for_each_sample_in_processes():
    def epoch(world, processes):
        loaders = [
            Loader(GloballyRandom(12), 6 // world, rank=r, world_size=world, processes=processes)
            for r in range(world)
        ]
        batches = [batch for step in zip(*loaders, strict=True) for batch in step]
        return np.concatenate([np.column_stack(batch) for batch in batches])

    assert np.array_equal(epoch(1, 1), epoch(3, 2))
    assert len(np.unique(epoch(1, 2)[:, 1:])) == 24


def test_batches_lie_in_shared_memory_stay_valid_and_hold_no_descriptors():
    descriptors = psutil.Process().num_fds()
    batches = list(Loader(range(300), 1, operations=[large], processes=2))
    assert shared_mappings() == 300
    assert psutil.Process().num_fds() <= descriptors + 2
    batches[0] += 1
    assert [batch[0, -1] for batch in batches] == [1, *range(1, 300)]


def test_without_shared_memory_batches_go_through_the_socket(monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(os, "memfd_create", refuse)
    batches = list(Loader(range(40), 8, operations=[large], processes=2))
    assert shared_mappings() == 0
    assert np.concatenate(batches)[:, -1].tolist() == list(range(40))


def test_a_dead_worker_is_replaced_and_its_batch_remade(tmp_path, caplog):
    loader = Loader(Numbers(40, dies_at(13, tmp_path, 2)), 4, operations=[Noise()], processes=2)
    assert plain(list(loader)) == plain(list(Loader(range(40), 4, operations=[Noise()])))
    assert caplog.text.count("A worker process died (Killed)") == 2


def test_a_batch_that_keeps_killing_workers_is_named(tmp_path):
    with pytest.raises(LoaderError, match="samples 12, 13, 14, 15, 3 times"):
        list(Loader(Numbers(40, dies_at(13, tmp_path, 99)), 4, processes=2))
    assert len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize("workers", [{"workers": 0}, {"workers": 2}, {"processes": 2}], ids=str)
def test_timeout_fires_and_names_the_samples(workers):
    with pytest.raises(LoaderError, match=r"timed out after 3 seconds.*samples 4, 5"):
        list(Loader(Numbers(8, hangs_at(5)), 2, timeout=3, **workers))


def test_a_batch_that_cannot_be_sent_is_an_error():
    with pytest.raises(LoaderError, match="cannot be sent from a worker"):
        list(Loader(range(4), 2, operations=[lambda _: threading.Lock()], processes=1))


def test_break_ends_the_workers():
    before = set(psutil.Process().children())
    for _ in Loader(Numbers(99, hangs_at(9)), 2, operations=[large], processes=2):
        workers = set(psutil.Process().children()) - before
        break
    assert len(workers) == 2
    assert not any(worker.is_running() for worker in workers)


def test_the_queue_is_bounded():
    read = []
    batches = iter(Loader(Numbers(1000, read.append), 2, workers=2, prefetch=3))
    next(batches)
    time.sleep(0.3)  # Room to run further ahead, if it could.
    assert max(read) <= 7


TRAINER = """
import signal, time, numpy as np
from shardmill.loaders import Loader
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
def slow(sample):
    time.sleep(600 * (sample > 3))
    return np.zeros(10**6)
for batch in Loader(range(99), 1, operations=[slow], processes=3):
    print(flush=True)
"""


@pytest.mark.parametrize("how", ["ctrl-c", "killed"])
def test_a_stopped_trainer_leaves_no_process_or_shared_memory(how):
    in_shm = set(os.listdir("/dev/shm"))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", TRAINER], **pipes) as trainer:
        trainer.stdout.readline()
        workers = trainer.children()
        mapped = set().union(*map(inodes_in_shm, [*workers, trainer]))
        for process in [*workers, trainer] if how == "ctrl-c" else [trainer]:
            process.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
        try:
            errors = trainer.communicate(timeout=60)[1]  # Once every worker has closed the pipes.
        except subprocess.TimeoutExpired:
            for process in [*workers, trainer]:
                process.kill()
            raise
    assert len(workers) == 3
    psutil.wait_procs(workers, timeout=2)
    assert all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers)
    assert errors.count(b"KeyboardInterrupt") == (how == "ctrl-c")
    assert [entry.name for entry in os.scandir("/dev/shm") if entry.inode() in mapped] == []
    # Tests that run beside this one add semaphores and Paddle's files.
    added = set(os.listdir("/dev/shm")) - in_shm
    assert [name for name in added if not name.startswith(("sem.", "paddle_"))] == []


def test_a_worker_ignores_ctrl_c_from_the_moment_of_its_fork():
    code = """
import os, signal
from shardmill.loaders import Loader
signal.signal(signal.SIGINT, signal.default_int_handler)
os.register_at_fork(after_in_child=lambda: signal.raise_signal(signal.SIGINT))
def blocked(_):
    return len(signal.pthread_sigmask(signal.SIG_BLOCK, []))
print(*Loader(range(2), 2, operations=[blocked], processes=1), blocked(0))
"""
    assert python(code) == (0, "[0 0] 0\n", "")


def test_a_stuck_thread_does_not_block_the_exit():
    ran = python(TRAINER.replace("processes=3", "timeout=0.2"), timeout=60)
    assert "timed out" in ran.err


def test_a_trainer_that_ends_in_the_middle_of_an_epoch_exits_cleanly():
    code = """
import cv2, numpy as np
from shardmill.loaders import Loader
def blur(_):
    return cv2.blur(np.zeros((300, 300), np.uint8), (9, 9))[0, 0]
batches = iter(Loader(range(10**6), 2000, operations=[blur], workers=4))
next(batches)
"""
    assert python(code) == (0, "", "")


def test_stats_show_the_slow_stage():
    def pause(sample):
        time.sleep(0.02)
        return sample

    for workers in ({"workers": 1}, {"processes": 1}):
        reading = Loader(Numbers(10, pause), 5, **workers)
        transforming = Loader(range(10), 5, operations=[pause], **workers)
        for loader, stage in ((reading, "read_seconds"), (transforming, "transform_seconds")):
            assert len(list(loader)) == loader.stats()["batches"] == 2
            stats = loader.stats()
            assert stats[stage] >= 0.2
            assert stats["wait_seconds"] > 0
            assert stats["decode_seconds"] == 0


def test_a_random_collate_function_is_seeded_for_each_batch(disk):
    for number in range(8):
        (disk / f"a/{number}.jpg").write(b"")
    source = ImageFolderDataSource(disk)
    loaders = [
        Loader(source, 2, processes=n, collate_fn=lambda _: np.random.random()) for n in (1, 2)
    ]
    draws = [[*loader, *loader] for loader in loaders]
    assert draws[0] == draws[1]
    assert len(set(draws[0])) == 8


def test_an_error_is_never_followed_by_a_quiet_end():
    batches = iter(Loader(Numbers(6, raises_at(0, KeyError())), 2, processes=1))
    with pytest.raises(LoaderError, match="Sample 0"):
        next(batches)
    assert plain(list(batches)) == [[2, 3], [4, 5]]

    batches = iter(Loader(Numbers(6, hangs_at(0)), 2, timeout=0.1))
    for _ in range(2):
        with pytest.raises(LoaderError, match="timed out"):
            next(batches)


def test_a_samples_error_ends_the_workers_with_the_loop():
    before = set(psutil.Process().children())
    with pytest.raises(LoaderError) as caught:
        for _ in Loader(Numbers(60, raises_at(5, KeyError())), 2, processes=2):
            pass
    assert (set(psutil.Process().children()), bool(caught.value)) == (before, True)


def test_a_stuck_remote_read_does_not_block_the_exit():
    code = """
import time, fsspec
from shardmill.loaders import Loader, open_image_folder
memory = fsspec.filesystem("memory")
memory.pipe_file("/tree/a/0.jpg", b"")
source = open_image_folder("memory://tree")
type(memory).cat_file = lambda *_: time.sleep(600)
list(Loader(source, timeout=0.2))
"""
    assert "timed out" in python(code, timeout=60).err


@pytest.mark.parametrize("workers", [0, 2])
def test_a_large_batchs_memory_is_not_reused_while_any_view_of_it_lives(workers):
    loader = Loader(range(600), 50, operations=[large], workers=workers)
    corners = [batch[0, :1] if batch[0, 0] % 100 else batch[0, :1].copy() for batch in loader]
    assert plain(corners) == [[first] for first in range(0, 600, 50)]
