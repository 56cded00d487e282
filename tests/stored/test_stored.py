"""What make.py stored opens whole, and can be added to."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill.loaders import Loader, open_dataset
from tests.support import logs, sources
from tests.support.commands import cli, cli_process
from tests.support.datasets import plain

IMAGES = ["tree", "shared", "captions"]


@pytest.fixture
def stored(disk):
    return (disk / "stored").copy_from(Path(__file__).with_name("format-1"))


def expected(stored, name):
    return (stored / "expected.json").json()["train"][name]


@pytest.mark.parametrize("name", [*IMAGES, "criteo"])
def test_every_command_that_reads_works(stored, disk, name):
    for command in ("verify", "show", "versions", "files", "report", "croissant"):
        assert cli(command, stored / name).code == 0, command
    assert cli("export", stored / name, disk / "out").code == 0
    assert cli("report", stored / name, "--data-docs", disk / "docs").code == 0


@pytest.mark.parametrize("name", IMAGES)
def test_images_are_the_sources(stored, name):
    data = open_dataset(stored / name)
    found = [
        [
            hashlib.sha256(Path(data.origin(at).path).read_bytes()).hexdigest(),
            [*image.shape[1::-1]],
            target,
        ]
        for at, (image, target) in enumerate(data)
    ]
    assert found == expected(stored, name)


def test_criteo_rows_are_the_sources_and_its_history_holds(stored):
    rows = {key: np.array(values) for key, values in expected(stored, "criteo").items()}
    logs.assert_rows(logs.read_rows(stored / "criteo"), rows)
    assert (open_dataset(stored / "criteo").version, len(open_dataset(stored / "criteo@both"))) == (
        3,
        16,
    )


@pytest.mark.parametrize("name", IMAGES)
def test_a_new_partition_is_compared_with_the_stored_images(stored, source, name):
    copy = sources.copy_of(
        Path(open_dataset(stored / name).origin(2).path).read_bytes(), quality=90
    )
    column = {"text": ["Again"]} if name == "captions" else {"label": [2]}
    (source / "train.parquet").write(sources.parquet(pa.table({"image": [copy], **column})))
    result = shardmill.publish(source, stored / name, partition="b")
    assert result.rows["train"] == 4
    assert any(warning.startswith("no_duplicate_images") for warning in result.warnings)
    assert cli("verify", stored / name).code == 0


def test_a_new_day_keeps_the_stored_ids_and_survives_a_vacuum(stored, source):
    (source / "train.txt").write(logs.log_text(logs.log_rows(0, 8)[::-1]))
    shardmill.publish(source, stored / "criteo", partition="c", modulo=1000)
    assert shardmill.vacuum(stored / "criteo", keep=1, grace="0s").kept == (2, 4)
    ids = [sample[0][1].tolist() for sample in open_dataset(stored / "criteo")]
    assert ids[8:] == ids[7::-1]


def test_a_plain_tree_takes_more_shards(stored, source):
    (source / sources.train_name(1, 2)).write(sources.shard(sources.image_rows(1, 3)))
    result = shardmill.convert_parquet_to_imagenet_folder(source, stored / "plain", 1, 1)
    assert result.rows == {"train": 6}
    assert (stored / "plain/train/class_000").names() == ["img_00000.jpg", "img_00001.jpg"]


@pytest.mark.parametrize("name", ["tree", "criteo"])
def test_a_loader_resumes(stored, name):
    saved, data = (stored / "expected.json").json()["loaders"][name], open_dataset(stored / name)
    loader = Loader(data, 1, shuffle=True, seed=3, collate_fn=list)
    loader.load_state_dict(saved["state"])
    assert plain([sample for [sample] in loader]) == plain(
        [data[at] for at in saved["still_to_come"]]
    )


@pytest.mark.slow
def test_a_config_is_served(stored):
    assert cli_process("serve", stored / "serve.yaml", "--check").code == 0
