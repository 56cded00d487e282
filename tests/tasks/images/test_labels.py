"""Labels that are absent, ignored, misspelt or far apart."""

import pyarrow as pa
import pytest

from shardmill import UsageError, publish
from shardmill.loaders import open_dataset
from tests.support.reading import gate_failure, metadata, warned
from tests.support.sources import table, write_pictures

CAPTIONS = ["one", "two", "three", "four"]


@pytest.mark.parametrize("kind", [pa.int64(), pa.string(), pa.null()])
def test_a_column_of_nulls_does_not_displace_captions(source, data, kind):
    (source / "train.parquet").write(table(0, label=pa.nulls(4, kind), text=CAPTIONS))
    assert publish(source, data).warnings == ()
    assert [caption for _, caption in open_dataset(data, "train")] == CAPTIONS


def test_nor_does_an_empty_column_of_a_csv(source, data):
    write_pictures(source, "a.jpg")
    (source / "a.csv").write(b"path,label,caption\na.jpg,,A cat\n")
    publish(source, data)
    assert open_dataset(data, "train")[0][1] == "A cat"


def test_labels_still_win_where_only_the_test_split_lacks_them(source, data):
    (source / "train.parquet").write(table(0, text=CAPTIONS))
    (source / "test.parquet").write(table(1, label=pa.nulls(4, pa.int64()), text=CAPTIONS))
    counts = metadata(data, publish(source, data))["class_counts"]
    assert counts == {"train": {"0": 2, "1": 2}, "test": {"-1": 4}}


def test_a_train_split_without_any_label_warns(source, data):
    (source / "train.parquet").write(table(0, label=[-1, None, -1, -1]))
    assert warned(publish(source, data))[0].startswith("No row of train has a label")


@pytest.mark.parametrize(
    ("train", "test"),
    [([0, 1], [-100, -2]), ([0.0, 1.0], [-100.0, None]), (["a", "b"], ["-100", "-1"])],
)
def test_any_negative_label_of_a_held_out_split_means_none(source, data, train, test):
    (source / "train.parquet").write(table(0, 2, label=train))
    (source / "test.parquet").write(table(1, 2, label=test))
    found = metadata(data, publish(source, data))
    assert (found["num_classes"], found["class_counts"]["test"]) == (2, {"-1": 2})


def test_in_train_a_negative_label_is_still_a_fault(source, data):
    (source / "train.parquet").write(table(0, 2, label=[0, -100]))
    assert "row 1, has label -100" in gate_failure(source, data, "labels_in_range")


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["cat", "Cat"], "'Cat', 'cat'"),
        (["hot dog", "hot  dog "], "'hot  dog ', 'hot dog'"),
        (["caf\xe9", "cafe\u0301"], "'cafe\\u0301', 'caf\xe9'"),
    ],
)
def test_classes_that_are_spelled_twice_warn(source, data, names, shown):
    (source / "train.parquet").write(table(0, label=[*names, "dog", "dog"]))
    result = publish(source, data)
    assert warned(result) == ["class_names_are_distinct"]
    assert f"{shown} differ" in result.warnings[0]


def test_a_huge_label_makes_no_folders_unasked(source, data):
    (source / "train.parquet").write(table(0, 3, label=[0, 1, 99_999]))
    assert "`num_classes=100000`" in gate_failure(source, data, "labels_are_dense")
    assert not (data / "versions").exists()


def test_the_number_of_classes_can_be_given_and_later_days_inherit_it(source, data):
    day = (source / "a.parquet").write(table(0, 3, label=[0, 1, 1500]))
    gate_failure(day, data, "labels_in_range", num_classes=1500)
    assert (
        metadata(data, publish(day, data, partition="a", num_classes=1600))["num_classes"] == 1600
    )
    day.write(table(1, 1, label=[1599]))
    assert metadata(data, publish(day, data, partition="b"))["num_classes"] == 1600
    with pytest.raises(UsageError, match="does not apply to classes that have names"):
        publish(day.write(table(2, 1, label=["cat"])), data / "2", num_classes=5)
