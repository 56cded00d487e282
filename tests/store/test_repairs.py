"""Changed and lost files, and a full disk."""

import errno
import os

import pytest

from shardmill import StorageError, diff, publish, vacuum
from shardmill.storage import local
from tests.support.commands import cli
from tests.support.reading import data_files, manifest
from tests.support.sources import every_layout, picture, write_criteo, write_pictures


def test_diff_sees_an_image_that_was_replaced_behind_its_csv(source, data):
    write_pictures(source, "a.jpg", "b.jpg")
    (source / "train.csv").write(b"image_path,txt\na.jpg,one\nb.jpg,two\n")
    publish(source, data)
    (source / "b.jpg").write(picture(5))
    publish(source, data)
    assert [d.topic for d in diff(f"{data}@1", data)] == ["shards", "added", "removed"]


@every_layout
def test_publishing_again_restores_a_lost_file(place, write, options):
    source, data = place / "source", place / "data"
    write(source)
    first = publish(source, data, **options)
    whole, lost = data_files(data, first), data / manifest(data, first)[1]["path"]
    lost.remove()
    result = publish(source, data)
    assert (result.changed, result.converted, data_files(data, result)) == (True, 1, whole)
    assert f"1 file missing or of the wrong size, such as {lost}" in result.warnings[-1]
    assert cli("verify", data).code == 0
    assert not publish(source, data).changed


def test_another_partitions_lost_file_is_named_with_its_remedy(source, data):
    for seed, name in enumerate("ab"):
        write_criteo(source, seed)
        result = publish(source, data, partition=name)
    (data / manifest(data, result)[0]["path"]).remove()
    result = publish(source, data, partition="b")
    assert not result.changed
    assert "publish its source again with `partition='a'`" in result.warnings[-1]


@pytest.fixture
def fill_disk(data, monkeypatch):
    """After the call, nothing can be written until the dataset is smaller than it was."""

    def used():
        return sum(map(len, data.contents().values()))

    def fill():
        def write(descriptor, content, limit=used(), real=local._write_all):  # noqa: B008
            if used() + len(content) > limit:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real(descriptor, content)

        monkeypatch.setattr(local, "_write_all", write)

    return fill


@pytest.mark.parametrize("versions", [0, 2])
def test_a_vacuum_frees_a_failed_runs_files_on_a_full_disk(
    source, data, steps, fill_disk, versions
):
    for seed in range(versions):
        write_criteo(source, seed)
        publish(source, data)
    write_criteo(source, 9)
    steps.abandon(lambda: publish(source, data))
    fill_disk()
    if versions:
        with pytest.raises(StorageError, match="give `grace='0'`"):
            vacuum(data, keep=1)
    result = vacuum(data, keep=1, grace="0")
    assert (result.abandoned, result.kept) == (2, (2,) * bool(versions))
    assert len(data.contents(".tfrecord")) == 2 * bool(versions)


def test_a_running_publish_plans_again_even_if_that_vacuum_never_writes_its_record(
    source, data, steps, monkeypatch
):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def sweep():
        with monkeypatch.context() as patch:
            patch.setattr(local, "_write_all", no_room)
            with pytest.raises(StorageError, match="no room"):
                vacuum(data, keep=1, grace="0")
        assert not data.contents(".tfrecord")

    write_criteo(source)
    steps.before("commit", sweep)
    assert publish(source, data).version == 1
    assert cli("verify", data).code == 0
