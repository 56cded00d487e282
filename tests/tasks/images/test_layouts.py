"""Images that versions share."""

import pytest

from shardmill import UsageError, publish
from shardmill.loaders import open_dataset
from tests.support import sources
from tests.support.commands import cli
from tests.support.reading import gate_failure, images, manifest
from tests.support.sources import image_rows, picture, shard, write_images


def test_a_new_day_copies_nothing_and_writes_only_its_own_images(s3, proxy):
    for day in (3, 1, 2):
        write_images(s3 / f"{day}", day)
        proxy.requests.clear()
        publish(
            s3 / f"{day}", s3 / "data", partition=f"{day}", layout="shared" if day == 3 else None
        )
    assert not any(request.is_copy for request in proxy.requests)
    assert (
        sum(request.path.endswith(".jpg") and request.is_write for request in proxy.requests) == 21
    )
    assert len((s3 / "data").contents(".jpg")) == 63
    assert cli("verify", s3 / "data").code == 0


def test_export_makes_the_tree_that_the_plain_layout_has(place, disk, small_parts):
    png = picture(1, format="PNG")
    days = {
        "day_10": [*image_rows(1), (b"junk", 0), (png, 0), (picture(2), -1), *image_rows(2)],
        "day_2": [(b"junk", 1), *image_rows(3)],
    }
    for name, rows in days.items():
        (place / name / "train.parquet").write(shard(rows, [*sources.CLASS_NAMES, "empty"]))
        (place / name / "test.parquet").write(shard(rows[1:3], [*sources.CLASS_NAMES, "empty"]))
        for layout in ("tree", "shared"):
            publish(place / name, place / layout, partition=name, layout=layout, max_rejected=1)
    for layout in ("tree", "shared"):
        assert cli("export", place / layout, disk / f"out-{layout}").code == 0
        assert cli("verify", place / layout).code == 0
    exported = (disk / "out-shared").contents()
    assert exported == (disk / "out-tree").contents()
    assert exported["train/class_000/img_00005.png"] == png  # After four images and one gap.
    assert (disk / "out-shared/train/class_003").exists()
    assert "`export` makes the tree" in cli("path", place / "shared").err

    tree, shared = (open_dataset(place / layout) for layout in ("tree", "shared"))
    for index in range(len(tree)):
        assert (tree[index][0] == shared[index][0]).all()
        assert tree.origin(index)[:3] == shared.origin(index)[:3]


def test_the_layout_can_change_without_converting_or_the_other_days_sources(place, conversions):
    days = [write_images(place / f"{day}", day, shards=1, others=()) for day in (1, 2)]
    for day in (1, 2):
        publish(place / f"{day}", place / "data", partition=f"{day}")
    place.fs.rm(place / "1", recursive=True)
    conversions.clear()
    shared = publish(place / "2", place / "data", partition="2", layout="shared")
    assert (shared.version, images(place, shared)) == (3, {})
    assert not publish(place / "2", place / "data", partition="2").changed
    tree = publish(place / "2", place / "data", partition="2", layout="tree")
    rows = days[0]["train"] + days[1]["train"]
    assert (images(place, tree), conversions) == (sources.expected_tree({"train": rows}), [])


def test_an_unchanged_shard_is_referred_to_unless_one_of_its_images_is_gone(place):
    write_images(place / "source")
    first = publish(place / "source", place / "data", layout="shared")
    (place / "data" / manifest(place, first)[0]["path"]).remove()
    (place / "source" / sources.train_name(2)).write(shard(image_rows(55)))
    second = publish(place / "source", place / "data")
    assert (second.converted, second.reused, cli("verify", place / "data").code) == (2, 2, 0)


def test_kept_images_are_listed_by_the_gate_up_to_a_limit_and_by_verify_beyond(disk, monkeypatch):
    for day in (1, 2):
        write_images(disk / f"{day}", day)
    first = publish(disk / "1", disk / "data", partition="1", layout="shared")
    (disk / "data" / manifest(disk, first)[0]["path"]).remove()
    gate_failure(disk / "2", disk / "data", "manifest_matches_storage", partition="2")
    monkeypatch.setattr("shardmill.store.listing._MOST_RELISTED", 20)
    publish(disk / "2", disk / "data", partition="2")
    assert cli("verify", disk / "data").out.startswith("missing: ")


def test_criteo_has_no_tree(disk):
    sources.write_criteo(disk / "source")
    with pytest.raises(UsageError, match="`layout='tree'` does not apply"):
        publish(disk / "source", disk / "data", layout="tree")
