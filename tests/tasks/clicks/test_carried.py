"""Carried columns, from a reader's batches to the stored records and to exports."""

import numpy as np
import pytest

from shardmill import QualityError, publish
from shardmill.formats import carried_records
from shardmill.loaders import open_dataset, open_tfrecords
from shardmill.tasks.clicks.layouts import writer
from tests.support.carried import DTYPES, carried_values, click_values, publish_carried
from tests.support.commands import cli
from tests.support.own_logs import write_table


def assert_are_the_features(parsed, clicks, carried, kept=slice(None)):
    with np.errstate(over="ignore"):
        expected = {
            "row": carried["row"],
            "user": carried["user"].view("i8"),
            "weight": carried["weight"],
            "price": carried["price"].astype("f4"),
            "price_float64_bits_": carried["price"].view("i8"),
            "is new": carried["is new"].astype("i8"),
            "time": carried["time"].view("i8"),
            "label": clicks["label"],
        }
    for name in ("request", "price_float64_bits"):
        expected[name] = np.array([text.encode() for text in carried[name]], object)
    expected = {name: values[:, None] for name, values in expected.items()}
    expected |= {"den_fea": clicks["dense"], "spa_fea": clicks["category"]}
    expected = {name: values for name, values in expected.items() if values.size}
    assert {name for name in parsed if parsed[name].shape[1]} == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(np.asarray(parsed[name]), values[kept], name, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(2, 3), (0, 3), (2, 0)])
def test_tensorflow_reads_the_good_rows_with_the_spec_in_the_metadata(disk, small_parts, widths):
    import tensorflow as tf

    clicks, carried, bad = click_values(4000, *widths), carried_values(4000), [0, 699, 700, 3999]
    clicks["label"][bad] = np.nan
    publish_carried(disk, clicks, carried, max_rejected=4, check_with_tensorflow=True)
    features = open_dataset(disk / "data").metadata["features"]
    assert {name: f["carries"] for name, f in features.items() if "carries" in f} == DTYPES
    features = {name: f for name, f in features.items() if f["length"]}
    spec = {name: tf.io.FixedLenFeature([f["length"]], f["dtype"]) for name, f in features.items()}
    files = cli("files", disk / "data").out.split()
    assert len(files) > 1
    [records] = tf.data.TFRecordDataset(files).batch(4000)
    kept = np.delete(np.arange(4000), bad)
    assert_are_the_features(tf.io.parse_example(records, spec), clicks, carried, kept)


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(2, 3), (0, 3), (2, 0)])
def test_other_tools_read_an_export(disk, widths):
    import tensorflow_datasets as tfds

    clicks, carried = click_values(300, *widths), carried_values(300)
    publish_carried(disk, clicks, carried)
    assert cli("export", disk / "data", disk / "out", "--dali-index").code == 0
    builder = tfds.builder_from_directory(str(disk / "out"))
    [batch] = tfds.as_numpy(builder.as_dataset("train", batch_size=300))
    assert_are_the_features(batch, clicks, carried)
    samples = list(open_tfrecords(disk / "out"))
    stacked = {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
    assert_are_the_features(stacked, clicks, carried)
    assert (disk / "out/train/part-00000.idx").read().count(b"\n") == 300
    assert (
        "label, row, request"
        in disk.at(cli("croissant", disk / "data").out.strip()).read().decode()
    )
    assert cli("show", disk / "data").code == cli("verify", disk / "data").code == 0


@pytest.mark.slow
def test_tensorflow_datasets_reads_columns_of_any_name(disk):
    import tensorflow_datasets as tfds

    carried = {name: np.arange(9) + at for at, name in enumerate(["a", "a/b", "c/d", "é.f"])}
    publish_carried(disk, click_values(9), carried)
    assert cli("export", disk / "data", disk / "out").code == 0
    builder = tfds.builder_from_directory(str(disk / "out"))
    [batch] = tfds.as_numpy(builder.as_dataset("train", batch_size=9))
    for name, values in carried.items():
        assert batch[name].tolist() == values[:, None].tolist()


@pytest.mark.parametrize("column", ["price", "request"])
def test_a_value_that_does_not_decode_back_fails_the_gate(disk, monkeypatch, column):
    def encode(rows, layout, carried, encode=writer.encode):
        backwards = carried[column].take(np.arange(len(rows.labels))[::-1])
        return encode(rows, layout, carried | {column: backwards})

    monkeypatch.setattr(writer, "encode", encode)
    with pytest.raises(QualityError, match=r"\b10 "):
        publish_carried(disk, click_values(11), carried_values(11))


@pytest.mark.slow
@pytest.mark.parametrize("column", DTYPES)
def test_tensorflow_notices_a_value_that_both_sides_of_the_codec_get_wrong(
    disk, monkeypatch, column
):
    def take(carried, rows, take=carried_records.take):
        return take(carried, rows) | {column: carried[column].take(np.arange(50)[::-1])}

    monkeypatch.setattr(carried_records, "take", take)
    with pytest.raises(QualityError, match="TensorFlow reads other values"):
        publish_carried(disk, click_values(50), carried_values(50), check_with_tensorflow=True)


@pytest.mark.parametrize(
    ("widths", "carried", "found"),
    [
        ((13, 26), {"row": np.arange(9)}, "has carried columns (row)"),
        ((12, 26), {}, "has 12 dense and 26 categorical columns"),
        ((13, 0), {}, "has 13 dense and 0 categorical columns"),
    ],
)
def test_binaries_refuse_columns_that_they_have_no_place_for(disk, widths, carried, found):
    publish_carried(disk, click_values(9, *widths), carried)
    ran = cli("export", disk / "data", disk / "out", "--format", "binary")
    assert ran.code == 2
    assert found in " ".join(ran.err.split())
    assert not (disk / "out").exists()


def test_binaries_refuse_labels_that_are_not_0_or_1(disk):
    dense, ids = ([f"{letter}{n}" for n in range(size)] for letter, size in (("I", 13), ("C", 26)))
    write_table(disk / "a.parquet", clicked=[0.25], **{name: [1] for name in dense + ids})
    schema = {"label": "clicked", "dense": dense, "categorical": ids}
    publish(disk / "a.parquet", disk / "data", schema=schema)
    ran = cli("export", disk / "data", disk / "out", "--format", "binary")
    assert ran.code == 2
    assert "has the label 0.25 in train" in " ".join(ran.err.split())
    assert (disk / "out").names() == []
