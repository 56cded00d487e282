"""Duplicates, leaks and label conflicts."""

import io
import itertools

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from shardmill import publish
from shardmill.store.manifest import read_files
from shardmill.store.versions import open_version
from shardmill.tasks.images.copies import Candidates, confirmed
from shardmill.tasks.images.copy_sorts import CONFLICT, EARLIER, LATER, REPEAT
from tests.support.drawings import DRAWINGS
from tests.support.reading import beside, gate_failure, warned
from tests.support.sources import copy_of, encoded, photo, shard


def commented(jpeg):
    return jpeg[:2] + b"\xff\xfe\x00\x06note" + jpeg[2:]


COPIES = {
    "another comment": commented,
    "the same bytes": lambda data: data,
    "quality 30": lambda data: copy_of(data, quality=30),
    "progressive": lambda data: copy_of(data, progressive=True),
    "half size": lambda data: copy_of(data, (160, 120)),
    "a small square": lambda data: copy_of(data, (32, 32)),
    "enlarged": lambda data: copy_of(data, (901, 677)),
    "PNG": lambda data: copy_of(data, (200, 150), "PNG"),
    "WebP": lambda data: copy_of(data, format="WEBP"),
}


def labelled(first, count=3):
    return [(photo(first + row), row % 3) for row in range(count)]


def write(source, **splits):
    for split, rows in splits.items():
        (source / f"{split}.parquet").write(shard(rows))


def listed(data, result):
    rows = beside(data, result.report, "duplicates.parquet").rows()
    return [(row["problem"], row["name"], row["other_name"], row["exact"]) for row in rows]


@pytest.mark.parametrize("edit", COPIES)
def test_a_copy_in_another_split_is_a_leak(source, data, edit):
    write(source, train=labelled(0, 9), test=[*labelled(10), (COPIES[edit](photo(4)), 1)])
    result = publish(source, data)
    assert warned(result) == ["no_leaked_images"]
    pair = "test/class_001/img_00001", "train/class_001/img_00001.jpg"
    [(problem, name, other, exact)] = listed(data, result)
    assert (problem, name.rpartition(".")[0], other, exact) == (
        "leak",
        *pair,
        edit == "the same bytes",
    )


def test_a_leak_names_the_files_of_the_source(source, data):
    for name, seed in (("train/cat/tom.jpg", 0), ("train/dog/rex.jpg", 1), ("test/cat/x.jpg", 0)):
        (source / name).write(photo(seed))
    result = publish(source, data, silence=["no_empty_class"])
    [warning], page = result.warnings, data.at(result.report).read().decode()
    assert "(from test/cat/x.jpg) and train/class_000/img_00000.jpg (from train/cat/tom" in warning
    [row] = beside(data, result.report, "duplicates.parquet").rows()
    assert (row["source_name"], row["other_source_name"]) == ("test/cat/x.jpg", "train/cat/tom.jpg")
    assert "from train/cat/tom.jpg" in page
    assert "highest labels -1" not in page


@pytest.mark.parametrize(
    ("warning", "train", "test"),
    [
        ("no_duplicate_images", 0, None),
        ("no_label_conflicts", 1, None),
        ("no_leaked_images", None, 0),
    ],
)
def test_each_can_fail_the_gate_and_the_failed_run_lists_the_pairs(
    source, data, warning, train, test
):
    def extra(label):
        return [] if label is None else [(copy_of(photo(0), quality=50), label)]

    write(source, train=labelled(0) + extra(train), test=labelled(10) + extra(test))
    message = gate_failure(source, data, warning, fail_on=warning)
    assert "train/class_000/img_00000.jpg" in message
    assert any(name.endswith("/duplicates.parquet") for name in (data / "reports").names())


def test_an_unlabelled_copy_is_no_conflict_and_a_leak_is_found_across_partitions(source, data):
    write(source / "a", train=labelled(0))
    write(source / "b", test=[(copy_of(photo(1), (100, 75)), -1)])
    assert warned(publish(source / "a", data, partition="a")) == []
    assert warned(publish(source / "b", data, partition="b")) == ["no_leaked_images"]


def test_blank_pictures_are_alike_only_if_their_bytes_are(source, data):
    blanks = [encoded(Image.new("RGB", (40, 30), c)) for c in ("red", "green", "navy", "red")]
    write(source, train=list(zip(blanks, [0, 1, 2, 0], strict=True)))
    assert [(row[0], row[3]) for row in listed(data, publish(source, data))] == [
        ("duplicate", True)
    ]


def test_without_decoding_only_the_same_bytes_are_found(source, data):
    write(source, train=labelled(0), test=[(photo(0), 0), (copy_of(photo(1)), 1), (photo(9), 2)])
    assert [row[3] for row in listed(data, publish(source, data, validate="header"))] == [True]


def test_the_leaks_of_the_sample_are_reported(samples, data):
    result = publish(samples / "parquet/datasets", data)
    leaks = [
        name.partition("/")[0] for problem, name, *_ in listed(data, result) if problem == "leak"
    ]
    assert leaks == ["validation"] * 6 + ["test"] * 5
    assert "validation has 6 images also found in train" in " ".join(result.warnings)


def test_real_photos_are_told_apart_and_their_copies_found(samples, source, data):
    photos = [path.read_bytes() for path in sorted((samples / "photos").iterdir())]
    copies = [copy_of(file, (128, 128), quality=60) for file in photos[::2]]
    write(source, train=[(file, 0) for file in photos], test=[(file, 0) for file in copies])
    found = listed(data, publish(source, data))
    numbers = [[int(name[-9:-4]) for name in row[1:3]] for row in found]
    assert all(2 * copy == original for copy, original in numbers)
    assert len(found) >= 0.97 * len(copies)


def test_screenshots_that_differ_in_one_digit_are_no_copies(source, data):
    write(source, train=[(encoded(DRAWINGS["dialog"](number)), 0) for number in range(10)])
    assert "no_duplicate_images" not in warned(publish(source, data))


@pytest.mark.parametrize("name", ["screenshot", "chart", "document", "digits"])
def test_pictures_of_one_layout_are_no_copies_and_a_real_copy_among_them_is_one(source, data, name):
    files = [encoded(DRAWINGS[name](number), "PNG") for number in range(10)]
    train, test = files[:6], [*files[6:], copy_of(files[2], quality=90)]
    write(source, train=[(file, 0) for file in train], test=[(file, 0) for file in test])
    [(problem, name, other, _)] = listed(data, publish(source, data))
    assert (problem, name[-9:], other[-9:]) == ("leak", "00004.jpg", "00002.png")
    result = publish(source, data / "dropped", drop_leaked=True)
    assert [row["row"] for row in beside(data, result.report, "rejected.parquet").rows()] == [2]


def test_the_same_drawing_in_other_colours_is_no_copy(source, data):
    grey = Image.open(io.BytesIO(photo(0))).convert("L")
    tinted = [Image.merge("YCbCr", [grey, *[Image.new("L", grey.size, n)] * 2]) for n in (110, 146)]
    write(source, train=[(encoded(image), 0) for image in tinted])
    assert "no_duplicate_images" not in warned(publish(source, data))


def test_only_the_same_bytes_count_if_that_is_asked(source, data):
    write(source, train=labelled(0, 6), test=[(photo(0), 0), (copy_of(photo(1)), 1), (photo(9), 2)])
    assert [row[3] for row in listed(data, publish(source, data, copies="exact"))] == [True]
    options = {"copies": "exact", "drop_leaked": True, "validate": "header"}
    assert publish(source, data, **options).rows == {"train": 5, "test": 3}


def test_jpegs_that_differ_only_in_tags_are_copies_without_being_read(source, data):
    test = [(commented(photo(0)), 0), (copy_of(photo(1), quality=50), 1)]
    write(source, train=labelled(0), test=test)
    publish(source, data)
    files, asked = read_files(open_version(data)), []

    def read(row):
        asked.append(row)
        return (data / files["path"][row].as_py()).read()

    [found] = confirmed([Candidates(files).pairs(EARLIER)], files, read)
    assert (found.rows.tolist(), found.others.tolist()) == ([3, 4], [0, 1])
    assert sorted(asked) == [1, 4]
    assert publish(source, data / "dropped", drop_leaked=True, rebuild=True).rows["train"] == 1


def made_up(hashes, splits, labels):
    return pa.table(
        {
            "split": [f"split {number}" for number in splits],
            "label": labels,
            "sha256": [str(row) for row in range(len(hashes))],
            "likeness": pa.array([row.astype("i1").tobytes() for row in hashes], pa.binary(64)),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_what_comparing_every_pair_does(seed):
    random = np.random.default_rng(seed)
    hashes = random.normal(0, 32, (400, 64)).clip(-100, 100).round()[random.integers(400, size=700)]
    hashes[:, 1:-1] += random.integers(-1, 2, (700, 62)) * (random.random((700, 1)) < 0.7)
    splits, labels = np.sort(random.integers(3, size=700)), random.integers(-1, 2, 700)
    alike = np.linalg.norm(hashes[:, None] - hashes, axis=2) < 32
    mine, theirs = np.meshgrid(*[np.arange(700)] * 2, indexing="ij")
    both_labelled = (labels[mine] >= 0) & (labels[theirs] >= 0)
    copies = Candidates(made_up(hashes, splits, labels))
    for (rows, others, _), related in (
        (copies.pairs(REPEAT), (splits[mine] == splits[theirs]) & (theirs < mine)),
        (copies.pairs(EARLIER), splits[theirs] < splits[mine]),
        (copies.pairs(LATER), splits[theirs] > splits[mine]),
        (copies.pairs(CONFLICT), both_labelled & (labels[mine] != labels[theirs])),
    ):
        assert rows.tolist() == np.flatnonzero((alike & related).any(axis=1)).tolist()
        assert len(rows) > 50
        assert (alike & related)[rows, others].all()


def test_a_chain_of_small_changes_joins_only_its_neighbours():
    start = np.random.default_rng(0).normal(0, 30, 64).round()
    frames = np.array([start + 20 * step * (np.arange(64) == 5) for step in range(4)])
    rows, _, _ = Candidates(made_up(frames, [0, 0, 0, 1], [0] * 4)).pairs(LATER)
    assert rows.tolist() == [2]


def test_thousands_of_copies_of_one_picture_are_all_found():
    one = np.random.default_rng(0).normal(0, 30, 64).round()
    hashes = np.array([*itertools.repeat(one, 5000), one + (np.arange(64) == 5)])
    rows, _, _ = Candidates(made_up(hashes, [0] * 5000 + [1], [0] * 5001)).pairs(LATER)
    assert len(rows) == 5000
