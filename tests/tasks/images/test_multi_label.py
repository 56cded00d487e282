"""Images that have a list of labels."""

import pyarrow as pa
import pytest

import shardmill
from shardmill import SourceError, UsageError, publish
from tests.support.commands import cli
from tests.support.reading import gate_failure, manifest, metadata
from tests.support.sources import id_of, image_layouts, picture, table

NAMED = [["sea", "boat", "sea"], [], ["cloud"], None]


def lists(data, result):
    return [row["labels"] for row in manifest(data, result)]


@image_layouts
def test_names_are_numbered_and_each_class_counts_once_in_a_row(source, data, disk, layout):
    (source / "train.parquet").write(table(0, label=None, labels=NAMED))
    (source / "test.parquet").write(table(1, 2, label=None))
    result = publish(source, data, layout=layout)
    assert lists(data, result) == [[0, 2], [], [1], None, None, None]
    assert {key: metadata(data, result)[key] for key in ("class_names", "class_counts")} == {
        "class_names": ["boat", "cloud", "sea"],
        "class_counts": {"train": {"-1": 1, "0": 1, "1": 1, "2": 1}, "test": {"-1": 2}},
    }
    assert cli("export", data, disk / "out").code == 0
    assert (disk / "out/train/00000/img_00002.jpg").read() == picture(2)


def test_numbers_with_padding_and_a_rejected_row(source, data, small_parts):
    labels = pa.array(
        [[2, 0, -1], [1, 2, 3], [-100, -100, -100], [3, 1, 1]] * 2, pa.list_(pa.int8(), 3)
    )
    images = [b"junk" if n == 1 else picture(n) for n in range(8)]
    (source / "train.parquet").write(table(0, 8, image=images, label=labels))
    result = publish(source, data, max_rejected=1)
    assert lists(data, result) == [[0, 2], [], [1, 3], [0, 2], [1, 2, 3], [], [1, 3]]


def test_lists_that_look_multi_hot_are_refused(source, data):
    (source / "train.parquet").write(table(0, 2, label=[[0, 1, 0], [1, 0, 1]]))
    with pytest.raises(SourceError, match="3 zeros and ones in label, which look multi-hot"):
        publish(source, data)


@pytest.mark.parametrize("label", ["['a', 'b']", "['a' 'b']", "0 3", "a;b"])
def test_a_list_that_is_written_as_text_gets_a_warning(source, data, label):
    (source / "train.parquet").write(table(0, 2, label=[label, "tench, Tinca tinca"]))
    [warning] = publish(source, data).warnings
    assert warning.startswith("class_names_are_not_lists" + f": {label!r} look like")


def test_lists_and_single_labels_do_not_mix(disk, data):
    (disk / "a/train.parquet").write(table(0, label=[[0], [1], [0, 1], []]))
    (disk / "b/train.parquet").write(table(1))
    publish(disk / "a", data, partition="a")
    message = gate_failure(disk / "b", data, "labels_are_of_one_sort", partition="b")
    assert "'a' has lists of labels, but Partition 'b' has single labels" in message
    with pytest.raises(UsageError, match="more than one label or caption"):
        shardmill.convert_parquet_to_imagenet_folder(disk / "a", disk / "tree")


@image_layouts
def test_relabel_takes_a_row_for_each_label(source, data, disk, layout):
    (source / "train.parquet").write(table(0, label=NAMED))
    publish(source, data, layout=layout)
    ids = [id_of(picture(n)) for n in range(4)]
    text = "id,label\n{0},\n{1},sea\n{1},boat\n{2},-1\n{3},cloud\n".format(*ids)
    result = shardmill.relabel(data, file := (disk / "fixes.csv").write(text.encode()))
    assert (
        lists(data, result)
        == lists(data, publish(source, data, rebuild=True))
        == [[], [0, 2], None, [1]]
    )
    assert (ids[1], "", "boat, sea") in [
        (d.name, d.old, d.new) for d in shardmill.diff(f"{data}@1", data)
    ]
    assert lists(data, shardmill.relabel(data, file, undo=True)) == [[0, 2], [], [1], None]
