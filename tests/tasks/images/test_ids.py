"""What identifies an image, from version to version."""

from pathlib import Path

import pyarrow as pa
import pytest

import shardmill
from shardmill import SourceError, publish
from shardmill.store.copy_groups import groups_of
from shardmill.store.versions import open_version
from tests.support.reading import gate_failure, manifest, metadata, warned
from tests.support.sources import (
    IMAGE_CELL,
    copy_of,
    id_of,
    photo,
    picture,
    shard,
    table,
    write_pictures,
)

RELEASE = Path(__file__).parents[2] / "stored/release-0.1.0"


def column(data, result, name):
    return [row[name] for row in manifest(data, result)]


def test_an_id_comes_from_the_sources_bytes_whatever_is_stored(source, data):
    files = write_pictures(source, "cat/a.jpg", "cat/b.jpg", "dog/c.jpg")
    for options in ({}, {"resize": 8}, {"layout": "packed"}):
        result = publish(source, data, **options)
        assert column(data, result, "id") == [*map(id_of, files.values())]
        assert column(data, result, "source_name") == [*files]
        assert metadata(data, result)["format_version"] == 1 + ("layout" in options)


def test_an_embedded_image_keeps_its_file_name(source, data):
    cells = [{"bytes": picture(n), "path": name} for n, name in enumerate(["a.jpg", None])]
    (source / "train.parquet").write(table(0, 2, image=pa.array(cells, IMAGE_CELL)))
    assert column(data, publish(source, data), "source_name") == ["a.jpg", None]


def test_ids_from_a_column(source, data):
    lists = [[picture(1), picture(2)], [picture(3)]]
    (source / "train.parquet").write(table(0, 2, image=lists, Key=[7, 8]))
    (source / "test.parquet").write(table(1, 2, key=[" 007 ", "b"]))
    result = publish(source, data, id_column="key")
    assert column(data, result, "id") == ["7#0", "7#1", "8#0", "007", "b"]


def test_a_publish_that_changes_the_ids_warns(source, data):
    (source / "train.parquet").write(table(0, key=[*"abcd"]))
    publish(source, data, id_column="key")
    assert warned(publish(source, data, columns="key")) == ["ids_last"]


def test_a_missing_or_repeated_id(source, data):
    (source / "train.parquet").write(table(0, key=["a", None, " ", "d"], score=[0.5] * 4))
    assert "row 1: it has no id" in gate_failure(source, data, "ids_are_there", id_column="key")
    with pytest.raises(SourceError, match="no column 'score' that holds text or integers"):
        publish(source, data, id_column="score")
    (source / "train.parquet").write(table(0, key=[*"abcd"]))
    (source / "test.parquet").write(table(1, key=[*"xyza"]))
    message = gate_failure(source, data, "ids_are_distinct", id_column="key")
    assert "row 0 of train.parquet and row 3 of test.parquet have 'a'" in message


def test_the_images_that_the_first_release_resized_keep_their_ids(disk):
    source = (disk / "source").copy_from(RELEASE / "sources/resized")
    data = (disk / "data").copy_from(RELEASE / "datasets/resized")
    [partition] = (old := open_version(data)).build.partitions
    options = {"resize": partition.settings["resize"], "partition": partition.name or None}
    rows = (data.at(old.url) / "manifest.parquet").rows()
    ids = [row["sha256"][:24] for row in rows]
    assert all(row["changed"] for row in rows)
    shardmill.remove(data, ids[:1])
    assert column(data, publish(source, data, rebuild=True, **options), "id") == ids[1:]
    assert column(data, publish(source, data, rebuild=True, **options), "id") == ids[1:]


def test_a_copy_joins_the_group_of_the_image_that_was_there_first(source, data):
    copies = sorted(
        (copy_of(photo(1), (side, side * 3 // 4)) for side in (200, 240, 280)), key=id_of
    )
    ids = pa.chunked_array([[*map(id_of, copies), id_of(photo(2))]])
    for present in (copies[2:], copies[1:], copies[:2], copies[:1]):
        (source / "train.parquet").write(
            shard([(image, 0) for image in (*present, photo(2))], None)
        )
        publish(source, data, allow_shrink=True)
    assert groups_of(open_version(data), ids).to_pylist() == [id_of(copies[2])] * 3 + [
        id_of(photo(2))
    ]
