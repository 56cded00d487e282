"""Manifests that are long enough to lie in temporary files."""

import tempfile

import pytest

import shardmill
from shardmill import StorageError, publish
from tests.support.commands import cli
from tests.support.sources import id_of, image_layouts, picture, table


def history(disk, data, layout):
    options = {"layout": layout, "columns": "all", "max_rejected": 1}
    for day in (1, 2):
        images = [b"junk", *(picture(10 * day + n) for n in range(12)), picture(10)]
        (disk / f"{day}/train.parquet").write(table(day, 14, image=images, n=[[day]] * 14))
        publish(disk / f"{day}", data, partition=f"{day}", **options)
    shardmill.relabel(data, {id_of(picture(12)): 0})
    result = shardmill.remove(data, [id_of(picture(25))])
    assert cli("verify", data).code == 0
    return data.at(result.path).contents(".parquet", "metadata.json", ".jpg")


@image_layouts
def test_a_version_has_the_same_bytes_wherever_its_manifest_lay(
    disk, layout, small_parts, monkeypatch
):
    in_memory = history(disk, disk / "a", layout)
    monkeypatch.setattr("shardmill.store.spill.ROWS", 7)
    assert history(disk, disk / "b", layout) == in_memory


def test_no_room_for_it_names_the_remedy(source, data, disk, monkeypatch):
    (source / "train.parquet").write(table(0))
    monkeypatch.setattr("shardmill.store.spill.ROWS", 2)
    monkeypatch.setattr(tempfile, "tempdir", disk / "absent")
    with pytest.raises(StorageError, match=r"cannot be kept in .*absent.*Set TMPDIR"):
        publish(source, data)
