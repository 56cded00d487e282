"""Folders and archives with a metadata file, as Hugging Face has them."""

import csv
import io

import pytest

from shardmill import SourceError, publish
from shardmill.loaders import open_dataset
from tests.support.archives import json_lines, named, write_archive
from tests.support.commands import cli
from tests.support.readers import image_readings, open_source, read_images
from tests.support.reading import data_files, manifest
from tests.support.sources import picture, write_pictures


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), [*rows[0]])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write(source, lists, *images, form="folder"):
    """`lists` has each metadata file's rows."""
    files = {n: (as_csv if n.endswith("csv") else json_lines)(rows) for n, rows in lists.items()}
    files |= named(*images)
    if form != "folder":
        return write_archive(source / f"raw.{form}", {f"raw/{n}": b for n, b in files.items()})
    for name, data in files.items():
        (source / name).write(data)
    return source


def read(source, **options):
    found = read_images(source, **options)
    return {split: [(b.decode(), told) for b, told in rows] for split, rows in found.items()}


def notes(source, **options):
    return " ".join(open_source(source, **options).profile({}).notes)


every_form = pytest.mark.parametrize("form", ["folder", "zip", "tgz"])
both_formats = pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv"])


@every_form
@both_formats
@pytest.mark.parametrize("column", ["file_name", "photo_file_name"])
def test_each_split_has_its_own_file(source, form, name, column):
    lists = {
        f"train/{name}": [{column: "1.jpg", "text": "a"}, {column: ".\\x\\2.jpg", "text": "b"}],
        f"test/{name}": [{column: "1.jpg", "text": "c"}],
    }
    write(source, lists, "train/1.jpg", "train/x/2.jpg", "test/1.jpg", form=form)
    assert read(source) == {
        "test": [("test/1.jpg", "c")],
        "train": [("train/1.jpg", "a"), ("train/x/2.jpg", "b")],
    }
    assert notes(source) == ""


@every_form
def test_one_file_above_the_split_folders_keeps_them_apart(source, form):
    names = ["data/train/1.jpg", "data/val/2.jpg", "data/train/3.jpg"]
    rows = [{"file_name": name, "label": n} for n, name in enumerate(names)]
    write(source, {"metadata.jsonl": rows}, *names, form=form)
    assert read(source) == {"train": [(names[0], 0), (names[2], 2)], "validation": [(names[1], 1)]}


@every_form
@both_formats
def test_a_column_may_name_the_split(source, form, name):
    rows = [
        {"file_name": f"{n}.jpg", "label": n, "split": s} for n, s in enumerate(["test", "train"])
    ]
    write(source, {name: rows}, "0.jpg", "1.jpg", form=form)
    assert read(source, split_column="split") == {"test": [("0.jpg", 0)], "train": [("1.jpg", 1)]}


@every_form
@both_formats
def test_folders_are_the_classes_if_the_metadata_has_none(source, form, name):
    lists = {"train": ["dog/1.jpg", "cat/2.jpg"], "val": ["dog/3.jpg"], "test": ["4.jpg"]}
    rows = {f"{s}/{name}": [{"file_name": p, "iso": 100} for p in own] for s, own in lists.items()}
    write(source, rows, *(f"{s}/{path}" for s, own in lists.items() for path in own), form=form)
    assert read(source) == {
        "train": [("train/dog/1.jpg", 1), ("train/cat/2.jpg", 0)],
        "validation": [("val/dog/3.jpg", 1)],
        "test": [("test/4.jpg", -1)],
    }
    assert "folders are published as the label" in notes(source)


@every_form
@both_formats
def test_images_that_are_not_listed_are_named(source, form, name):
    write(source, {name: [{"file_name": "1.jpg", "text": "a"}]}, "1.jpg", "x/2.jpg", form=form)
    assert "1 image that the metadata does not list" in notes(source)
    assert "x/2.jpg" in notes(source)
    assert notes(source, exclude=["x"]) == ""


@every_form
def test_a_path_never_leads_outside(disk, form):
    (disk / "secret.jpg").write(b"secret")
    paths = ["../secret.jpg", "../../secret.jpg", f"{disk}/secret.jpg", None, "1.jpg"]
    rows = [{"file_name": path, "text": "a"} for path in paths]
    [reading] = image_readings(write(disk / "raw", {"metadata.jsonl": rows}, "1.jpg", form=form))
    found = [row.image for batch in reading.batches() for row in batch if row.image]
    assert found + [file.key.encode() for file in reading.links.values()] == [b"1.jpg"]


def test_each_path_of_a_list_is_a_sample(source):
    rows = [{"file_names": ["1.jpg", "2.jpg"], "text": "a"}, {"file_names": ["3.jpg"], "text": "b"}]
    write(source, {"metadata.jsonl": rows}, "1.jpg", "2.jpg", "3.jpg")
    assert read(source) == {"train": [("1.jpg", "a"), ("2.jpg", "a"), ("3.jpg", "b")]}


def test_a_list_may_lie_beside_the_archives(source):
    rows = [{"file_name": p, "label": n} for n, p in enumerate(["3.jpg", "img/1.jpg", "p-2/2.jpg"])]
    write(source, {"metadata.csv": rows})
    write_archive(source / "p-1.zip", named("img/1.jpg"))
    write_archive(source / "p-2.tar", named("2.jpg", "3.jpg"))
    assert read(source) == {"train": [("img/1.jpg", 1), ("2.jpg", 2), ("3.jpg", 0)]}


def test_a_splits_list_names_that_splits_archive(source):
    for split in ("train", "test"):
        write(source, {f"{split}.csv": [{"filename": "1.jpg", "text": split}]})
        write_archive(source / f"{split}.zip", named(f"{split}/1.jpg"))
    assert read(source) == {split: [(f"{split}/1.jpg", split)] for split in ("train", "test")}


def test_what_was_published_before_is_read_as_before(disk):
    images = ["train/cat/1.jpg", "test/dog/2.jpg"]
    only_paths = write(disk / "a", {"metadata.csv": [{"file_name": p} for p in images]}, *images)
    assert read(only_paths) == {"train": [(path, -1) for path in images]}
    assert "lists images in test and train, and all are in one split" in notes(only_paths)

    rows = [{"photo_file_name": path, "text": "a"} for path in images]
    for name, options in {"metadata.csv": {}, "metadata.jsonl": {"unlabelled": True}}.items():
        source = write(disk / name, {name: rows}, *images)
        assert all("/files-" in shard.name for shard in open_source(source, **options).shards)
        assert read(source, text_column="text")["test"] == [(images[1], "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"file_name": "1.jpg"}\n\n{"file_name": ', r"metadata\.jsonl, line 3, cannot be read"),
        (b'[{"file_name": "1.jpg"}]', "line 1, cannot be read .it is no object"),
        (b'{"file_name": "caf\xe9.jpg"}', "line 1, is not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b'{"file_name": "1.jpg", "label": 1}\n{"label": [2]}', "in label that are not all of one"),
        (b"\n", "lists no images"),
        (b'{"name": "1.jpg"}', "has no image column"),
        (b'{"a_file_name": "1.jpg", "b_file_name": "1.jpg"}', "image_column"),
    ],
)
def test_a_file_that_cannot_be_read_says_where_and_why(source, content, message):
    (write(source, {}, "1.jpg") / "metadata.jsonl").write(content)
    with pytest.raises(SourceError, match=message):
        read(source)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_nested_objects_and_ids_reach_the_version(place, is_zipped):
    boxes = [{"bbox": [[1.0, 2, 3, 4]], "category": [0]}, {"bbox": [], "category": []}]
    rows = [{"file_name": f"{n}.jpg", "uid": n, "objects": own} for n, own in enumerate(boxes)]
    files = {"metadata.jsonl": json_lines(rows), "0.jpg": picture(0), "1.jpg": picture(1)}
    for name, data in () if is_zipped else files.items():
        (place / "raw" / name).write(data)
    if is_zipped:
        write_archive(place / "raw/a.zip", files)
    options = {"unlabelled": True, "id_column": "uid", "columns": "objects"}
    publish(place / "raw", place / "data", **options)
    found = open_dataset(place / "data").table.select(["id", "objects"])
    assert found.to_pydict() == {"id": ["0", "1"], "objects": boxes}
    assert not publish(place / "raw", place / "data", **options).changed


def test_an_export_with_captions_is_a_source(disk):
    names = [*write_pictures(disk / "raw", "1.jpg", "2.jpg")]
    write(disk / "raw", {"metadata.jsonl": [{"file_name": n, "text": f"é {n}"} for n in names]})
    first = publish(disk / "raw", disk / "one")
    assert cli("export", disk / "one", disk / "tree").code == 0
    again = publish(disk / "tree", disk / "two")
    assert data_files(disk / "two", again) == data_files(disk / "one", first)
    assert [row["text"] for row in manifest(disk / "two", again)] == ["é 1.jpg", "é 2.jpg"]
