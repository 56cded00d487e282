"""Which rows go to which split."""

import gzip

import pyarrow as pa
import pytest

from shardmill import SourceError, UsageError, publish
from tests.support.commands import cli
from tests.support.logs import (
    HEADER,
    assert_rows,
    expected_rows,
    log_rows,
    log_table,
    log_text,
    numbering,
    read_rows,
)
from tests.support.readers import open_source, read_images
from tests.support.reading import gate_failure, images, manifest
from tests.support.sources import expected_tree, parquet, picture, table, write_pictures

PICTURES = [picture(row) for row in range(9)]
SPLITS = ["train", "Test", "train", "train", "train", "train", " test", "test", "train"]
ROWS = {
    split: [(PICTURES[at], at % 2) for at in rows]
    for split, rows in {"train": [0, 2, 3, 4, 5, 8], "test": [1, 6, 7]}.items()
}


def write(source, *names):
    for seed, name in enumerate(names):
        (source / name).write(table(seed))
    return source


def splits(source, **options):
    return {shard.name: shard.split for shard in open_source(source, **options).shards}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("trainset.parquet", "testset.parquet"),
        ("TrainData.parquet", "testing_set.parquet"),
        ("is_train=1/part-0.parquet", "is_train=0/part-0.parquet"),
        ("is_test=false/part-0.parquet", "is_test=true/part-0.parquet"),
        ("split=train/part-0.parquet", "split=test/part-0.parquet"),
        ("train/label=test/0.parquet", "test/label=train/0.parquet"),
    ],
)
def test_held_out_rows_stay_out_of_train(source, train, test):
    assert splits(write(source, train, test)) == {train: "train", test: "test"}


def test_a_folder_that_contradicts_a_name_is_remarked_on_until_the_user_chooses(source, data):
    write(source, "train/beaker.parquet", "train/test_tube.parquet")
    result = publish(source, data)
    assert result.rows == {"train": 8}
    assert "Took train/test_tube.parquet as train" in result.warnings[0]
    assert publish(source, data / "2", split_from="folder").warnings == ()
    assert splits(source, split_from="file")["train/test_tube.parquet"] == "test"


def test_a_plain_contradiction_is_refused(source):
    with pytest.raises(SourceError, match=r"train/test.parquet names the splits .* `split_from"):
        splits(write(source, "train/0.parquet", "train/test.parquet"))


@pytest.mark.parametrize(
    "names", [("fit.parquet", "holdout.parquet"), ("fold=a/0.parquet", "fold=b/0.parquet")]
)
def test_sets_with_different_names_never_merge_unremarked(source, data, names):
    [warning] = publish(write(source, *names), data, silence="no_columns_left_out").warnings
    assert warning.startswith(f"{names[0]}, {names[1]} are named like different sets")


def test_every_run_shows_which_files_went_to_which_split(source, data):
    write(source, "train-0.parquet", "train-1.parquet", "val.parquet")
    for flags in (["--dry-run"], [], []):
        lines = [" ".join(x.split()) for x in cli("publish", source, data, *flags).out.splitlines()]
        assert "train from train-0.parquet, train-1.parquet" in lines
        assert "test from val.parquet" in lines


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("Split", SPLITS),
        ("subset", pa.array(SPLITS).dictionary_encode()),
        ("is_train", [split == "train" for split in SPLITS]),
        ("is_test", [int(split != "train") for split in SPLITS]),
    ],
)
def test_a_column_gives_each_rows_split(source, data, small_parts, column, cells):
    (source / "all.parquet").write(table(0, 9, **{column: cells}))
    result = publish(source, data, split_column=column.lower())
    assert (images(data, result), result.warnings) == (expected_tree(ROWS), ())
    assert [row["list_row"] for row in manifest(data, result)] == [0, 2, 3, 4, 5, 8, 1, 6, 7]
    assert not publish(source, data, split_column=column.lower()).changed


def test_a_csvs_column_gives_each_rows_split(source):
    files = write_pictures(source, "a.jpg", "b.jpg", "c.jpg")
    (source / "all.csv").write(
        b"path;label;Set\na.jpg;cat;train\nb.jpg;dog;test\nc.jpg;dog;train\n"
    )
    assert read_images(source, split_column="set") == {
        "train": [(files["a.jpg"], 0), (files["c.jpg"], 1)],
        "test": [(files["b.jpg"], 1)],
    }


def test_a_column_splits_click_rows(source, data):
    rows = log_rows(0, 30)
    cells = pa.array(["train"] * 10 + ["test", "train"] * 10)
    (source / "a.parquet").write(
        parquet(log_table(rows).append_column("fold", cells), row_group_size=5)
    )
    assert publish(source, data, split_column="fold").rows == {"train": 20, "test": 10}
    for split, own in (("train", rows[:10] + rows[11::2]), ("test", rows[10::2])):
        assert_rows(read_rows(data, split), expected_rows(own, numbering(rows)))


@pytest.mark.parametrize(("name", "pack"), [("all.csv", bytes), ("all.csv.gz", gzip.compress)])
def test_a_column_splits_a_log_and_a_broken_line_is_rejected_once(
    source, data, small_parts, name, pack
):
    rows = log_rows(0, 30)
    cells = ["Train"] * 10 + ['"test"', " train"] * 10
    lines = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    lines.insert(25, ["1", "2"])
    (source / name).write(pack(log_text([[*HEADER, "Fold"], *lines], ";", "\r\n")))
    assert "line 27 has 2 cells" in gate_failure(source, data, "lines_parse", split_column="fold")
    result = publish(source, data, split_column="fold", max_rejected=1)
    assert result.rows == {"train": 20, "test": 10}
    assert not any("left out: fold" in warning for warning in result.warnings)
    for split, own in (("train", rows[:10] + rows[11::2]), ("test", rows[10::2])):
        assert_rows(read_rows(data, split), expected_rows(own, numbering(rows)))


@pytest.mark.parametrize(
    ("header", "cause"),
    [([[*HEADER, "split"]], "line 5, has no value in split"), ([], "no header")],
)
def test_a_line_without_a_split_is_named(source, header, cause):
    ends = [["train"]] * 3 + [[""]] if header else [[]] * 4
    lines = [row + end for row, end in zip(log_rows(0, 4), ends, strict=True)]
    (source / "all.csv").write(log_text(header + lines, ","))
    with pytest.raises(SourceError, match=cause):
        splits(source, split_column="split")


@pytest.mark.parametrize("column", ["Split", "is_train"])
@pytest.mark.parametrize("form", ["images.parquet", "clicks.parquet", "clicks.csv"])
def test_a_split_column_that_is_not_read_is_remarked_on(source, data, form, column):
    rows, cells = log_rows(0, 4), ["1", "0", "1", "1"]
    lines = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    files = {
        "images.parquet": table(0, **{column: cells}),
        "clicks.parquet": parquet(log_table(rows).append_column(column, [cells])),
        "clicks.csv": log_text([[*HEADER, column], *lines], ","),
    }
    (source / form).write(files[form])
    assert f"The split column of {form} is not read" in " ".join(publish(source, data).warnings)


def test_a_folders_key_can_be_the_split_column(source):
    write(source, "fold=fit/0.parquet", "fold=holdout/0.parquet")
    assert [*splits(source, split_column="fold").values()] == ["fit", "holdout"]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"split": ["train", "test", None, "train"]}, "row 2, has no value in split"),
        ({"split": ["train", "../x", "a", "b"]}, "row 1, has '../x' in split"),
        ({}, "has no column 'split'"),
    ],
)
def test_a_row_without_a_split_is_named(source, columns, cause):
    (source / "all.parquet").write(table(0, **columns))
    with pytest.raises(SourceError, match=cause):
        splits(source, split_column="split")


def test_a_rejected_row_is_named_by_its_place_in_the_file(source, data):
    broken = [*PICTURES[:7], b"junk", PICTURES[8]]
    (source / "all.parquet").write(table(0, 9, image=broken, split=SPLITS))
    assert "it is row 7: not" in gate_failure(source, data, "images_decode", split_column="split")


def test_one_day_can_be_test_and_never_takes_the_others_with_it(source, data):
    days = [(source / f"{day}.parquet").write(table(day)) for day in range(5)]
    for day in range(3):
        publish(days[day], data, partition=f"day{day}")
    renamed = {"partition": "day3", "split": {"train": "test"}}
    assert "`as_split='test'`" in gate_failure(
        days[3], data, "kept_rows_keep_their_split", **renamed
    )
    result = publish(days[3], data, partition="day3", as_split="test")
    assert (result.rows, result.warnings) == ({"train": 12, "test": 4}, ())
    result = publish(days[4], data, partition="day4")
    assert (result.rows, result.warnings) == ({"train": 16, "test": 4}, ())


def test_a_source_that_is_put_in_validation_keeps_that_name(source, data):
    assert publish(write(source, "a.parquet"), data, as_split="validation").rows == {
        "validation": 4
    }
    with pytest.raises(UsageError, match="not both"):
        publish(source, data, as_split="test", split_column="split")
