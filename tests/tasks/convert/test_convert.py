"""`shardmill convert`."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from shardmill import DatasetError, QualityError, SourceError, UsageError
from shardmill import convert_parquet_to_imagenet_folder as convert
from shardmill.storage.local import LocalStorage
from tests.support.commands import cli
from tests.support.sources import (
    expected_tree,
    image_rows,
    parquet,
    picture,
    shard,
    train_name,
    write_images,
)


def source_with_validation(folder):
    rows = write_images(folder, others=["validation"])
    return {"train": rows["train"], "test": rows["validation"]}


def test_the_tree_lies_directly_in_the_output_folder(place):
    rows = source_with_validation(place / "source")
    ran = cli("convert", "--parquet_dir", place / "source", "--output_dir", place / "tree")
    assert ran.code == 0
    assert (place / "tree").contents(".jpg") == expected_tree(rows)
    described = (place / "tree/metadata.json").json()
    assert (described["total_train_samples"], described["total_test_samples"]) == (18, 3)
    assert described["class_counts"]["train"] == {"0": 6, "1": 6, "2": 6}
    assert (described["num_classes"], described["class_names"]) == (3, ["cat", "dog", "fox"])
    if place.is_local:
        assert sorted(os.listdir(place / "tree")) == [
            ".shardmill",
            "metadata.json",
            "test",
            "train",
        ]


@pytest.mark.parametrize(
    ("ranges", "order", "converted"),
    [
        ([(0, 0), (1, 2)], [0, 1, 2], [2, 2]),
        ([(0, 1), (1, 2)], [0, 1, 2], [3, 1]),
        ([(2, 2), (0, None), (0, 2)], [2, 0, 1], [2, 2, 0]),
    ],
)
def test_later_calls_add_to_the_tree_and_repeat_nothing(place, ranges, order, converted):
    rows, tree = source_with_validation(place / "source"), place / "tree"
    before, counts = {}, []
    for start, end in ranges:
        result = convert(place / "source", tree, start, end)
        counts.append(result.converted)
        now = tree.contents(".jpg")
        assert before.items() <= now.items()
        assert sum(result.rows.values()) == len(now)
        before = now
    rows["train"] = [row for number in order for row in rows["train"][6 * number :][:6]]
    assert (counts, before) == (converted, expected_tree(rows))
    assert (tree / "metadata.json").json()["total_train_samples"] == 18


def test_shards_outside_the_range_need_not_be_there(disk):
    rows = write_images(disk / "all", others=())
    for number in range(3):
        batch = disk / f"download-{number}"
        (batch / train_name(number)).write((disk / "all" / train_name(number)).read())
        convert(batch, disk / "tree", number, number)
    assert (disk / "tree").contents(".jpg") == expected_tree(rows)


def test_val_file_picks_the_test_shard(disk):
    rows = write_images(disk / "source", others=["validation", "test"])
    (disk / "source/holdout.parquet").write(shard(held := image_rows(70, 3)))
    result = convert(disk / "source", disk / "tree", val_file="holdout.parquet")
    assert (disk / "tree").contents(".jpg") == expected_tree({"train": rows["train"], "test": held})
    assert "Left out test-00000-of-00001.parquet, validation-" in result.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((0, 2), SourceError, f"Missing: .*{train_name(1)}"),
        ((0, None), SourceError, f"Missing: .*{train_name(1)}"),
        ((2, 3), SourceError, "shards 0 to 2, so there is no shard 3"),
        ((2, 1), UsageError, "is empty"),
        ((0, 0, "val.parquet"), SourceError, "no file named val.parquet"),
    ],
)
def test_a_range_that_is_not_there_writes_nothing(disk, arguments, error, cause):
    write_images(disk / "source")
    (disk / "source" / train_name(1)).remove()
    with pytest.raises(error, match=cause):
        convert(disk / "source", disk / "tree", *arguments)
    assert not (disk / "tree").exists()


def test_a_bad_image_leaves_the_tree_as_it_was_until_it_is_mended(disk):
    rows, tree = write_images(disk / "source"), disk / "tree"
    convert(disk / "source", tree, 0, 0)
    before = tree.contents(".jpg", "metadata.json")
    (disk / "source" / train_name(2)).write(shard([*image_rows(2), (b"junk", 0)]))
    with pytest.raises(QualityError, match="row 6: not an image"):
        convert(disk / "source", tree)
    assert tree.contents(".jpg", "metadata.json") == before

    assert convert(disk / "source", tree, max_rejected=1).rejected == 1
    assert tree.contents(".jpg") == expected_tree(rows)


def test_a_shard_that_changed_is_refused(disk):
    write_images(disk / "source")
    convert(disk / "source", disk / "tree")
    (disk / "source" / train_name(1)).write(shard(image_rows(50)))
    with pytest.raises(DatasetError, match="convert only adds"):
        convert(disk / "source", disk / "tree")


def test_shards_with_other_classes_are_refused(disk):
    write_images(disk / "source", others=())
    convert(disk / "source", disk / "tree", 0, 0)
    (disk / "source" / train_name(1)).write(shard(image_rows(1), ["x", "y", "z"]))
    with pytest.raises(DatasetError, match="other classes"):
        convert(disk / "source", disk / "tree", 1, 1)


def test_a_tree_from_another_tool_is_left_alone(disk):
    write_images(disk / "source")
    (disk / "tree/train/class_000/img_00000.jpg").write(b"theirs")
    with pytest.raises(DatasetError, match="not written by shardmill"):
        convert(disk / "source", disk / "tree")
    assert (disk / "tree").contents() == {"train/class_000/img_00000.jpg": b"theirs"}


def test_a_call_interrupted_while_adding_is_finished_by_the_next(disk, monkeypatch):
    rows, tree = write_images(disk / "source", others=()), disk / "tree"
    calls, original = itertools.count(), LocalStorage.copy

    def copy(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        original(*arguments)

    monkeypatch.setattr(LocalStorage, "copy", copy)
    with pytest.raises(KeyboardInterrupt):
        convert(disk / "source", tree, 0, 0)
    assert f"left part of {train_name(0)}" in convert(disk / "source", tree, 1, 2).warnings[0]
    assert convert(disk / "source", tree, 0, 0).warnings == ()
    assert tree.contents(".jpg") == expected_tree(rows)


def test_calls_at_the_same_time_lose_nothing(disk):
    rows = write_images(disk / "source", others=())
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda r: convert(disk / "source", disk / "tree", *r), [(0, 1), (1, 2), (2, 2)]
            )
        )
    assert sorted((disk / "tree").contents(".jpg").values()) == sorted(d for d, _ in rows["train"])
    assert (disk / "tree/metadata.json").json()["total_train_samples"] == 18


def test_a_tree_that_lost_its_images_is_not_reported_as_whole(disk):
    write_images(disk / "source")
    convert(disk / "source", disk / "tree")
    disk.fs.rm(disk / "tree/train", recursive=True)
    with pytest.raises(DatasetError, match="holds 0 of the 18 images"):
        convert(disk / "source", disk / "tree")


def test_shards_are_known_from_the_folder_above_but_not_confused_with_their_namesakes(disk):
    for day in (1, 2):
        write_images(disk / f"source/day={day}", day, shards=1, others=())
    assert convert(disk / "source/day=1", disk / "tree").rows == {"train": 6}
    assert convert(disk / "source", disk / "other").rows == {"train": 12}
    assert convert(disk, disk / "other").converted == 0


def test_later_calls_keep_the_test_split_that_val_file_chose(disk):
    write_images(disk / "source", others=["validation"])
    convert(disk / "source", disk / "tree", 0, 0, train_name(2))
    result = convert(disk / "source", disk / "tree")
    assert (result.rows, "earlier `val_file`" in result.warnings[0]) == (
        {"train": 12, "test": 6},
        True,
    )
    with pytest.raises(DatasetError, match="already in train/"):
        convert(disk / "source", disk / "tree", 1, 1, train_name(0))


def test_a_range_goes_by_the_numbers_in_the_names(disk):
    for number in (0, 2, 3):
        (disk / f"source/train-{number:05d}.parquet").write(shard(image_rows(number, 3 + number)))
    with pytest.raises(SourceError, match="no train shard 1"):
        convert(disk / "source", disk / "tree", 0, 1)
    assert convert(disk / "source", disk / "tree", 2, 2).rows == {"train": 5}


def write_table(disk, number, column, values):
    images = [picture(10 * number + row) for row in range(len(values))]
    (disk / "source" / train_name(number)).write(
        parquet(pa.table({"image": images, column: values}))
    )
    return images


def test_text_labels_keep_their_numbers_from_call_to_call(disk):
    first = write_table(disk, 0, "label", ["fox", "cat"])
    second = write_table(disk, 1, "label", ["fox", "ant"])
    for number in (0, 1):
        convert(disk / "source", disk / "tree", number, number)
    rows = [*zip([*first, *second], [1, 0, 1, 2], strict=True)]
    assert (disk / "tree").contents(".jpg") == expected_tree({"train": rows})
    assert (disk / "tree/metadata.json").json()["class_names"] == ["cat", "fox", "ant"]


def test_captions_of_every_call_stand_beside_their_images(place):
    captions = {1: ["a cat", "two\nlines"], 0: ["", "猫"]}
    expected = []
    for number, texts in captions.items():
        expected += zip(write_table(place, number, "caption", texts), texts, strict=True)
        convert(place / "source", place / "tree", number, number)
    lines = map(json.loads, (place / "tree/train/metadata.jsonl").read().splitlines())
    found = [((place / "tree/train" / line["file_name"]).read(), line["text"]) for line in lines]
    assert found == expected
    # The last release would add numbered classes to such a tree, so it must say "upgrade".
    log = place / "tree/.shardmill/_log"
    assert (log / max(log.names())).json()["format_version"] == 2


def test_a_csv_is_read_as_publish_reads_it(disk):
    (disk / "source/a.jpg").write(picture(0))
    (disk / "source/train.csv").write(b"image_path;label\na.jpg;cat\n")
    convert(disk / "source", disk / "tree")
    assert (disk / "tree").contents(".jpg") == {"train/class_000/img_00000.jpg": picture(0)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("label", [0, 1]), ("label", ["cat"])),
        (("label", ["cat", "dog"]), ("label", [1, 0])),
        (("label", [0]), ("caption", ["a"])),
        (("caption", ["a"]), ("label", [0])),
    ],
)
def test_another_sort_of_label_cannot_join_a_tree(disk, first, second):
    write_table(disk, 0, *first)
    write_table(disk, 1, *second)
    convert(disk / "source", disk / "tree", 0, 0)
    before = (disk / "tree").contents(".jpg", "metadata.json")
    with pytest.raises(DatasetError, match="another sort of label"):
        convert(disk / "source", disk / "tree", 1, 1)
    assert (disk / "tree").contents(".jpg", "metadata.json") == before
