"""Parquet from any writer: its cells, columns and labels."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import SourceError, publish
from shardmill.loaders import open_dataset
from tests.support.readers import read_images
from tests.support.reading import data_files, gate_failure, images, manifest, metadata
from tests.support.sources import IMAGE_CELL, expected_tree, image_rows, parquet, picture, shard

ROWS = image_rows(0)
IMAGES, LABELS = (list(column) for column in zip(*ROWS, strict=True))
TREE = expected_tree({"train": ROWS})


def table(features=None, **columns):
    described = {name: {"_type": kind} for name, kind in (features or {}).items()}
    return pa.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": described}})}
    )


def write(place, rows, name="train.parquet", **options):
    (place / "raw" / name).write(parquet(rows, **{"row_group_size": 4, **options}))
    return place / "raw", place / "data"


CELLS = {
    "binary": pa.array(IMAGES),
    "large binary": pa.array(IMAGES, pa.large_binary()),
    "view": pa.array(IMAGES, pa.binary_view()),
    "dictionary": pa.array(IMAGES).dictionary_encode(),
    "struct": pa.array([{"bytes": data, "path": "/elsewhere/a.jpg"} for data in IMAGES]),
    "struct of large types": pa.array(
        [{"bytes": data} for data in IMAGES],
        pa.struct([("path", pa.large_string()), ("bytes", pa.large_binary())]),
    ),
    "lists of one": pa.array([[data] for data in IMAGES]),
}


@pytest.mark.parametrize("cells", CELLS)
def test_every_type_of_cell(disk, cells):
    assert read_images(write(disk, table(image=CELLS[cells], label=LABELS))[0]) == {"train": ROWS}


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_codec(disk, codec):
    places = write(
        disk, table(image=IMAGES, label=LABELS), compression=codec, data_page_version="2.0"
    )
    assert read_images(places[0]) == {"train": ROWS}


@pytest.mark.slow
def test_a_row_group_over_2_gb(disk):
    padded = picture(0) + bytes(2**25)
    cells = pa.chunked_array([pa.array([{"bytes": padded}], IMAGE_CELL)] * 66)
    options = {"use_dictionary": False, "write_batch_size": 1, "write_statistics": False}
    pq.write_table(
        table(image=cells, label=[0] * 66), disk / "train.parquet", compression="zstd", **options
    )
    footer = pq.read_metadata(disk / "train.parquet")
    assert (footer.num_row_groups, footer.row_group(0).total_byte_size > 2**31) == (1, True)
    # Resized, so that the test does not also write 2 GB.
    assert publish(disk / "train.parquet", disk / "data", resize=8).rows == {"train": 66}


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"img": IMAGES, "fine_label": LABELS, "id": range(6)}, None),
        (
            {"IMAGE": IMAGES, "Label": LABELS, "thumbnail": [b"x"] * 6, "coarse_label": [0] * 6},
            None,
        ),
        ({"jpg": IMAGES, "ClassId": LABELS, "path": ["a.jpg"] * 6}, None),
        (
            {"hash": [b"x"] * 6, "фото": IMAGES, "вид": LABELS, "n": [9] * 6},
            {"фото": "Image", "вид": "ClassLabel"},
        ),
    ],
)
def test_columns_are_found_under_any_name(disk, columns, features):
    assert read_images(write(disk, table(features, **columns))[0]) == {"train": ROWS}


@pytest.mark.parametrize(
    ("columns", "cause", "option"),
    [
        (
            {"img": IMAGES, "fine_label": LABELS, "coarse_label": [0] * 6},
            "several possible label columns",
            {"label_column": "FINE_LABEL"},
        ),
        (
            {"left": IMAGES, "right": IMAGES[::-1], "label": LABELS},
            "several possible image columns",
            {"image_column": "left"},
        ),
        ({"image": IMAGES, "id": LABELS}, "plainly a label or a caption", {"label_column": "id"}),
        (
            {"image": IMAGES, "category": LABELS, "caption": ["a"] * 6},
            "labels .* or captions",
            {"label_column": "category"},
        ),
    ],
)
def test_an_ambiguous_file_names_its_columns_and_the_option_that_settles_it(
    disk, columns, cause, option
):
    places, [name] = write(disk, table(**columns)), option
    with pytest.raises(SourceError, match=f"{cause}.*Its columns are: .*`{name}`"):
        publish(*places)
    assert read_images(places[0], **option) == {"train": ROWS}


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([0, 1, None, 0, 1, -1], pa.int8()),
        pa.array([0, 1, float("nan"), 0, 1, None], pa.float32()),
        pa.array([False, True, None, False, True, None]),
        pa.array([0, 1, None, 0, 1, None]).dictionary_encode(),
        pa.array(["a", "b", None, "a", "b", ""]),
        pa.DictionaryArray.from_arrays(
            pa.array([1, 0, None, 1, 0, None]), pa.array(["b", "a", "unused"])
        ),
    ],
    ids=lambda labels: str(labels.type),
)
def test_every_type_of_label(disk, labels):
    result = publish(*write(disk, table(image=IMAGES, label=labels)))
    rows = [*zip(IMAGES, [0, 1, -1, 0, 1, -1], strict=True)]
    assert (images(disk, result), metadata(disk, result)["num_classes"]) == (
        expected_tree({"train": rows}),
        2,
    )


def test_a_fraction_is_no_label(disk):
    with pytest.raises(SourceError, match=r"row 4, has 0\.5 in label"):
        publish(*write(disk, table(image=IMAGES, label=[0, 1, 2, 0, 0.5, 1])))


@pytest.mark.parametrize(
    "columns", [{}, {"label": pa.nulls(6)}, {"label": [-1] * 6}, {"id": range(6)}]
)
def test_a_test_split_without_labels_is_unlabelled(disk, columns):
    write(disk, table(image=IMAGES, label=LABELS))
    result = publish(*write(disk, table(image=IMAGES[::-1], **columns), "test.parquet"))
    assert metadata(disk, result)["class_counts"]["test"] == {"-1": 6}


def test_one_shard_of_a_split_without_its_label_column_is_refused(disk):
    write(disk, table(image=IMAGES, label=LABELS), "train-1.parquet")
    with pytest.raises(SourceError, match=r"train-2\.parquet has no column"):
        publish(*write(disk, table(image=IMAGES), "train-2.parquet"))


@pytest.mark.parametrize("layout", ["tree", "shared"])
def test_text_labels_keep_their_numbers_when_classes_come_and_go(place, layout):
    def named(*names, shard="train-1.parquet", **options):
        rows = table(image=[picture(ord(name[0])) for name in names], label=names)
        result = publish(*write(place, rows, shard), layout=layout, allow_shrink=True, **options)
        return metadata(place, result)["class_names"], [r["label"] for r in manifest(place, result)]

    assert named("猫", "dog", "../../x") == (["../../x", "dog", "猫"], [2, 1, 0])
    assert named("ant", "dog", shard="train-2.parquet") == (
        ["../../x", "dog", "猫", "ant"],
        [2, 1, 0, 3, 1],
    )
    assert named("007", "NA")[1] == [4, 5, 3, 1]
    assert named("猫", partition="later")[1] == [4, 5, 3, 1, 2, 3, 1]


def test_racing_partitions_with_text_labels_agree_on_the_numbers(disk, steps):
    files = {
        name: (disk / f"{name}.parquet").write(parquet(table(image=IMAGES[:1], label=[name])))
        for name in "az"
    }
    steps.before("commit", lambda: publish(files["z"], disk / "data", partition="z"))
    result = publish(files["a"], disk / "data", partition="a")
    assert metadata(disk, result)["class_names"] == ["z", "a"]
    assert [(row["partition"], row["name"][:15]) for row in manifest(disk, result)] == [
        ("a", "train/class_001"),
        ("z", "train/class_000"),
    ]


def test_text_labels_join_declared_classes_but_not_bare_numbers_or_a_shared_name(disk):
    text = (disk / "text.parquet").write(parquet(table(image=IMAGES[:2], label=["fox", "ant"])))
    for name, names in (
        ("named", ["cat", "dog", "fox"]),
        ("bare", None),
        ("twice", ["fox", "a", "fox"]),
    ):
        publish((disk / "numbers.parquet").write(shard(ROWS, names)), disk / name, partition="a")
    result = publish(text, disk / "named", partition="b")
    assert [row["label"] for row in manifest(disk, result)][6:] == [2, 3]
    gate_failure(text, disk / "bare", "labels_are_of_one_sort", partition="b")
    with pytest.raises(SourceError, match="2 classes are named 'fox'"):
        publish(text, disk / "twice", partition="b")


def test_more_than_a_thousand_text_labels_sort_as_their_folders_do(disk):
    names = [f"n{number:04d}" for number in range(1002)]
    result = publish(
        *write(disk, table(image=IMAGES[:1] * 1002, label=names[::-1]), row_group_size=600)
    )
    assert sorted(os.listdir(f"{result.path}/train")) == [f"class_{n:04d}" for n in range(1002)]
    assert manifest(disk, result)[0]["name"] == "train/class_1001/img_00000.jpg"


@pytest.mark.parametrize("cell", ["bytes", "struct", "path"])
def test_each_image_of_a_list_is_a_sample_that_knows_its_row(disk, cell, small_parts):
    for number, data in enumerate(IMAGES):
        (disk / f"raw/{number}.jpg").write(data)
    make = {
        "bytes": IMAGES.__getitem__,
        "struct": lambda n: {"bytes": IMAGES[n]},
        "path": "{}.jpg".format,
    }[cell]
    lists = [[make(0), make(1), make(2)], [], [make(3)], None, [make(4), make(5)]]
    places = write(disk, table(images=lists, label=[0, 1, 2, 1, 0]), row_group_size=2)
    assert "item 0 of row 3: the image is empty" in gate_failure(*places, "images_decode")
    result = publish(*places, max_rejected=2)
    assert [*data_files(disk / "data", result).values()] == IMAGES
    data = open_dataset(disk / "data")
    assert [(data.origin(n).row, data[n][1]) for n in range(6)] == [(0, 0)] * 3 + [(2, 2)] + [
        (4, 0)
    ] * 2


def test_paths_start_from_the_shards_folder_or_the_sources_and_may_mix_with_bytes(place):
    paths = [
        "near.jpg",
        "../photos/a b.jpg",
        "photos\\[1].jpg",
        ".hidden/é.jpg",
        f"{place}/raw/top.jpg",
        None,
    ]
    for name, data in zip(
        ["data/near.jpg", "photos/a b.jpg", "photos/[1].jpg", ".hidden/é.jpg", "top.jpg"],
        IMAGES,
        strict=False,
    ):
        (place / "raw" / name).write(data)
    cells = [{"bytes": None if path else IMAGES[5], "path": path} for path in paths]
    places = write(place, table(image=cells, label=LABELS), "data/train.parquet")
    assert images(place, publish(*places)) == TREE
    assert not publish(*places).changed
    (place / "raw/top.jpg").write(picture(77))
    assert picture(77) in images(place, publish(*places)).values()


@pytest.mark.parametrize("one_file", [False, True])
def test_no_path_leads_outside_the_source_or_to_a_url(disk, proxy, one_file):
    secret = (disk / "raw-private/secret.jpg").write(picture(99))
    (disk / "raw/inside.jpg").write(IMAGES[0])
    os.symlink(secret, disk / "raw/link.jpg")
    os.symlink(disk / "raw-private", disk / "raw/folder")
    outside = [secret, "../raw-private/secret.jpg", "link.jpg", "folder/secret.jpg", "absent.jpg"]
    outside += [
        f"file://{secret}",
        f"{proxy.endpoint}/a.jpg",
        "s3://tests/a.jpg",
        f"{disk}/raw/../raw-private/secret.jpg",
    ]
    source, data = write(disk, table(file_name=["inside.jpg", *outside], label=[0] * 10))
    source = source / "train.parquet" if one_file else source
    assert "does not lead to a file inside" in gate_failure(source, data, "image_files_exist")
    result = publish(source, data, max_rejected=9)
    assert ([*images(disk, result).values()], proxy.requests) == (IMAGES[:1], [])


def test_a_linked_image_that_changes_during_the_run_is_noticed(disk, steps):
    file = (disk / "raw/a.jpg").write(IMAGES[0])
    steps.before("gate", lambda: file.write(IMAGES[1]))
    with pytest.raises(SourceError, match=r"a\.jpg changed while"):
        publish(*write(disk, table(image=["a.jpg"], label=[0])))


@pytest.mark.parametrize(
    "columns",
    [
        {"caption": [["a", "b"]] * 6, "caption_text_id": ["web"] * 6},
        {"labels": [[0.5, 1.0]] * 6, "first_label": [0] * 6},
        {"breed": LABELS, "target_width": [224] * 6},
    ],
)
def test_a_column_that_only_sounds_right_is_not_taken(disk, columns):
    with pytest.raises(SourceError, match="plainly a label or a caption"):
        publish(*write(disk, table(image=IMAGES, **columns)))


def test_shards_whose_labels_are_other_columns_are_refused(disk):
    write(disk, table(image=IMAGES, fine_label=LABELS))
    with pytest.raises(SourceError, match="may be other classes"):
        publish(*write(disk, table(image=IMAGES, coarse_label=LABELS), "test.parquet"))


def test_a_mask_is_not_taken_for_the_image_and_an_empty_shard_has_no_types(disk):
    (disk / "raw/a.jpg").write(IMAGES[0])
    write(disk, table(image=pa.nulls(0), label=pa.nulls(0)), "train-2.parquet")
    rows = table({"mask": "Image"}, file_name=["a.jpg"], mask=IMAGES[1:2], label=[0])
    assert [*images(disk, publish(*write(disk, rows, "train-1.parquet"))).values()] == IMAGES[:1]
