"""Parquet shards to a tree."""

import os
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from shardmill import SourceError, publish
from shardmill.storage.s3 import S3Storage
from shardmill.tasks.images import part
from shardmill.tasks.images.names import Names
from tests.support.commands import python
from tests.support.reading import images, manifest, metadata
from tests.support.sources import (
    IMAGE_CELL,
    expected_tree,
    image_rows,
    parquet,
    picture,
    shard,
    train_name,
    write_images,
)


def test_files_are_the_sources_bytes_numbered_in_shard_and_row_order(place, small_parts):
    rows = write_images(place / "source")
    result = publish(place / "source", place / "data")
    assert images(place, result) == expected_tree(rows)
    assert result.warnings == ()
    assert metadata(place, result) == {
        "format_version": 1,
        "kind": "images",
        "total_train_samples": 18,
        "total_test_samples": 3,
        "splits": {"train": 18, "test": 3},
        "partitions": [],
        "num_classes": 3,
        "class_counts": {"train": {"0": 6, "1": 6, "2": 6}, "test": {"0": 1, "1": 1, "2": 1}},
        "class_names": ["cat", "dog", "fox"],
        "captioned": False,
    }
    origins = [(row["shard"], row["row"]) for row in manifest(place, result)][:18]
    assert origins == [(train_name(number), row) for number in range(3) for row in range(6)]


@pytest.mark.parametrize("classes", [1000, 1001])
def test_sorted_folder_order_is_label_order(disk, classes):
    labels = [classes - 1, 2, 100]
    rows = [(picture(label), label) for label in labels]
    (disk / "source/train.parquet").write(shard(rows, [f"n{i}" for i in range(classes)]))
    folders = sorted(Path(publish(disk / "source", disk / "data").path, "train").iterdir())
    assert len(folders) == classes
    found = [(f.read_bytes(), n) for n, folder in enumerate(folders) for f in folder.iterdir()]
    assert sorted(found) == sorted(rows)


def test_numbers_grow_past_five_digits():
    assert Names(10).of("train", 7, 123456, "jpg") == "train/class_007/img_123456.jpg"


def test_a_file_gets_its_true_extension_and_the_manifest_says_what_changed(disk):
    rows = [(picture(0, format=name), 0) for name in ("JPEG", "PNG", "BMP")]
    (disk / "source/train.parquet").write(shard(rows, names=None))
    found = manifest(disk, publish(disk / "source", disk / "data"))
    assert [(row["name"][-9:], row["changed"]) for row in found] == [
        ("00000.jpg", None),
        ("00001.png", None),
        ("00002.png", "BMP"),
    ]


def test_rows_without_a_label_go_to_unlabelled(disk):
    write_images(disk / "source", others=())
    (disk / "source/test.parquet").write(shard([(picture(91), -1), (picture(92), None)]))
    result = publish(disk / "source", disk / "data")
    assert os.listdir(f"{result.path}/test") == ["unlabelled"]
    assert (metadata(disk, result)["class_counts"]["test"], result.warnings) == ({"-1": 2}, ())


@pytest.mark.parametrize("cell", [pa.binary(), pa.large_binary(), IMAGE_CELL], ids=str)
def test_images_may_be_plain_bytes_under_any_name(disk, cell):
    rows = image_rows(0)
    cells = [{"bytes": data} if cell == IMAGE_CELL else data for data, _ in rows]
    labels = pa.array([label for _, label in rows], pa.uint8())
    table = pa.table({"id": range(6), "img": pa.array(cells, cell), "Label": labels})
    (disk / "part.parquet").write(parquet(table))
    assert images(disk, publish(disk / "part.parquet", disk / "data")) == expected_tree(
        {"train": rows}
    )


def test_columns_that_cannot_be_told_are_named_by_options(disk):
    rows = image_rows(0)
    photos, labels = zip(*rows, strict=True)
    table = pa.table({"other": photos[::-1], "photo": photos, "id": range(6), "y": labels})
    (disk / "source/train.parquet").write(parquet(table))
    with pytest.raises(SourceError, match=r"several possible image columns.*`image_column`"):
        publish(disk / "source", disk / "data")
    with pytest.raises(SourceError, match=r"plainly a label.*id \(int64\).*`label_column`"):
        publish(disk / "source", disk / "data", image_column="photo")
    result = publish(disk / "source", disk / "data", image_column="photo", label_column="y")
    assert images(disk, result) == expected_tree({"train": rows})


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["a.parquet", "b.parquet"], {"train": 6}),
        (["data/train/0000.parquet", "data/val/0000.parquet"], {"train": 3, "test": 3}),
        (["train-00000-of-00001-9f2c.parquet", "dev.parquet"], {"train": 3, "test": 3}),
        (["train-00001-of-00002.parquet", "train-00002-of-00002.parquet"], {"train": 6}),
        (["flux-dev-train.parquet", "flux-dev-test.parquet"], {"train": 3, "test": 3}),
        (["2026-01-31/train.parquet", "2026-02-01/train.parquet"], {"train": 6}),
        (["train/day=a/0.parquet", "train/day=b/0.parquet"], {"train": 6}),
        (["train-0-of-1.parquet", "train_extra-0-of-1.parquet"], {"train": 3, "train_extra": 3}),
        (["train-0-of-1.parquet", "ood-0-of-1.parquet"], {"train": 3, "ood": 3}),
        (["é [1]/train.parquet", ".cache/train.parquet", "._train.parquet"], {"train": 3}),
    ],
)
def test_splits_are_found_in_file_and_folder_names(disk, names, splits):
    for seed, name in enumerate(names):
        (disk / "source" / name).write(shard(image_rows(seed, 3)))
    assert publish(disk / "source", disk / "data").rows == splits


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["en/train.parquet", "fr/train.parquet"], "train files in two places"),
        (["160px/train.parquet", "320px/train.parquet"], "two places, 160px and 320px"),
        (["v1/0.parquet", "v2/0.parquet"], "two places"),
        (["train_test.parquet"], "names the splits test and train"),
        (["train-caf\udce9.parquet"], "is not UTF-8"),
        (["train.parquet", "more.parquet"], "more.parquet names no split"),
    ],
)
def test_an_ambiguous_layout_is_refused(disk, names, cause):
    for seed, name in enumerate(names):
        (disk / "source" / name).write(shard(image_rows(seed, 3)))
    with pytest.raises(SourceError, match=cause):
        publish(disk / "source", disk / "data")


def test_a_dataset_inside_its_source_is_not_read_as_source(disk):
    write_images(disk)
    publish(disk, disk / "data")
    assert not publish(disk, disk / "data").changed


@pytest.mark.parametrize("group_rows", [2, 10_000], ids=["row groups", "one row group"])
def test_one_large_shard_is_decoded_on_several_threads(disk, monkeypatch, small_parts, group_rows):
    monkeypatch.setattr("shardmill.tasks.images.converter.usable_cores", lambda: 2)
    rows = image_rows(0, 130)
    (disk / "source/train.parquet").write(shard(rows, row_group_size=group_rows))
    together, original, met = threading.Barrier(2, timeout=60), part.prepare, threading.Event()

    def prepare(*arguments, **options):
        if not met.is_set():
            together.wait()
            met.set()
        return original(*arguments, **options)

    monkeypatch.setattr(part, "prepare", prepare)
    result = publish(disk / "source", disk / "data", workers=2)
    assert images(disk, result) == expected_tree({"train": rows})


def test_uploads_of_one_part_overlap(s3, monkeypatch):
    (s3 / "source/train.parquet").write(shard(image_rows(0)))
    together, original = threading.Barrier(6, timeout=60), S3Storage.write

    def write(storage, key, data):
        if key.endswith(".jpg"):
            together.wait()
        original(storage, key, data)

    monkeypatch.setattr(S3Storage, "write", write)
    assert len(images(s3, publish(s3 / "source", s3 / "data", workers=1))) == 6


@pytest.mark.slow
def test_a_row_group_is_streamed_not_loaded(disk):
    random = np.random.default_rng(0)
    rows = [(picture(0) + random.bytes(100_000), 0) for _ in range(2000)]
    (disk / "source/train.parquet").write(shard(rows, row_group_size=2000, write_batch_size=8))
    code = """
import sys, pyarrow, shardmill
shardmill.publish(*sys.argv[1:])
print(pyarrow.default_memory_pool().max_memory())
"""
    ran = python(code, disk / "source", disk / "data")
    assert int(ran.out) < 50 * 10**6, "of a 200 MB row group"
