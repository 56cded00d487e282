"""Other tools open a version, with no help from shardmill."""

import io
import json
import shutil
import struct

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from shardmill import publish
from tests.support.commands import cli, python
from tests.support.manual import blocks, example
from tests.support.reading import assert_same_rows, data_files, manifest
from tests.support.sources import (
    CLASS_NAMES,
    every_layout,
    parquet,
    picture,
    shard,
    write_criteo,
    write_images,
)


def pixels(image):
    opened = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image
    return np.asarray(opened.convert("RGB")).tobytes()


def seen(rows):
    return sorted((pixels(image), label) for image, label in rows)


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "hub")


@pytest.mark.slow
@pytest.mark.parametrize("exported", [False, True], ids=["version", "export"])
def test_hugging_face_reads_the_images_and_labels(source, data, disk, exported, hub_cache):
    from datasets import load_dataset

    rows = write_images(source, others=["validation", "test"])
    result = publish(source, data, layout="shared" if exported else "tree")
    folder = disk / "out" if exported else result.path
    assert cli("export", data, disk / "out").code == 0
    loaded = load_dataset("imagefolder", data_dir=str(folder))
    assert {split: seen((r["image"], r["label"]) for r in loaded[split]) for split in loaded} == {
        split: seen(own) for split, own in rows.items()
    }


@pytest.mark.slow
def test_hugging_face_keeps_the_labels_where_a_class_is_empty(source, data, hub_cache):
    rows = [(picture(0), 1), (picture(1), 3), (picture(2), 3)]
    (source / "train.parquet").write(shard(rows, [*"abcde"]))
    (source / "test.parquet").write(shard([(picture(3), -1)], [*"abcde"]))
    loaded = example("docs/guides/other-tools.md", "ClassLabel", folder=publish(source, data).path)[
        "data"
    ]
    assert seen((row["image"], row["label"]) for row in loaded["train"]) == seen(rows)


@pytest.mark.slow
def test_tensorflow_datasets_reads_an_export(source, data, disk, small_parts):
    rows = write_criteo(source, train=4000)
    publish(source, data)
    assert cli("export", data, disk / "out", "--dali-index").code == 0
    builder = example("docs/guides/other-tools.md", "tfds", folder=str(disk / "out"))["builder"]
    assert {name: split.num_examples for name, split in builder.info.splits.items()} == {
        "train": 4000,
        "test": 50,
    }
    import tensorflow_datasets as tfds

    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    for split, name, part in (
        ("test", "test", slice(None)),
        ("train[1000:3000]", "train", slice(1000, 3000)),
    ):
        [batch] = tfds.as_numpy(builder.as_dataset(split, batch_size=10**4, read_config=in_order))
        assert_same_rows(batch, {key: values[part] for key, values in rows[name].items()})


def test_dali_index_lines_are_the_records_offsets_and_sizes(place, small_parts, monkeypatch):
    monkeypatch.setattr("shardmill.storage.base.BLOCK_BYTES", 10_007)
    write_criteo(place / "source", train=2000)
    parts = data_files(place / "data", publish(place / "source", place / "data"))
    for flags in ([], ["--dali-index"], ["--dali-index"]):
        assert cli("export", place / "data", place / "out", *flags).code == 0
    assert len(parts) == 3
    for name, part in parts.items():
        lines, at = [], 0
        while at < len(part):
            size = struct.unpack_from("<Q", part, at)[0] + 16
            lines.append(f"{at} {size}\n")
            at += size
        assert (place / "out" / name.replace(".tfrecord", ".idx")).read().decode() == "".join(lines)


def test_a_damaged_part_gets_no_index(source, data, disk):
    write_criteo(source, test=0)
    [part] = [data / row["path"] for row in manifest(data, publish(source, data))]
    part.write(part.read()[:500] + b"\xff" * 9 + part.read()[509:])
    assert "was altered" in cli("export", data, disk / "out", "--dali-index").err
    assert (disk / "out").names() == []
    assert cli("export", data, disk / "out", "--dali-index", "--format", "binary").code == 2


def croissant(*arguments):
    import mlcroissant

    return mlcroissant.Dataset(cli("croissant", *arguments).out.strip())


@pytest.mark.slow
@pytest.mark.parametrize("where", ["tree", "shared", "export"])
def test_mlcroissant_reads_the_images_labels_and_class_names(source, data, disk, where):
    write_images(source, seed=1)
    publish(source, data, layout="tree" if where == "tree" else "shared")
    rows = write_images(source)
    rows["test"][0] = (picture(77, format="PNG"), rows["test"][0][1])
    (source / "test-00000-of-00001.parquet").write(shard(rows["test"]))
    publish(source, data)
    flags = ["--export", disk / "out"] if where == "export" else []
    if flags:
        assert "First run: shardmill export" in cli("croissant", data, *flags).err
        cli("export", data, disk / "out")
    dataset = croissant(data, *flags)
    records = [
        (r["samples/split"], r["samples/image"], r["samples/label"])
        for r in dataset.records("samples")
    ]
    assert [(split.decode(), pixels(image), label) for split, image, label in records] == [
        (split, pixels(image), label) for split, own in rows.items() for image, label in own
    ]
    assert [r["classes/name"] for r in dataset.records("classes")] == CLASS_NAMES
    assert cli("verify", data).code == 0


@pytest.mark.slow
def test_mlcroissant_reads_captions_and_criteo_parts_after_a_move(source, disk):
    (source / "a/train.parquet").write(
        parquet(pa.table({"image": [picture(0)], "text": ["é, <b>"]}))
    )
    publish(source / "a", disk / "a")
    [record] = croissant(disk / "a").records("samples")
    assert (record["samples/text"].decode(), record["samples/image"].size) == ("é, <b>", (24, 16))

    import mlcroissant

    write_criteo(source / "b")
    publish(source / "b", disk / "b")
    cli("croissant", disk / "b")
    shutil.move(disk / "b", disk / "moved")
    parts = list(mlcroissant.Dataset(str(disk / "moved/croissant-1.json")).records("parts"))
    assert [(part["parts/split"], part["parts/rows"]) for part in parts] == [
        (b"train", 200),
        (b"test", 50),
    ]
    assert all((disk / "moved" / part["parts/path"].decode()).exists() for part in parts)


@pytest.mark.slow
def test_a_licence_and_a_creator_are_the_users_or_absent(source, data):
    write_images(source)
    publish(source, data)
    ran = cli("croissant", data)
    assert "Give --license and --creator" in ran.err
    assert not {"license", "creator", "url", "citeAs"} & data.at(ran.out.strip()).json().keys()
    given = ["--license", "https://example.org/terms", "--creator", "A", "--organization", "B"]
    about = croissant(data, *given).metadata
    assert about.license == ["https://example.org/terms"]
    assert [(type(c).__name__, c.name) for c in about.creators] == [
        ("Person", "A"),
        ("Organization", "B"),
    ]


@every_layout
def test_the_reader_in_the_format_page_needs_only_pyarrow(source, data, write, options):
    for seed in (1, 0):
        write(source, seed)
        result = publish(source, data, **options)
    [code] = blocks("docs/reference/format.md", "python")
    ran = python(
        f"{code}\nimport sys\nfiles = dict(read_version(pathlib.Path(sys.argv[1])))\n"
        "assert 'shardmill' not in sys.modules\n"
        "print(json.dumps({name: data.hex() for name, data in files.items()}))",
        data,
    )
    assert json.loads(ran.out) == {n: d.hex() for n, d in data_files(data, result).items()}
