"""Columns that are carried beside the images."""

import datetime
import decimal
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardmill
from shardmill import SourceError, publish
from shardmill.loaders import open_dataset
from tests.support.commands import cli
from tests.support.reading import gate_failure, manifest, warned
from tests.support.sources import id_of, image_layouts, picture, table, write_pictures

BOXES = [[[0.0, 1.0, 5.0, 6.0]], [], [[1.0, 1.0, 2.0, 2.0], [3.0, 3.0, 9.0, 9.0]], None]
MOMENT = datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC)
COLUMNS = {
    "boxes": pa.array(BOXES, pa.list_(pa.list_(pa.float32(), 4))),
    "objects": pa.array([{"area": [n], "note": "=1+1"} for n in range(4)]),
    "taken": pa.array([MOMENT] * 4, pa.timestamp("ms", "UTC")),
    "price": pa.array([decimal.Decimal("1.50"), None] * 2),
    "mask": pa.array([b"\xff\x00"] * 4),
    "tags": pa.array([[("a", 1)], [], None, [("b", 2)]], pa.map_(pa.string(), pa.int8())),
    "camera": pa.array(["x", "007", "x", None]).dictionary_encode(),
    "big": pa.array([2**64 - 1, 0, 1, 2], pa.uint64()),
    "half": pa.array([0.5, 1.0, 1.5, 2.0], pa.float16()),
    "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24).reshape(4, 2, 3)),
    "nothing": pa.nulls(4),
}


def carried(data, *names, split="train"):
    return open_dataset(data, split).table.select(names).to_pydict()


@image_layouts
def test_any_type_lasts_through_rejections_partitions_and_corrections(disk, data, layout):
    images = [picture(1), b"junk", picture(2), picture(3)]
    (disk / "a/train.parquet").write(table(0, image=images, **COLUMNS))
    (disk / "b/train.parquet").write(table(1, **COLUMNS))
    for day in "ab":
        publish(disk / day, data, partition=day, columns="all", layout=layout, max_rejected=1)
    shardmill.remove(data, [id_of(picture(2))])
    publish(
        disk / "b",
        data,
        partition="b",
        columns="all",
        layout="packed" if layout == "tree" else "tree",
    )
    expected = {n: [v.to_pylist()[at] for at in (0, 3, 0, 1, 2, 3)] for n, v in COLUMNS.items()}
    assert carried(data, *COLUMNS) == expected
    assert open_dataset(data).table["boxes"].type.value_type.list_size == 4
    assert "boxes, objects, taken" in cli("show", data).out


def test_a_run_names_the_columns_that_it_leaves_out(source, data):
    (source / "train.parquet").write(table(0, boxes=BOXES, camera=[*"abcd"], Score=[1] * 4))
    result = publish(source, data)
    assert warned(result) == ["no_columns_left_out"]
    assert "Left out 3 columns of the source: boxes, camera, Score." in result.warnings[0]
    ran = cli("publish", source, data, "--columns", "score, boxes")
    assert ("Warning" in ran.err, "Left out 1 column of the source: camera." in ran.err) == (
        False,
        True,
    )
    assert carried(data, "Score", "boxes") == {"Score": [1] * 4, "boxes": BOXES}
    with pytest.raises(SourceError, match=r"no column 'box' to carry.*label, boxes, camera"):
        publish(source, data, columns=["box"])


def test_key_value_folders_are_columns_too(source, data):
    for seed, folder in enumerate(
        ["site=7/label=cat", "site=__HIVE_DEFAULT_PARTITION__/label=dog"]
    ):
        (source / f"split=train/{folder}/part-0.parquet").write(table(seed, 2, label=None))
    assert "Left out 1 column of the source: site." in publish(source, data).warnings[0]
    publish(source, data, columns="all")
    assert carried(data, "site", "label") == {"site": [7, 7, None, None], "label": [0, 0, 1, 1]}


def test_a_column_with_one_of_our_names_gets_a_prefix(source, data):
    (source / "train.parquet").write(table(0, width=[640] * 4, id=[1, 2, 3, 4]))
    publish(source, data, columns="all")
    assert carried(data, "width", "carried_width", "carried_id") == {
        "width": [24] * 4,
        "carried_width": [640] * 4,
        "carried_id": [1, 2, 3, 4],
    }


def test_a_csv_column_is_typed_only_if_every_cell_allows_it(source, data):
    write_pictures(source, "a.jpg", "b.jpg", "c.jpg")
    header = "image_path,label,age,score,zip,flag,long,mixed\n"
    (source / "train.csv").write(
        f"{header}a.jpg,0,31,0.5,007,true,{10**25},1\nb.jpg,1,,2,100,FALSE,1,2\n".encode()
    )
    (source / "test.csv").write(f"{header}c.jpg,0,4,1,200,,3,x\n".encode())
    result = publish(source, data, columns="all")
    assert carried(data, "age", "score", "zip", "flag", "long", "mixed") == {
        "age": [31, None],
        "score": [0.5, 2.0],
        "zip": ["007", "100"],
        "flag": [True, False],
        "long": [str(10**25), "1"],
        "mixed": ["1", "2"],
    }
    assert "mixed has numbers in " in str(result.warnings)


def test_na_is_null_among_numbers_and_text_among_text(source, data):
    write_pictures(source, "a.jpg", "b.jpg")
    rows = b"image_path,label,patient,country\na.jpg,0,1000.0,NA\nb.jpg,1,NA,ZA\n"
    (source / "train.csv").write(rows)
    publish(source, data, columns="all")
    assert carried(data, "patient", "country") == {"patient": [1000, None], "country": ["NA", "ZA"]}


def test_shards_and_partitions_may_lack_a_column_but_not_disagree_on_its_sort(disk, data):
    (disk / "a/train.parquet").write(table(0, score=[1, 2, 3, 4]))
    (disk / "a/test.parquet").write(table(1))
    (disk / "b/train.parquet").write(table(2, score=[0.5] * 4, boxes=BOXES))
    (disk / "c/train.parquet").write(table(3, score=BOXES))
    publish(disk / "a", data, partition="a", columns="all")
    result = publish(disk / "b", data, partition="b", columns="all")
    assert "partitions_carry_the_same_columns" in warned(result)
    assert carried(data, "score", "boxes") == {
        "score": [1, 2, 3, 4, *[0.5] * 4],
        "boxes": [None] * 4 + BOXES,
    }
    assert carried(data, "score", split="test") == {"score": [None] * 4}
    with pytest.raises(SourceError, match=r"score is double in partition 'b', but list.* 'c'"):
        publish(disk / "c", data, partition="c", columns="all")
    shardmill.drop(data, "b")
    assert open_dataset(data).table.column_names[-2:] == ["orientation", "score"]
    assert open_dataset(data).table["score"].type == pa.int64()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_boxes_can_be_mapped_from_the_sources_size_and_rotation(source, data, format):
    exif = Image.Exif()
    exif[0x0112] = 6
    images = [
        picture(0, (40, 20), format=format, exif=exif),
        picture(1, (30, 60)),
        picture(2, (12, 10)),
    ]
    (source / "train.parquet").write(table(0, 3, image=images, boxes=BOXES[:3]))
    assert "coordinates_still_fit" not in warned(publish(source, data, resize=10))
    result = publish(source, data, resize=10, columns="boxes")
    assert warned(result) == ["coordinates_still_fit"]
    assert "in boxes are the source's, and no longer fit 2 images" in result.warnings[0]
    names = ("source_width", "source_height", "orientation", "width", "height")
    assert [*zip(*carried(data, *names).values(), strict=True)] == [
        (40, 20, 6, 10, 20),
        (30, 60, 1, 10, 20),
        (12, 10, 1, 12, 10),
    ]


def test_a_label_and_a_caption_go_together(source, data):
    (source / "train.parquet").write(table(0, prompt=[*"abcd"]))
    (source / "test.parquet").write(table(1, label=None, prompt=[*"efgh"]))
    result = publish(source, data, label_column="label", text_column="prompt")
    assert carried(data, "label", "caption") == {"label": [0, 1, 0, 1], "caption": [*"abcd"]}
    assert carried(data, "label", "caption", split="test") == {
        "label": [-1] * 4,
        "caption": [*"efgh"],
    }
    assert manifest(data, result)[1]["name"] == "train/class_001/img_00000.jpg"
    assert open_dataset(data)[1][1] == 1


def test_a_users_suite_checks_a_carried_column(source, data):
    (source / "train.parquet").write(table(0, score=[0.1, 0.2, 7.0, 0.3]))
    rule = {
        "type": "expect_column_values_to_be_between",
        "kwargs": {"column": "score", "max_value": 1},
    }
    suite = {"name": "scores", "meta": {"table": "images"}, "expectations": [rule]}
    message = gate_failure(source, data, "scores", columns="score", suite=suite)
    assert "train/class_000/img_00001.jpg has score 7" in message
    publish(source, data, columns="score")
    with pytest.raises(shardmill.QualityError, match="has score 7"):
        publish(source, data, columns="score", suite=suite)


@pytest.mark.parametrize("exported", [False, True], ids=["version", "export"])
def test_a_tree_with_columns_is_a_source_again(source, data, disk, exported):
    (source / "train.parquet").write(table(0, label=["b", "a", "b", "c"], boxes=BOXES))
    folder = publish(source, data, columns="boxes").path
    assert cli("export", data, disk / "out").code == 0
    publish(disk / "out" if exported else folder, disk / "again", columns="boxes", id_column="id")
    assert carried(disk / "again", "id", "label", "boxes") == carried(data, "id", "label", "boxes")
    assert open_dataset(disk / "again").metadata["class_names"] == [*"abc"]
    listed = pq.read_table(io.BytesIO((disk / "out/train/metadata.parquet").read()))
    assert listed.column_names == ["file_name", "id", "label", "boxes"]


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["b", "a", "b", "c"], [["b", "c"], [], ["a"], ["c"]]])
def test_hugging_face_sees_the_columns(source, data, labels, tmp_path):
    from datasets import load_dataset

    (source / "train.parquet").write(table(0, label=labels, txt=[*"wxyz"], **COLUMNS))
    (source / "test.parquet").write(table(1, label=labels, txt=[*"wxyz"]))
    columns = ["boxes", "objects", "taken", "camera"]
    result = publish(source, data, columns=columns, label_column="label", text_column="txt")
    loaded = load_dataset("imagefolder", data_dir=result.path, cache_dir=tmp_path / "hub")
    rows = sorted(loaded["train"], key=lambda row: row["text"])
    feature = loaded["train"].features["label"]
    assert [getattr(feature, "feature", feature).int2str(row["label"]) for row in rows] == labels
    assert [row["id"] for row in rows] == [id_of(picture(n)) for n in range(4)]
    assert rows[0]["image"].size == (24, 16)
    for name in columns:
        assert [row[name] for row in rows] == COLUMNS[name].to_pylist()
    assert len(loaded["test"]) == 4


@pytest.mark.slow
def test_the_class_names_of_boxes_are_kept(source, data, tmp_path):
    from datasets import ClassLabel, Dataset, Features, List, Value, load_dataset

    objects = {"category": List(ClassLabel(names=["mask", "glove"])), "note": Value("string")}
    rows = {"image": [picture(0)], "objects": [{"category": [1, 0], "note": "a"}]}
    features = Features(image=Value("binary"), objects=objects)
    Dataset.from_dict(rows, features).to_parquet(str(tmp_path / "train.parquet"))
    result = publish(tmp_path / "train.parquet", data, unlabelled=True, columns="all")
    assert "'names': ['mask', 'glove']" in str(open_dataset(data).metadata["carried_features"])
    loaded = load_dataset("imagefolder", data_dir=result.path, cache_dir=tmp_path / "hub")
    assert loaded["train"].features["objects"] == objects
