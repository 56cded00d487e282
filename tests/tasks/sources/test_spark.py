"""Sources as Spark, Hive and table formats write them."""

import gzip
import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import SourceError, publish
from tests.support.logs import log_rows, log_table, log_text, values_of
from tests.support.readers import read_clicks, read_images
from tests.support.reading import metadata
from tests.support.sources import parquet, picture, table

PICTURES = [picture(row) for row in range(8)]
ROWS = log_rows(0)


def pictures(source, **options):
    return sorted(PICTURES.index(image) for image, _ in read_images(source, **options)["train"])


def write_delta(source, rows, **options):
    from deltalake import DeltaTable, write_deltalake

    columns = {"id": rows, "image": [PICTURES[n] for n in rows], "label": [n % 2 for n in rows]}
    write_deltalake(str(source), pa.table(columns), **options)
    return DeltaTable(str(source))


@pytest.mark.parametrize("partition_by", [None, ["label"]])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_delta_table_gives_the_rows_that_delta_gives(source, partition_by, checkpoint):
    write_delta(source, [0, 1], partition_by=partition_by)
    delta = write_delta(source, [2, 3, 4, 5], mode="overwrite", partition_by=partition_by)
    delta.delete("id = 3")
    if checkpoint:
        delta.create_checkpoint()
        (source / f"_delta_log/{0:020}.json").remove()
    delta = write_delta(source, [6, 7], mode="append", partition_by=partition_by)
    assert delta.count() == 5
    assert sorted(read_images(source)["train"]) == sorted(
        (PICTURES[n], n % 2) for n in (2, 4, 5, 6, 7)
    )
    assert pictures(source / "**/*.parquet") == [2, 4, 5, 6, 7]
    if partition_by:
        assert pictures(source / "label=1", unlabelled=True) == [5, 7]


def test_a_delta_table_on_any_storage_must_have_its_files(disk, place):
    write_delta(disk / "table", [0, 1])
    [live] = write_delta(disk / "table", [2], mode="overwrite").file_uris()
    source = (place / "source").copy_from(disk / "table")
    assert pictures(source) == [2]
    (source / os.path.basename(live)).remove()
    with pytest.raises(SourceError, match="in its Delta table's log, but is missing"):
        pictures(source)


@pytest.mark.parametrize(
    ("log", "text", "name"),
    [
        ("metadata/v1.metadata.json", b"{}", "Iceberg"),
        (".hoodie/hoodie.properties", b"", "Hudi"),
        (f"_delta_log/{1:020}.json", b"{}", "version 0 is missing"),
        (
            f"_delta_log/{0:020}.json",
            b'{"add": {"path": "data/a.parquet", "deletionVector": {"cardinality": 1}}}',
            "Delta table with deletion vectors",
        ),
    ],
)
def test_a_table_whose_log_is_not_read_is_refused_by_name(source, log, text, name):
    (source / log).write(text)
    (source / "data/a.parquet").write(table(0))
    for location in (source, source / "data"):
        with pytest.raises(SourceError, match=name):
            pictures(location)
        assert pictures(location, exclude=log.partition("/")[0]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("column", "cells", "options", "names", "counts"),
    [
        ("label", ["cat", "a/b", "cat", None], {}, ["a/b", "cat"], {"-1": 1, "0": 1, "1": 2}),
        ("class_id", [2, 0, 2, 2], {}, ["0", "1", "2"], {"0": 1, "2": 3}),
        (
            "breed",
            ["7", "pug", "7", "7"],
            {"label_column": "breed"},
            ["7", "pug"],
            {"0": 3, "1": 1},
        ),
    ],
)
def test_a_key_value_folder_is_a_column(source, data, column, cells, options, names, counts):
    pq.write_to_dataset(pa.table({"image": PICTURES[:4], column: cells}), source, [column])
    found = metadata(data, publish(source, data, **options))
    assert (found["class_names"], found["class_counts"]) == (names, {"train": counts})


def test_a_file_that_moves_to_another_labels_folder_gets_that_label(source, data):
    (source / "label=0/a.parquet").write(table(0, label=None))
    moving = (source / "label=0/b.parquet").write(table(1, 1, label=None))
    publish(source, data)
    (source / "label=1/b.parquet").write(moving.read())
    moving.remove()
    assert metadata(data, publish(source, data))["class_counts"] == {"train": {"0": 4, "1": 1}}


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_clicks_take_their_label_from_their_folder(source, form):
    for label in "01":
        rows = [row for row in ROWS if row[0] == label]
        text, columns = log_text([row[1:] for row in rows]), log_table(rows).drop_columns("label")
        file = source / f"label={label}/part-00000.{form}"
        file.write(text if form == "csv" else parquet(columns))
    assert read_clicks(source) == values_of(sorted(ROWS, key=lambda row: row[0]))


@pytest.mark.parametrize("marker", ["day=1/_SUCCESS", "_SUCCESS"])
def test_the_empty_parts_and_markers_of_a_finished_job_are_no_error(source, data, marker):
    (source / "day=1/part-00000").write(b"")
    (source / "day=1/part-00001").write(log_text(ROWS))
    (source / "day=1/part-00002.gz").write(gzip.compress(b""))
    for name in ("day=1/.part-00001.crc", "day=1_$folder$"):
        (source / name).write(b"")
    with pytest.raises(SourceError, match="part-00000 is empty"):
        publish(source, data)
    (source / marker).write(b"")
    assert read_clicks(source / "day=1") == values_of(ROWS)
    result = publish(source, data)
    assert (result.rows, result.warnings) == ({"train": 40}, ())


def test_the_marker_may_lie_at_the_tables_root_if_it_is_not_older_than_the_day(
    source, data, monkeypatch
):
    def backfill():
        day = "2026-01-01"
        return shardmill.backfill(source / "dt={date}", data, day, day, marker="_SUCCESS")

    (source / "dt=2026-01-01/part-0.parquet").write(table(0))
    with pytest.raises(SourceError, match="_SUCCESS is not there yet"):
        backfill()
    (source / "_SUCCESS").write(b"")
    with monkeypatch.context() as patch:
        patch.setattr("shardmill.tasks.sources.arrival._COPYING_SECONDS", 0)
        time.sleep(0.05)  # Longer than a tick of the filesystem's clock.
        (source / "dt=2026-01-01/part-1.parquet").write(table(1))
        with pytest.raises(SourceError, match="newer than its table's _SUCCESS"):
            backfill()
    assert backfill().published == ("2026-01-01",)
