"""Class folders."""

import os
import random

import pytest

import shardmill
from shardmill import SourceError, UsageError, publish
from shardmill.loaders import open_dataset
from shardmill.storage.base import FileInfo
from shardmill.storage.locations import open_storage
from shardmill.tasks.images.readers.folders import ClassFolders
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import FileListing
from tests.support.commands import cli
from tests.support.readers import open_source, read_images
from tests.support.reading import data_files, gate_failure, images, metadata
from tests.support.sources import expected_tree, picture, shard, write_pictures


def read(disk, *names, source="raw", **options):
    """Each file holds its own name, which a reader alone does not mind."""
    for name in names:
        (disk / "raw" / name).write(name.encode())
    found = read_images(disk / source, **options)
    return {
        split: [(data.decode(), label) for data, label in rows] for split, rows in found.items()
    }


def notes(disk):
    return list(open_source(disk / "raw").profile({}).notes)


def test_classes_and_files_are_in_torchvisions_order(disk):
    # Folders sort as plain text, and a class's own files come before those of its subfolders.
    ordered = [
        ("10/a.jpg", 0),
        ("9/10.jpg", 1),
        ("9/9.JPEG", 1),
        ("9/z.png", 1),
        ("9/a/b.webp", 1),
        ("9 lives/a.jpg", 2),
        ("Zebra/a.bmp", 3),
        ("_background_/a.jpg", 4),
        ("ant/_DSC0001.JPG", 5),
        ("猫/a.tif", 6),
    ]
    assert read(disk, *(name for name, _ in ordered)) == {"train": ordered}


def test_hidden_files_are_passed_over_in_silence_and_others_by_name(disk):
    hidden = [".DS_Store", "cat/._a.jpg", "cat/.ipynb_checkpoints/a.jpg", ".git/x/a.png"]
    hidden += ["__MACOSX/cat/._a.jpg", "cat/Thumbs.db", "README.md", "_temporary/cat/a.jpg"]
    expected = {"train": [("cat/a.jpg", 0), ("dog/a.jpg", 1)]}
    assert (read(disk, "cat/a.jpg", "dog/a.jpg", *hidden), notes(disk)) == (expected, [])
    assert read(disk, "cover.jpg", "dog/b.heic", "meta/train.txt") == expected
    assert "Passed over cover.jpg, dog/b.heic, meta/train.txt" in notes(disk)[0]


def test_a_class_folder_without_images_keeps_its_number(disk):
    os.makedirs(disk / "raw/train/bee")
    found = read(disk, "train/ant/a.jpg", "train/cat/.gitkeep", "train/dog/a.jpg")
    assert found == {"train": [("train/ant/a.jpg", 0), ("train/dog/a.jpg", 3)]}


@pytest.mark.parametrize(
    "expected",
    [
        {
            "train": [("train/cat/a.jpg", 0), ("train/dog/a.jpg", 1)],
            "validation": [("val/dog/a.jpg", 1)],
        },
        {
            "train": [("Training/a/1.jpg", 0), ("Training/b/1.jpg", 1)],
            "test": [("seg_test/b/1.jpg", 1)],
        },
        {
            "train": [("train/a/1.jpg", 0), ("train/b/1.jpg", 1)],
            "holdout": [("holdout/b/1.jpg", 1)],
        },
        {"train": [("train/a/1.jpg", 0), ("train/b/1.jpg", 1)], "test": [("test/1.jpg", -1)]},
        {"train": [("train/test tube/1.jpg", 0), ("train/train/1.jpg", 1)]},
        {
            "train": [("train/n1/images/1.jpg", 0), ("train/n2/images/1.jpg", 1)],
            "validation": [("val/images/1.jpg", -1)],
        },
        {
            "train": [("train/a/1.jpg", 0), ("train/test tube/1.jpg", 1)],
            "test": [("test/test tube/1.jpg", 1)],
        },
        {"train": [("bus/1.jpg", 0), ("train/1.jpg", 1)]},
        {"train": [("bullet train/1.jpg", 0), ("freight train/1.jpg", 1)]},
        {"train": [("a/images/1.jpg", 0), ("b/images/1.jpg", 1), ("test_tube/images/1.jpg", 2)]},
        {"train": [("cat/test.jpg", 0), ("cat/val_1.jpg", 0)]},
    ],
    ids=lambda expected: " ".join(name for rows in expected.values() for name, _ in rows),
)
def test_split_folders_are_told_from_class_folders(disk, expected):
    assert read(disk, *(name for rows in expected.values() for name, _ in rows)) == expected


def test_a_splits_own_folder_or_a_pattern_may_be_the_source(disk):
    names = "test/cat/a.jpg", "test/dog/a.jpg", "test/dog/b.png"
    assert read(disk, *names, source="raw/test") == {"test": [*zip(names, [0, 1, 1], strict=True)]}
    assert read(disk, source="raw/*/*/*.jpg") == {"test": [*zip(names, [0, 1], strict=False)]}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.jpg", "b.jpg"], "a.jpg is in no class folder"),
        (["train/a.jpg", "test/a.jpg"], "a.jpg is in no class folder"),
        (["train2017/a.jpg", "val2017/a.jpg"], "a.jpg is in no class folder"),
        (["train/cat/a.jpg", "val/cat/a.jpg", "val/b.jpg"], "val/b.jpg is in no class folder"),
        (["train/x/a.jpg", "bus/a.jpg"], "bus/a.jpg is in no class folder"),
        (["images/a.jpg", "labels.json"], "images/a.jpg is in no class folder"),
        (["train/images/a.jpg", "valid/images/a.jpg"], "a.jpg is in no class folder"),
        (["train/train/cat.1.jpg", "test/test/1.jpg"], "1.jpg is in no class folder"),
        (
            ["train2017/a.jpg", "val2017/a.jpg", "unlabeled2017/a.jpg"],
            "val2017 does not look like a class",
        ),
        (["cat/a.jpg", "dog/a.jpg", "test/a.jpg"], "test does not look like a class"),
        (["images/a.jpg", "masks/a.png"], "images does not look like a class"),
        (["flowers/rose/a.jpg", "flowers/tulip/a.jpg"], "flowers would be the only class"),
        (["train/train/a/1.jpg", "train/train/2.jpg"], "would be the only class"),
        (["pets/train/cat/a.jpg", "pets/test/cat/a.jpg"], "has a split's name in its path"),
        (
            ["cat/train/a.jpg", "cat/test/a.jpg", "dog/train/a.jpg"],
            "has a split's name in its path",
        ),
        (["train/x/a.jpg", "bus/a.jpg", "car/a.jpg"], "has a split's name in its path"),
        (["versions/ab/train/class_000/a.jpg", "_log/00000001.json"], "is a dataset with versions"),
        (["val/a/1.jpg", "val/b/1.jpg", "validation/a/1.jpg"], "validation files in two places"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_folders_that_could_be_misread_are_refused(disk, names, cause):
    with pytest.raises(SourceError, match=cause):
        read(disk, *names)


def test_unlabelled_takes_every_image_and_column_options_are_refused(disk):
    found = read(disk, "a.jpg", "x/b.jpg", "y/c.jpg", unlabelled=True)
    assert found == {"train": [("a.jpg", -1), ("x/b.jpg", -1), ("y/c.jpg", -1)]}
    with pytest.raises(UsageError, match="`label_column` does not apply to class folders"):
        read(disk, label_column="x")


def test_a_split_without_class_folders_is_named_and_kaggles_submission_is_no_table(disk):
    (disk / "raw/sample_submission.csv").write(b"image,label\ntest/1.jpg,0\n")
    found = read(disk, "train/a/1.jpg", "train/b/1.jpg", "test/1.jpg")
    assert (len(found["train"]), found["test"]) == (2, [("test/1.jpg", -1)])
    assert "test has no class folders" in notes(disk)[0]
    assert "Passed over sample_submission.csv" in notes(disk)[1]


def test_a_table_that_lists_the_images_decides_their_labels(disk):
    (disk / "raw/list.csv").write(b"image_path,label\nb/1.jpg,0\n")
    assert read(disk, "a/1.jpg", "b/1.jpg") == {"train": [("b/1.jpg", 0)]}


def test_a_few_files_added_to_very_many_change_only_their_own_shards():
    def shards(keys):
        listing = FileListing("/x", open_storage("/x"), {k: FileInfo(k, 1, "") for k in keys})
        found = ClassFolders().shards(listing, keys, Options(), PartSizes())
        assert sorted(file.key for shard in found for file in shard.linked) == sorted(keys)
        return {(shard.name, tuple(file.key for file in shard.linked)) for shard in found}

    keys = [f"train/n{n % 100:04d}/{n}.jpg" for n in range(100_000)]
    chance = random.Random(0)
    added = [f"train/n{chance.randrange(101):04d}/{n}-new.jpg" for n in range(5)]
    before, after = shards(keys), shards([*keys, *added])
    assert 70 < len(before) < 130
    assert 1 <= len(before - after) <= 5


@pytest.mark.parametrize("layout", ["tree", "shared"])
def test_added_images_convert_only_their_shard_and_a_new_class_comes_last(
    place, layout, small_parts
):
    files = write_pictures(
        place / "raw", *(f"{c}/{n:02d}.jpg" for c in ("cat", "fox") for n in range(12))
    )
    first = publish(place / "raw", place / "data", layout=layout)
    assert (first.warnings, publish(place / "raw", place / "data").changed) == ((), False)
    files |= write_pictures(place / "raw", "dog/00.jpg")
    second = publish(place / "raw", place / "data")
    assert (1 <= second.converted <= 2, second.reused >= first.converted - 1 > 2) == (True, True)
    assert metadata(place, second)["class_names"] == ["cat", "fox", "dog"]
    rows = [(files[name], ["cat", "fox", "dog"].index(name[:3])) for name in sorted(files)]
    assert data_files(place / "data", second) == expected_tree({"train": rows})
    assert [open_dataset(place / "data")[n][1] for n in range(25)] == [label for _, label in rows]


def test_an_image_that_moves_to_another_class_or_changes_makes_a_version(disk):
    files = write_pictures(disk / "raw", "cat/a.jpg", "cat/b.jpg", "dog/c.jpg")
    publish(disk / "raw", disk / "data")
    os.rename(disk / "raw/cat/b.jpg", disk / "raw/dog/b.jpg")
    (disk / "raw/dog/c.jpg").write(picture(7))
    rows = [(files["cat/a.jpg"], 0), (files["cat/b.jpg"], 1), (picture(7), 1)]
    assert images(disk, publish(disk / "raw", disk / "data")) == expected_tree({"train": rows})
    (disk / "raw/dog/c.jpg").write(picture(8))
    publish(disk / "raw", disk / "data")
    assert [change.topic for change in shardmill.diff(disk / "data@2", disk / "data@3")] == [
        "shards",
        "added",
        "removed",
    ]


def test_a_broken_image_is_named_and_one_added_during_the_run_is_noticed(disk, steps):
    write_pictures(disk / "raw", "cat/a.jpg", "dog/a.jpg")
    (disk / "raw/dog/b.jpg").write(b"")
    assert "dog/b.jpg: the image is empty" in gate_failure(
        disk / "raw", disk / "data", "images_decode"
    )
    steps.before("gate", lambda: write_pictures(disk / "raw", "dog/c.jpg"))
    with pytest.raises(SourceError, match=r"dog/c\.jpg changed while"):
        publish(disk / "raw", disk / "data", max_rejected=1)


@pytest.mark.parametrize("form", ["version", "export", "convert"])
def test_our_own_trees_give_the_same_dataset_again(place, form):
    rows = {"train": [(picture(0), 0), (picture(1), 2)], "test": [(picture(2), -1)]}
    for split, own in rows.items():
        (place / f"raw/{split}.parquet").write(shard(own, ["zebra", "empty", "ant"]))
    first, tree = publish(place / "raw", place / "data"), place / "tree"
    if form == "export":
        assert cli("export", place / "data", tree).code == 0
    elif form == "convert":
        shardmill.convert_parquet_to_imagenet_folder(place / "raw", tree)
    again = publish(first.path if form == "version" else tree, place / "again")
    assert (images(place, again), again.warnings) == (expected_tree(rows), first.warnings)
    assert metadata(place, again) == metadata(place, first)


def test_convert_takes_class_folders_too(disk):
    files = write_pictures(disk / "raw", "train/b/1.jpg", "train/a/1.jpg", "val/b/1.jpg")
    with pytest.raises(UsageError, match="no numbered shards"):
        shardmill.convert_parquet_to_imagenet_folder(disk / "raw", disk / "tree", 0, 0)
    shardmill.convert_parquet_to_imagenet_folder(disk / "raw", disk / "tree")
    train = [(files["train/a/1.jpg"], 0), (files["train/b/1.jpg"], 1)]
    assert (disk / "tree").contents(".jpg") == expected_tree(
        {"train": train, "test": [(files["val/b/1.jpg"], 1)]}
    )
