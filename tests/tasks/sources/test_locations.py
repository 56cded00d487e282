"""Where shards lie: Hub layouts, patterns and odd names."""

import hashlib
import os
import uuid

import fsspec
import pyarrow as pa
import pytest

from shardmill import SourceError, publish
from tests.support.places import Place
from tests.support.reading import images, warned
from tests.support.sources import (
    expected_tree,
    image_rows,
    parquet,
    shard,
    write_criteo,
    write_images,
)

ROWS = {"train": image_rows(0) + image_rows(1), "test": image_rows(2)}
SHARDS = [shard(image_rows(seed)) for seed in range(3)]
STRAYS = {
    "README.md": b"# A, b, c",
    ".gitattributes": b"*.parquet filter=lfs",
    "dataset_infos.json": b"{}",
    "train.csv": b"id,score\n1,2\n",
    "data/._train-00000-of-00002.parquet": b"junk",
    "__MACOSX/train.parquet": b"junk",
    ".cache/huggingface/download/train.parquet": b"junk",
}
LAYOUTS = [
    [
        "data/train-00000-of-00002.parquet",
        "data/train-00001-of-00002.parquet",
        "data/test-00000-of-00001.parquet",
    ],
    [
        "en/train-00000-of-00002-9a3f.parquet",
        "en/train-00001-of-00002-77c1.parquet",
        "en/valid-00000-of-00001-0b.parquet",
    ],
    ["default/train/0000.parquet", "default/train/0001.parquet", "default/validation/0000.parquet"],
    [
        "plain/partial-train/0000.parquet",
        "plain/partial-train/0001.parquet",
        "plain/partial-dev/0000.parquet",
    ],
    ["Train_2.PARQUET", "Train_10.PARQUET", "VAL.pq"],
    [
        "train.parquet/part-0.snappy.parquet",
        "train.parquet/part-1.snappy.parquet",
        "dev.parquet/part-0.parquet",
    ],
]


@pytest.mark.parametrize("names", LAYOUTS)
def test_usual_layouts_with_stray_files(disk, names):
    for name, data in (STRAYS | dict(zip(names, SHARDS, strict=True))).items():
        (disk / "raw" / name).write(data)
    assert images(disk, publish(disk / "raw", disk / "data")) == expected_tree(ROWS)


def test_two_configs_are_refused_and_one_can_be_named(disk):
    for config in ("160px", "320px"):
        write_images(disk / "raw" / config)
    with pytest.raises(SourceError, match="160px and 320px"):
        publish(disk / "raw", disk / "data")
    assert publish(disk / "raw/160px", disk / "data").rows["train"] == 18


def test_a_hub_snapshot_of_links_may_name_its_images_by_path(disk):
    paths = {f"images/{number}.jpg": data for number, (data, _) in enumerate(ROWS["test"])}
    listing = pa.table({"image": [*paths], "label": [label for _, label in ROWS["test"]]})
    for name, data in (paths | {"data/train.parquet": parquet(listing)}).items():
        blob = (disk / "blobs" / hashlib.sha256(data).hexdigest()).write(data)
        os.makedirs(os.path.dirname(link := disk / "snapshots/abc" / name), exist_ok=True)
        os.symlink(blob, link)
    result = publish(disk / "snapshots/abc", disk / "data")
    assert images(disk, result) == expected_tree({"train": ROWS["test"]})


def test_one_file_needs_no_suffix(disk):
    assert publish((disk / "0a1b2c").write(SHARDS[0]), disk / "data").rows == {"train": 6}


@pytest.mark.parametrize(
    ("pattern", "rows", "warnings"),
    [
        ("", {"train": 18, "test": 3}, []),
        ("/*.parquet", {"train": 18, "test": 3}, []),
        ("/train-*", {"train": 18}, []),
        ("/**/test-?????-of-*", {"test": 3}, []),
        ("/train-0000[01]-of-00003.parquet", {"train": 12}, ["pattern_takes_whole_series"]),
    ],
)
def test_a_pattern_below_a_folder_with_spaces_brackets_and_accents(place, pattern, rows, warnings):
    folder = place / ("données 日本 (v2)" if "[" in pattern else "données [v2] 日本")
    write_images(folder)
    result = publish(folder + pattern, place / "data [é]")
    assert (result.rows, warned(result)) == (rows, warnings)
    assert not publish(folder + pattern, place / "data [é]").changed


def test_a_pattern_may_match_folders_or_nothing(place):
    for day in (1, 2, 30):
        write_criteo(place / f"raw/day_{day}", day, test=0)
    assert publish(place / "raw/day_?", place / "data").rows == {"train": 400}
    with pytest.raises(SourceError, match=r"raw/night_\* does not exist"):
        publish(place / "raw/night_*", place / "data")


def test_a_filesystem_that_lists_times_in_another_form_is_not_taken_for_changing():
    memory = Place(f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory"))
    write_images(memory / "source")
    assert publish(memory / "source", memory / "data").rows == {"train": 18, "test": 3}
