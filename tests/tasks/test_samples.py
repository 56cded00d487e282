"""Real data, against the figures that come with it."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from shardmill import SourceError, publish
from tests.support.reading import (
    assert_same_rows,
    images,
    manifest,
    metadata,
    read_with_tensorflow,
    warned,
)
from tests.support.sources import expected_tree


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


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("parquet/paths-only", "holds only the path"),
        ("parquet/image-lists", r"no image column.*images \(list\)"),
        ("captions", r"no label column.*text \(string\)"),
        ("criteo-raw", "no Parquet files and no Criteo binaries"),
    ],
)
def test_forms_that_are_not_read_are_refused_with_the_cause(samples, disk, folder, cause):
    with pytest.raises(SourceError, match=cause):
        publish(samples / folder, disk / "data")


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
        raw = {
            name: np.fromfile(folder / split / f"{name}.bin", "<i4").reshape(1999, -1).squeeze()
            for name in ("label", "dense", "category")
        }
        assert_same_rows(parsed, raw)
