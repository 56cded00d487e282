"""Real data, against the figures that come with it."""

import csv
import io
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardmill import SourceError, publish
from shardmill.loaders import open_dataset, open_tfrecords
from tests.support.logs import read_rows
from tests.support.reading import (
    assert_same_rows,
    data_files,
    images,
    manifest,
    metadata,
    read_with_tensorflow,
    warned,
)
from tests.support.sources import expected_tree, shard


def test_the_hugging_face_sample_publishes_with_its_bytes_and_labels(samples, place):
    folder = samples / "parquet/datasets"
    result = publish((place / "source").copy_from(folder), place / "data")
    assert result.rows == {"train": 29, "validation": 6, "test": 5}

    rows = {split: [] for split in result.rows}
    for path in sorted(folder.rglob("*.parquet")):
        cells = pq.read_table(path).to_pylist()
        rows[path.name.split("-")[0]] += [(c["image"]["bytes"], c["label"]) for c in cells]
    assert images(place, result) == expected_tree(rows)

    described = metadata(place, result)
    counts = described["class_counts"]
    assert sum(int(label) * count for label, count in counts["train"].items()) == 15_212
    assert counts["test"] == {"-1": 5}
    assert (described["num_classes"], described["class_names"][0]) == (1000, "tench")
    assert (described["total_train_samples"], described["total_test_samples"]) == (29, 5)
    if place.is_local:
        assert len(list(Path(result.path, "train").iterdir())) == 1000


@pytest.mark.parametrize("writer", ["polars", "duckdb", "pandas"])
def test_other_writers_parquet_gives_the_same_rows(samples, disk, writer):
    rows = manifest(disk, publish(samples / "parquet" / writer, disk / "data"))
    assert (len(rows), sum(row["label"] for row in rows)) == (29, 15_212)


def test_the_photos_all_decode_and_two_classes_may_share_a_name(samples, disk):
    photos = sorted((samples / "photos").iterdir())
    names = [photo.stem.partition("_")[2] for photo in photos]
    rows = [(photo.read_bytes(), label) for label, photo in enumerate(photos)]
    result = publish(
        (disk / "train.parquet").write(shard(rows, names, row_group_size=50)), disk / "data"
    )
    assert (len(photos), images(disk, result)) == (252, expected_tree({"train": rows}))
    published = metadata(disk, result)["class_names"]
    assert (published, published.count("crane"), published.count("maillot")) == (names, 2, 2)
    data = open_dataset(disk / "data")
    grey = [i for i, (content, _) in enumerate(rows) if Image.open(io.BytesIO(content)).mode == "L"]
    assert [data[index][0].shape[2] for index in grey] == [3] * 4


def test_cells_with_only_a_path_publish_their_files(samples, place):
    folder = samples / "parquet/paths-only"
    rows = manifest(place, publish((place / "source").copy_from(folder), place / "data"))
    assert (len(rows), sum(row["label"] for row in rows)) == (5, 750)
    stored = {(place / "data" / row["path"]).read() for row in rows}
    assert stored == {path.read_bytes() for path in (folder / "images").iterdir()}


def test_lists_of_images_without_a_label_name_their_columns_and_the_option(samples, disk):
    source = samples / "parquet/image-lists"
    with pytest.raises(SourceError, match=r"images \(list of \{bytes, path\}\).*unlabelled=True"):
        publish(source, disk / "data")
    cells = pq.read_table(source)["images"].to_pylist()
    result = publish(source, disk / "data", unlabelled=True)
    assert len(cells) == 10
    assert images(disk, result) == expected_tree({"train": [(c[0]["bytes"], -1) for c in cells]})


@pytest.mark.parametrize("name", ["captions.csv", "train-00000-of-00001.parquet", ""])
def test_the_captions_are_the_same_ten_pairs_from_csv_and_parquet(samples, disk, name):
    with open(samples / "captions/captions.csv", newline="", encoding="utf-8") as file:
        pairs = [
            ((samples / "captions" / path).read_bytes(), text)
            for path, text in [*csv.reader(file)][1:]
        ]
    rows = manifest(disk, publish(samples / "captions" / name, disk / "data"))
    assert [((disk / "data" / row["path"]).read(), row["text"]) for row in rows] == pairs
    assert (len(pairs), open_dataset(disk / "data")[9][1]) == (10, pairs[9][1])


def test_every_awkward_image_is_published_as_one_upright_picture(samples, disk):
    paths = sorted((samples / "awkward").iterdir())
    source = (disk / "train.parquet").write(shard([(path.read_bytes(), 0) for path in paths]))
    seen = {}
    for path, row in zip(paths, manifest(disk, publish(source, disk / "data")), strict=True):
        file = disk / "data" / row["path"]
        seen[path.name] = by_opencv = cv2.imread(file, cv2.IMREAD_COLOR_RGB).astype(int)
        with Image.open(file) as image:
            by_pillow = np.asarray(image.convert("RGBA").convert("RGB"))
        assert by_opencv.shape == by_pillow.shape
        assert np.abs(by_opencv - by_pillow).mean() < 0.5, path.name
    assert {seen[name].shape for name in seen if name.startswith("Portrait")} == {(1800, 1200, 3)}
    grey = np.asarray(Image.open(samples / "awkward/hopper.png").convert("L"))
    assert np.abs(seen["grey16.png"][..., 0] - grey).mean() < 2


def criteo_binaries(samples, split):
    names = ("label", "dense", "category")
    files = {name: samples / "criteo-binary" / split / f"{name}.bin" for name in names}
    return {n: np.fromfile(file, "<i4").reshape(1999, -1).squeeze() for n, file in files.items()}


def test_the_160_byte_records_give_the_split_binaries_files(samples, disk):
    raw, split = (publish(samples / name, disk / name) for name in ("criteo-raw", "criteo-binary"))
    assert data_files(disk / "criteo-raw", raw) == data_files(disk / "criteo-binary", split)
    assert metadata(disk, raw)["vocab_sizes"] == metadata(disk, split)["vocab_sizes"]


@pytest.mark.slow
def test_the_text_gives_the_binaries_values_and_their_ids_up_to_renumbering(samples, disk):
    result = publish(samples / "criteo-text/train.tiny.csv", disk, check_with_tensorflow=True)
    parsed, raw = read_with_tensorflow(disk, result, "train"), criteo_binaries(samples, "train")
    assert_same_rows(parsed, raw | {"category": parsed["spa_fea"]})
    for ours, theirs in zip(parsed["spa_fea"].T, raw["category"].T, strict=True):
        assert (
            len({*zip(ours, theirs, strict=True)})
            == len({*ours})
            == len({*theirs})
            == ours.max() + 1
        )


@pytest.mark.parametrize(
    ("name", "rows", "labels"),
    [("train.txt", 900, 176), ("criteo_sample.txt", 200, 49), ("unlabelled.txt", 100, -100)],
)
def test_each_text_has_its_rows_and_clicks(samples, disk, name, rows, labels):
    publish(samples / "criteo-text" / name, disk)
    found = read_rows(disk)
    assert (len(found["label"]), found["label"].sum()) == (rows, labels)
    if name == "unlabelled.txt":  # Its second line starts 27, 17.
        np.testing.assert_allclose(found["dense"][1, :2], np.log([27 + 4, 17 + 4]), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("already-encoded.csv", "dense values are scaled.*ids are decimal"),
        ("paddlerec-slots.txt", "slot:value pairs"),
    ],
)
def test_other_text_is_refused_with_the_cause(samples, disk, name, cause):
    with pytest.raises(SourceError, match=cause):
        publish(samples / "criteo-text" / name, disk)


def test_other_projects_tfrecords_are_read(samples):
    criteo = open_tfrecords(samples / "tfrecord/criteo_sample.tr.tfrecords")
    kinds = Counter(values.dtype.name for values in criteo[0].values())
    assert (len(criteo), kinds) == (160, {"float32": 14, "int64": 26})
    assert len([*open_tfrecords(samples / "tfrecord/data_tfrecord-00000-of-00001.gz")]) == 100


@pytest.mark.slow
@pytest.mark.parametrize("variable_length", [False, True])
def test_tensorflow_reads_the_criteo_sample_back(samples, place, variable_length):
    folder, data = samples / "criteo-binary", place / "data"
    result = publish((place / "source").copy_from(folder), data, check_with_tensorflow=True)
    assert result.rows == {"train": 1999, "test": 1999}
    assert warned(result) == ["splits_have_clicks"]

    for split, clicks, dense_sum in (("train", 418, 68_496.3), ("test", 0, 69_353.1)):
        parsed = read_with_tensorflow(data, result, split, variable_length=variable_length)
        assert parsed["label"].sum() == clicks == metadata(data, result)["clicks"][split]
        assert parsed["den_fea"].sum(dtype=np.float64) == pytest.approx(dense_sum, abs=0.05)
        assert_same_rows(parsed, criteo_binaries(samples, split))


def test_sparks_criteo_parquet_gives_the_records_of_the_same_rows_as_text(samples, disk):
    spark = publish(samples / "spark/criteo-parquet", disk / "spark")
    text = publish(samples / "criteo-text/train.tiny.csv", disk / "text")
    records = [
        b"".join(data_files(disk / n, r).values()) for n, r in (("spark", spark), ("text", text))
    ]
    assert (records[0] == records[1], spark.rows, spark.warnings) == (True, {"train": 1999}, ())
    picked = publish(
        samples / "spark/criteo-parquet", disk / "days", train="2015-02-15", test="2015-02-17"
    )
    assert picked.rows == {"train": 666, "test": 667}
    assert metadata(disk, picked)["clicks"] == {"train": 137, "test": 139}
