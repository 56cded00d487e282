"""Each check of a Criteo dataset, made to fail."""

import numpy as np
import pytest

from shardmill import publish
from shardmill.tasks.clicks import validate, validate_kernels
from shardmill.tasks.clicks.layouts import writer
from tests.support.reading import gate_failure, manifest
from tests.support.sources import (
    VOCAB_SIZES,
    criteo_rows,
    write_criteo,
    write_split,
)


@pytest.mark.parametrize(
    ("name", "cut", "cause"),
    [
        ("category", 104, "category.bin holds 199 rows but train/label.bin holds 200"),
        ("label", 4, "label.bin holds 199 rows but train/dense.bin holds 200"),
        ("dense", 2, "dense.bin holds 199 rows and 50 bytes but train/label.bin holds 200"),
    ],
)
def test_sizes_that_disagree_name_the_odd_file(source, data, name, cut, cause):
    write_criteo(source)
    file = source / f"train/{name}.bin"
    file.write(file.read()[:-cut])
    assert cause in gate_failure(source, data, "sizes_agree")
    assert (data / "shards").names() == []


@pytest.mark.parametrize(
    ("name", "column", "value", "check", "cause"),
    [
        ("label", (), 2, "labels_are_binary", "label.bin has 2, not 0 or 1"),
        ("label", (), 0x3F800000, "labels_are_binary", "it is 1 if read as float32"),
        ("dense", (7,), -3, "dense_is_finite", "dense.bin has -3 in column 7"),
        ("category", (1,), 200, "ids_in_vocabulary", "has 200 in column 1, whose ids run"),
        ("category", (25,), -1, "ids_in_vocabulary", "has -1 in column 25"),
    ],
)
def test_a_bad_value_names_its_row(source, data, name, column, value, check, cause):
    rows = criteo_rows(0, 20_000)
    rows[name][17_000, *column] = value
    write_split(source / "train", rows)
    message = gate_failure(source, data, check)
    assert "source/train, row 17000: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("name", "value", "check"),
    [
        ("label", np.nan, "labels_are_binary"),
        ("dense", np.nan, "dense_is_finite"),
        ("dense", np.inf, "dense_is_finite"),
        ("category", np.nan, "ids_in_vocabulary"),
        ("category", 0.5, "ids_in_vocabulary"),
    ],
)
def test_floats_that_a_range_check_would_pass(source, data, name, value, check):
    rows = criteo_rows(0)
    rows["category"] %= 3
    rows[name] = rows[name].astype("<f4")
    rows[name][3] = value
    write_split(source, rows, dense_log=False)
    gate_failure(source, data, check)


def test_a_wrong_vocabulary_counts_every_row_but_lists_few(source, data):
    rows = write_split(source, criteo_rows(0, 20_000), vocab_sizes=[1] * 26)
    assert rows["category"].any(axis=1).all()
    assert "20,000 rows cannot be published" in gate_failure(source, data, "ids_in_vocabulary")
    [listed] = [n for n in data.names() if n.endswith("rejected.parquet")]
    assert len((data / listed).rows()) == 100


def test_a_higher_limit_lists_the_rows_that_a_failed_run_only_counted(source, data):
    rows = criteo_rows(0, 1000)
    rows["label"][:300] = 5
    write_split(source, rows)
    gate_failure(source, data, "labels_are_binary")
    result = publish(source, data, max_rejected=300)
    assert len((data.at(result.path) / "rejected.parquet").rows()) == 300


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"dense_log": False}, "dense_log false"), ({"vocab_sizes": VOCAB_SIZES[::-1]}, "[0]")],
)
def test_splits_that_disagree_on_their_metadata(source, data, change, cause):
    write_criteo(source)
    write_split(source / "test", criteo_rows(1), **change)
    assert cause in gate_failure(source, data, "splits_agree_on_metadata")


def test_partitions_on_two_scales(source, data):
    write_criteo(source)
    publish(source, data, partition="a")
    write_criteo(source, dense_log=False)
    gate_failure(source, data, "partitions_agree_on_dense", partition="b")


def test_an_empty_split(source, data):
    write_criteo(source)
    write_split(source / "test", criteo_rows(0, 0))
    assert "test split" in gate_failure(source, data, "no_empty_split")


@pytest.mark.parametrize("fault", ["a value", "a byte"])
def test_an_encoder_that_writes_something_else(source, data, monkeypatch, fault):
    def encode(rows, *_, original=writer.encode):
        if fault == "a value":
            return original(rows._replace(labels=1 - rows.labels))
        records, starts = original(rows)
        records[40] ^= 1
        return records, starts

    write_criteo(source)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "encode", encode)
        assert "200 records" in gate_failure(source, data, "parts_decode_to_source")
    assert publish(source, data).converted == 2


def test_an_id_that_slips_past_the_screen(source, data, monkeypatch):
    rows = criteo_rows(0)
    rows["category"][9, 4] = 3
    write_split(source, rows)
    monkeypatch.setattr(validate_kernels, "find_faults", lambda *arrays: arrays[-1].fill(0))
    assert "id 3 in column C5" in gate_failure(source, data, "published_ids_in_vocabulary")


def test_a_part_lost_from_a_kept_partition(source, data):
    write_criteo(source, seed=1)
    path = manifest(data, publish(source, data, partition="a"))[0]["path"]
    (data / path).remove()
    write_criteo(source, seed=2)
    assert path in gate_failure(source, data, "manifest_matches_storage", partition="b")


@pytest.mark.slow
def test_tensorflow_notices_a_wrong_transform(source, data, monkeypatch):
    write_criteo(source)
    monkeypatch.setattr(validate, "dense_features", lambda raw, log: np.log(raw + 4, dtype="f4"))
    publish(source, data)
    message = gate_failure(source, data, "tensorflow_reads_parts", check_with_tensorflow=True)
    assert "other values than source row 0" in message


@pytest.mark.slow
def test_tensorflow_notices_a_part_damaged_in_storage(place, steps):
    def flip_a_bit(jobs):
        file = place / "data/shards" / (place / "data/shards").names()[0]
        file.write(file.read()[:-30] + bytes(30))

    write_criteo(place / "source")
    steps.after_parts = flip_a_bit
    options = {"check_with_tensorflow": True}
    message = gate_failure(place / "source", place / "data", "tensorflow_reads_parts", **options)
    assert "DataLossError" in message
