"""A local file whose ctime moves while it is read: linked, given a new mode, or rewritten."""

import os
import pickle

import numpy as np
import pytest

from shardmill import SourceError, publish
from shardmill.loaders import BinaryDataset
from shardmill.storage.locations import open_storage
from tests.support.sources import write_criteo


def link(path):
    os.link(path, f"{os.path.dirname(path)}/.link")


def link_and_unlink(path):
    link(path)
    os.unlink(f"{os.path.dirname(path)}/.link")


def chmod(path):
    os.chmod(path, 0o640)


def chown_to_the_same_owner(path):
    os.chown(path, os.getuid(), -1)


def rewrite(path, at=0):
    """Change one bit in place, and set the mtime back."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, at)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def after_a_tick(change, path, *arguments):
    """The filesystem's clock is coarse, so an earlier change might not move the ctime."""
    tick = f"{os.path.dirname(path)}/.tick"
    open(tick, "w").close()
    while os.stat(tick).st_ctime_ns <= os.stat(path).st_ctime_ns:
        os.utime(tick)
    change(path, *arguments)


def binaries(source):
    return BinaryDataset(*(source / f"train/{n}.bin" for n in ("label", "dense", "category")), 200)


@pytest.mark.parametrize("change", [link, link_and_unlink, chmod, chown_to_the_same_owner])
def test_a_loader_reads_on_after_a_change_that_leaves_the_content(source, change):
    write_criteo(source)
    loader = binaries(source)
    after_a_tick(change, source / "train/category.bin")
    assert np.array_equal(loader[0][0][1].ravel(), np.fromfile(source / "train/category.bin", "i4"))


def test_a_loader_notices_a_rewrite_that_sets_the_mtime_back(source):
    write_criteo(source)
    loader = pickle.loads(pickle.dumps(binaries(source)))
    after_a_tick(rewrite, source / "train/category.bin", 10_000)
    with pytest.raises(SourceError, match=r"category\.bin changed while"):
        loader[0]


def test_a_rewrite_is_noticed_after_a_harmless_change(disk):
    path, storage = (disk / "file").write(b"first"), open_storage(disk)
    stamp = storage.stat("file").stamp
    after_a_tick(link, path)
    assert storage.read_range("file", 0, 2, stamp) == b"fi"
    after_a_tick(rewrite, path, 4)
    with pytest.raises(SourceError, match="changed while"):
        storage.read_range("file", 2, 5, stamp)


@pytest.mark.parametrize("step", ["parts", "gate"])
def test_a_link_during_a_publish_is_no_change_and_makes_no_version(source, data, steps, step):
    write_criteo(source)
    steps.before(step, lambda: after_a_tick(link, source / "train/category.bin"))
    assert publish(source, data).rows == {"train": 200, "test": 50}
    after_a_tick(chmod, source / "train/category.bin")
    assert not publish(source, data).changed


@pytest.mark.parametrize("step", ["parts", "gate"])
def test_a_publish_notices_one_rewritten_bit_that_a_link_hides(source, data, steps, step):
    write_criteo(source, train=20_000)
    path = source / "train/category.bin"
    # Between the pieces that a loader samples.
    steps.before(step, lambda: (after_a_tick(rewrite, path, 10_000), link(path)))
    with pytest.raises(SourceError, match=r"category\.bin changed while"):
        publish(source, data)
