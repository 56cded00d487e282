"""Each check of an image dataset, made to fail."""

import pyarrow as pa
import pytest

from shardmill import publish
from shardmill.tasks.images import part as image_part
from tests.support.reading import gate_failure, images, metadata, warned
from tests.support.sources import (
    expected_tree,
    image_rows,
    parquet,
    picture,
    shard,
    train_name,
    with_bad_images,
    write_images,
)


def misread_images(monkeypatch, change):
    original = image_part.Reading.batches
    monkeypatch.setattr(image_part.Reading, "batches", lambda *given: map(change, original(*given)))


@pytest.mark.parametrize("missing", [0, 1, 2])
def test_a_gap_in_a_series_fails_before_any_conversion(source, data, missing):
    write_images(source)
    (source / train_name(missing)).remove()
    assert train_name(missing) in gate_failure(source, data, "series_is_complete")
    assert (data / "versions").names() == []


@pytest.mark.parametrize(
    ("stray", "cause"),
    [
        (train_name(0, 2), "mixes series of 2, 3"),
        ("train-00001-of-00003-ab12.parquet", "there twice"),
        (train_name(5), "past the end"),
    ],
)
def test_a_stray_member_of_a_series_fails(source, data, stray, cause):
    write_images(source)
    (source / stray).write(shard(image_rows(50)))
    assert cause in gate_failure(source, data, "series_is_complete")


@pytest.mark.parametrize(("label", "names"), [(3, "abc"), (-2, "abc"), (10**12, None)])
def test_a_label_out_of_range(source, data, label, names):
    rows = [*image_rows(0), (picture(9), label)]
    (source / "train.parquet").write(shard(rows, names and list(names)))
    message = gate_failure(source, data, "labels_in_range")
    assert f"train.parquet, row 6, has label {label}" in message


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["dog", "cat", "fox"], "class 0 as 'dog'"), (["cat", "dog", "fox", "elk"], "3 classes")],
)
def test_shards_with_other_classes(source, data, names, cause):
    write_images(source)
    (source / train_name(1)).write(shard(image_rows(1), names))
    assert cause in gate_failure(source, data, "class_names_agree")


def test_a_later_partition_may_add_classes_but_not_rename_them(source, data):
    (source / "train.parquet").write(shard(image_rows(0)))
    publish(source, data, partition="a")
    (source / "train.parquet").write(shard(image_rows(1), ["dog", "cat", "fox"]))
    gate_failure(source, data, "class_names_agree", partition="b")
    (source / "train.parquet").write(shard([(picture(5), 3)], ["cat", "dog", "fox", "elk"]))
    assert metadata(data, publish(source, data, partition="b"))["num_classes"] == 4


def test_a_partition_without_names_must_fit_the_datasets_classes(source, data):
    (source / "train.parquet").write(shard(image_rows(0)))
    publish(source, data, partition="a")
    (source / "train.parquet").write(shard([(picture(5), 1500)], names=None))
    assert "label 1500" in gate_failure(source, data, "labels_in_range", partition="b")


def test_an_unsigned_label_does_not_wrap_to_unlabelled(source, data):
    table = pa.table({"image": [picture(0)], "label": pa.array([2**64 - 1], pa.uint64())})
    (source / "train.parquet").write(parquet(table))
    gate_failure(source, data, "labels_in_range")


def test_one_bad_image_fails_the_run_by_default(place):
    with_bad_images(place / "source")
    message = gate_failure(place / "source", place / "data", "images_decode")
    assert f"{train_name(1)}, row 1: the JPEG is truncated" in message
    assert f"{train_name(1)}, row 4: the image is empty" in message
    assert "max_rejected=2" in message


@pytest.mark.parametrize(("too_low", "enough"), [(1, 2), ("9.5%", "9.6%")])
def test_max_rejected_quarantines_up_to_its_limit(source, data, too_low, enough):
    rows = with_bad_images(source)
    gate_failure(source, data, "rejected_within_limit", max_rejected=too_low)
    result = publish(source, data, max_rejected=enough)
    assert (result.rejected, result.converted, warned(result)) == (2, 0, ["no_rejected_rows"])
    assert images(data, result) == expected_tree(rows)
    rejected = (data.at(result.path) / "rejected.parquet").rows()
    assert [(r["shard"], r["row"]) for r in rejected] == [
        (train_name(1), 1),
        (train_name(1), 4),
    ]
    assert all(row["reason"] for row in rejected)

    assert publish(source, data, max_rejected=enough).rejected == 2
    gate_failure(source, data, "images_decode")


def test_a_kept_partitions_gaps_and_rejections_stay_its_own(disk, data):
    late = with_bad_images(disk / "late")
    publish(disk / "late", data, partition="2", max_rejected=2)
    early = write_images(disk / "early", seed=5)
    result = publish(disk / "early", data, partition="1")
    assert result.rejected == 0
    assert images(data, result) == expected_tree({s: early[s] + late[s] for s in late})
    assert len((data.at(result.path) / "rejected.parquet").rows()) == 2


def test_a_row_that_the_reader_loses(source, data, monkeypatch):
    write_images(source)
    misread_images(monkeypatch, lambda batch: [row for row in batch if row[0] != 5])
    assert "has 6 rows, but 5 were" in gate_failure(source, data, "rows_accounted_for")


@pytest.mark.parametrize(
    ("label", "check"), [(0, "rows_by_class"), (9, "published_labels_in_range")]
)
def test_a_label_that_the_reader_changes(source, data, monkeypatch, label, check):
    (source / "train.parquet").write(shard(image_rows(0, 3)))
    misread_images(monkeypatch, lambda batch: [row._replace(label=label) for row in batch])
    gate_failure(source, data, check)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("img_00000.jpg", None, "is missing"),
        ("img_00000.jpg", b"cut", "holds 3 bytes"),
        ("stray.jpg", b"stray", "is not in the manifest"),
    ],
)
def test_storage_that_differs_from_the_manifest(place, steps, name, content, cause):
    def tamper(jobs):
        file = place / "data" / jobs[0].part.target.folder / "train/class_001" / name
        file.write(content) if content else file.remove()

    write_images(place / "source")
    steps.after_parts = tamper
    message = gate_failure(place / "source", place / "data", "manifest_matches_storage")
    assert f"train/class_001/{name} {cause}" in message


@pytest.mark.parametrize("rows", [[], [(b"junk", 0)]], ids=["no rows", "all rejected"])
@pytest.mark.parametrize("alone", [True, False])
def test_an_empty_split(source, data, rows, alone):
    if not alone:
        write_images(source, others=())
    (source / "test.parquet").write(shard(rows))
    assert "test split" in gate_failure(source, data, "no_empty_split", max_rejected=5)
