"""Image-caption datasets, from Parquet and from CSV."""

import csv
import io
import json
import os

import pyarrow as pa
import pytest

from shardmill import SourceError, publish
from shardmill.loaders import Loader, open_dataset
from shardmill.tasks.model.parts import PartSizes
from tests.support.commands import cli, python
from tests.support.readers import open_source, read_images
from tests.support.reading import data_files, gate_failure, manifest, metadata, warned
from tests.support.sources import parquet, picture, write_images

CAPTIONS = ["NA", "007", "", 'a "cat", asleep; on a\nmat', "=1+1", " 猫\u2028<b>", "null", "1.50"]
IMAGES = [picture(seed) for seed in range(8)]
ROWS = [[f"images/{number}.jpg", text] for number, text in enumerate(CAPTIONS)]


def as_csv(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def write(place, data, name="captions.csv"):
    for (path, _), image in zip(ROWS, IMAGES, strict=True):
        (place / "raw" / path).write(image)
    (place / "raw" / name).write(data)
    return place / "raw", place / "data"


def pairs(place, result):
    files = data_files(place / "data", result)
    return [(files[row["name"]], row["text"]) for row in manifest(place, result)]


HEADER = ["image_path", "txt"]
FORMS = {
    "plain": as_csv([HEADER, *ROWS], lineterminator="\n"),
    "byte order mark and CRLF": as_csv([HEADER, *ROWS], "utf-8-sig"),
    "UTF-16 with tabs": as_csv([HEADER, *ROWS], "utf-16", delimiter="\t"),
    "semicolons, all quoted": as_csv([HEADER, *ROWS], delimiter=";", quoting=csv.QUOTE_ALL),
    "title and blank rows": as_csv(
        [["Images"], ["Our captions, 2026", ""], [], HEADER, ["", ""], *ROWS, []]
    ),
    "other letter case and order": as_csv(
        [["TXT", "Note", "Image Path"], *([t, "x", p] for p, t in ROWS)]
    ),
    "a comma in a name": as_csv(
        [["image_path", "size (w, h)", "caption", "from"], *([p, "1", t, "web"] for p, t in ROWS)]
    ),
    "a title like a header": as_csv([["Images", "captions"], HEADER, *ROWS]),
    "Hugging Face's names": as_csv([["file_name", "text"], *ROWS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_from_any_spreadsheet_gives_the_same_pairs(disk, form):
    source, _ = write(disk, FORMS[form])
    assert read_images(source) == {"train": [*zip(IMAGES, CAPTIONS, strict=True)]}
    assert not open_source(source).profile({}).notes


def test_a_csv_is_published_with_its_captions_as_they_are(disk):
    result = publish(*write(disk, FORMS["plain"]))
    assert (pairs(disk, result), result.warnings) == ([*zip(IMAGES, CAPTIONS, strict=True)], ())


@pytest.mark.parametrize("layout", ["tree", "shared"])
def test_parquet_gives_them_too_and_the_loader_returns_image_and_caption(place, layout):
    (place / "raw/train.parquet").write(parquet(pa.table({"jpg": IMAGES, "Caption": CAPTIONS})))
    result = publish(place / "raw", place / "data", layout=layout)
    assert pairs(place, result) == [*zip(IMAGES, CAPTIONS, strict=True)]
    assert (metadata(place, result)["captioned"], cli("verify", place / "data").code) == (True, 0)
    [(images, captions)] = Loader(open_dataset(place / "data"), 8)
    assert (images.shape, list(captions)) == ((8, 16, 24, 3), CAPTIONS)


HUGGING_FACE = """
import datasets, json, sys
for folder in sys.argv[1:]:
    splits = datasets.load_dataset("imagefolder", data_dir=folder)
    print(json.dumps({
        name: [[row["image"].size, row["text"]] for row in split] for name, split in splits.items()
    }))
"""


@pytest.mark.slow
def test_hugging_faces_loader_opens_a_version_and_an_export(disk, monkeypatch, inject):
    inject(sizes=PartSizes(captions_per_folder=3))
    (disk / "raw/test.csv").write(as_csv([HEADER, *ROWS[:2]]))
    source, _ = write(disk, FORMS["plain"], "train.csv")
    tree = publish(source, disk / "tree")
    assert sorted(os.listdir(f"{tree.path}/train")) == ["00000", "00001", "00002", "metadata.jsonl"]
    publish(source, disk / "shared", layout="shared")
    assert cli("export", disk / "shared", disk / "out").code == 0
    assert (disk / "out").contents(".jpg", ".jsonl") == disk.at(tree.path).contents(
        ".jpg", ".jsonl"
    )

    ran = python(HUGGING_FACE, tree.path, disk / "out", env=os.environ | {"HF_HOME": disk / "hf"})
    rows = [[[24, 16], text] for text in CAPTIONS]
    assert [*map(json.loads, ran.out.splitlines())] == [{"train": rows, "test": rows[:2]}] * 2, (
        ran.err
    )


def test_verify_notices_an_altered_caption_file(disk):
    file = disk.at(publish(*write(disk, FORMS["plain"])).path) / "train/metadata.jsonl"
    file.write(file.read().replace(b"007", b"7"))
    assert cli("verify", disk / "data").out == f"altered: {file}\n"


def test_a_null_or_endless_caption_rejects_its_row(disk):
    rows = pa.table({"image": IMAGES[:3], "text": ["a", None, "x" * 131_073]})
    source = (disk / "train.parquet").write(parquet(rows))
    message = gate_failure(source, disk / "data", "captions_are_there")
    assert ("row 1: its caption is null" in message, "limit of 131,072" in message) == (True, True)
    assert pairs(disk, publish(source, disk / "data", max_rejected=2)) == [(IMAGES[0], "a")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"image_path,txt\nimages/0.jpg,a cat, asleep\n", "line 2: it has 3 cells"),
        (b"image_path,txt\nimages/0.jpg\n", "line 2: it has 1 cells"),
        (b'image_path,txt\nimages/0.jpg,"a cat\nimages/1.jpg,a dog\n', "line 3: unexpected end"),
        (b"image_path,txt\nimages/0.jpg,caf\xe9\n", "line 2, is not UTF-8"),
        (
            b"image_path,txt\nimages/0.jpg," + b"x" * 200_000,
            "line 2: field larger than field limit .* Shorten that cell",
        ),
        (b"image_path,txt\nimages/0.jpg," + b"x," * 2**20, "line 2, is over the limit"),
        (b'image_path,txt\n0.jpg,"Untitled\n1.jpg,pizza 12"\n', "opened on line 2 takes in"),
        (b"image_path,txt,r\xe9sum\xe9\n", "line 1, is not UTF-8"),
        (b"image_path,label\nimages/0.jpg,0.5\n", "not a whole number"),
        (b"images/0.jpg,a cat\n", "needs a header with image_path"),
    ],
    ids=range(10),
)
def test_a_broken_csv_is_named_with_its_line(disk, text, cause):
    source, data = write(disk, text)
    with pytest.raises(SourceError, match=cause):
        publish(source / "captions.csv", data)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["2", "0", ""], [2, 0, -1]),
        (["b", "007", "7"], [2, 0, 1]),
        (["2", "NA", "10.0"], [2, -1, 10]),
        (["NA", "-1", "NaN", "a"], [0, -1, -1, 1]),
    ],
)
def test_a_csv_may_hold_labels(disk, cells, labels):
    rows = [[path, cell] for (path, _), cell in zip(ROWS, cells, strict=False)]
    result = publish(*write(disk, as_csv([["image_path", "label"], *rows])))
    assert [row["label"] for row in manifest(disk, result)] == labels


def test_labels_come_before_captions_unless_asked_and_the_two_never_mix(disk):
    rows = pa.table({"image": IMAGES, "label": [0] * 8, "text": CAPTIONS})
    source = (disk / "train.parquet").write(parquet(rows))
    assert "as the label, and text is not" in publish(source, disk / "data").warnings[0]
    result = publish(source, disk / "data", text_column="text")
    assert [text for _, text in pairs(disk, result)] == CAPTIONS
    write_images(disk / "labelled")
    gate_failure(disk / "labelled", disk / "data", "labels_are_of_one_sort", partition="b")


def test_csvs_share_one_type_of_label_and_none_is_passed_over_in_silence(disk):
    source, data = write(disk, b"filename,label\nimages/0.jpg,7\nimages/1.jpg,A\n", "train.csv")
    (source / "val.csv").write(b"filename,label\nimages/2.jpg,7\n")
    (source / "test.csv").write(b"filename\nimages/3.jpg\n")
    (source / "scores.csv").write(b"id,score\n")
    result = publish(source, data)
    assert [row["label"] for row in manifest(disk, result)] == [0, 1, 0, -1]
    assert ["Passed over scores.csv" in warning for warning in result.warnings].count(True) == 1
    (source / "scores.csv").write(b"version https://git-lfs")
    with pytest.raises(SourceError, match=r"scores\.csv is a Git LFS pointer"):
        publish(source, data)


def test_an_unread_split_column_and_renumbered_classes_are_told(disk):
    places = write(disk, b"image_path,label,split\nimages/0.jpg,1,train\nimages/1.jpg,A,test\n")
    assert "split column of captions.csv is not read" in publish(*places).warnings[0]
    write(disk, b"image_path,label\nimages/0.jpg,1\nimages/1.jpg,0\n")
    assert warned(publish(*places)) == ["classes_keep_their_numbers"]


def test_an_unchanged_csv_is_read_again_when_another_turns_the_labels_into_text(disk):
    places = write(disk, b"image_path,label\nimages/0.jpg,1\nimages/1.jpg,0\n", "test.csv")
    for cell, labels in ((b"0", [0, 1, 0]), (b"+", [0, 2, 1])):
        (disk / "raw/train.csv").write(b"image_path,label\nimages/2.jpg," + cell)
        assert [row["label"] for row in manifest(disk, publish(*places))] == labels
