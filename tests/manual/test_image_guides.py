"""The examples in the guides to columns and corrections."""

import pytest

from shardmill import publish
from shardmill.loaders import open_dataset
from tests.support.commands import cli
from tests.support.manual import blocks, example
from tests.support.sources import id_of, image_rows, picture, shard, table


def run(page, url, data):
    [code] = blocks(page, "python")
    exec(code.replace(url, data), names := {})
    return names


def test_columns(source, data):
    objects = [{"bbox": [[1.0, 2.0, 3.0, 4.0]], "category": [7]}] * 2
    (source / "train.parquet").write(table(0, 2, label=None, objects=objects, image_id=[139, 285]))
    [command, _] = blocks("docs/guides/columns.md", "sh")[0].splitlines()
    assert cli("publish", source, data, *command.split()[4:]).code == 0
    sample = run("docs/guides/columns.md", "s3://bucket/coco", data)["data"][0]
    boxes = [box.tolist() for box in sample["objects"]["bbox"]]
    assert (sample["id"], boxes) == ("139", objects[0]["bbox"])


def test_corrections(source, data):
    (source / "train.parquet").write(shard([*(rows := image_rows(0)), (picture(9, (16, 16)), 0)]))
    publish(source, data)
    run("docs/guides/corrections.md", "s3://bucket/photos", data)
    assert open_dataset(data).table.select(["id", "label"]).to_pydict() == {
        "id": [id_of(image) for image, _ in rows],
        "label": [1, 1, 2, 0, 1, 2],
    }


@pytest.mark.slow
def test_webdataset(source, data):
    (source / "train.parquet").write(shard(rows := image_rows(0)))
    publish(source, data, layout="packed")
    urls = cli("files", data, "--split", "train").out.split()
    read = example("docs/guides/other-tools.md", "webdataset", urls=urls)["data"]
    assert [(image.shape, label) for image, label in read] == [((16, 24, 3), n) for _, n in rows]
