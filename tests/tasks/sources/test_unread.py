"""No file that holds rows is left out in silence."""

import bz2

import pyarrow as pa
import pytest

from shardmill import SourceError, publish
from tests.support.logs import log_rows, log_text, values_of, write_logs
from tests.support.readers import read_clicks, read_images
from tests.support.reading import gate_failure
from tests.support.sources import card, picture, table, write_images, write_pictures

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "br": "brotli"}


def packed(data, ending):
    return (
        pa.compress(data, COMPRESSIONS[ending], asbytes=True)
        if ending != "bz2"
        else bz2.compress(data)
    )


def write_folders(folder):
    write_pictures(folder, "cat/1.jpg", "dog/2.jpg")


@pytest.mark.parametrize("ending", COMPRESSIONS)
def test_a_log_may_have_any_compression_that_pyarrow_reads(source, ending):
    (source / "part-00000.csv").write(log_text(log_rows(0)))
    part = (source / f"part-00001.csv.{ending}").write(packed(log_text(log_rows(1)), ending))
    assert read_clicks(source) == values_of(log_rows(0) + log_rows(1))
    part.write(part.read()[:-40])
    with pytest.raises(SourceError, match=f"{ending} is (cut short|damaged)"):
        read_clicks(source)


@pytest.mark.parametrize("ending", COMPRESSIONS)
def test_so_may_a_list_of_images(source, ending):
    files = write_pictures(source, "a.jpg")
    (source / f"train.csv.{ending}").write(packed(b"image_path,txt\na.jpg,A cat\n", ending))
    assert read_images(source) == {"train": [(files["a.jpg"], "A cat")]}


@pytest.mark.parametrize(
    ("write", "name", "content"),
    [
        (write_images, "extra.arrow", b"ARROW1"),
        (write_images, "more.zip", b"PK\x03\x04"),
        (write_images, "validation.csv", b"image_path,label\na.jpg,0\n"),
        (write_logs, "part-00001.csv.xz", b"\xfd7zXZ"),
        (write_logs, "validation.orc", b"ORC"),
        (write_folders, "cat/3.HEIC", b"ftypheic"),
    ],
)
def test_a_file_that_looks_like_data_fails_the_run_until_it_is_excluded(
    source, data, write, name, content
):
    write(source)
    clean = publish(source, data)
    (source / name).write(content)
    with pytest.raises(SourceError, match=rf"{name} is named like data.*`exclude=\['{name}'\]`"):
        publish(source, data)
    result = publish(source, data, exclude=f"*{name[-4:]}")
    assert (result.changed, result.rows) == (False, clean.rows)


def test_the_archive_that_a_folder_came_from_is_no_other_data(source, data):
    (source / "train/0.parquet").write(table(0))
    (source / "train.zip").write(b"PK\x03\x04")
    assert publish(source, data).rows == {"train": 4}


def test_a_cards_row_counts_are_expected(source, data):
    write_images(source)
    (source / "README.md").write(card(train=18, test=3, validation=5))
    message = gate_failure(source, data, "matches_the_card")
    assert "counts 5 rows in validation, but the source has 0" in message
    assert publish(source, data / "part", exclude="README.md").rows == {"train": 18, "test": 3}
    (source / "README.md").write(card(train=18, test=3))
    assert publish(source, data).warnings == ()


def test_a_card_counts_a_list_of_images_as_one_row_and_counts_clicks_too(disk):
    lists = [[picture(1), picture(2)], [picture(3)]]
    (disk / "lists/train.parquet").write(table(0, 2, image=lists))
    (disk / "lists/README.md").write(card(train=2))
    assert publish(disk / "lists", disk / "a").rows == {"train": 3}
    write_logs(disk / "logs")
    (disk / "logs/README.md").write(card(train=41, test=20))
    assert "counts 41 rows in train" in gate_failure(disk / "logs", disk / "b", "matches_the_card")


@pytest.mark.parametrize("ref", ["", "@1"])
def test_a_dataset_given_as_the_source_is_called_a_dataset(source, data, disk, ref):
    write_logs(source)
    publish(source, data)
    with pytest.raises(SourceError, match=f"{data} is a dataset with versions"):
        publish(data + ref, disk / "other")


def test_a_multi_hot_day_is_named_as_a_form_that_is_not_read(source):
    for name in ("dense.npy", "labels.npy", "sparse_multi_hot.npz"):
        (source / f"day_0_{name}").write(b"\x93NUMPY")
    with pytest.raises(SourceError, match=r"multi_hot.npz is a day of MLPerf's multi-hot Criteo"):
        read_clicks(source)
