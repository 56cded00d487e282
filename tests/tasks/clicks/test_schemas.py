"""Publishing with a declared schema."""

import datetime as dt
import math
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xxhash

import shardmill
from shardmill import QualityError, SourceError, UsageError
from shardmill.loaders import open_dataset
from tests.support.own_logs import USERS, arrays, as_csv, keys_by_id, users_in, write_table
from tests.support.reading import gate_failure

SCHEMA = {
    "label": "clicked",
    "dense": {"price": {"transform": "log1p"}, "ctr": {"missing": 0.25}},
    "categorical": {
        "country": {},
        "user": {"hash": 1000},
        "item": {},
        "seen": {"length": 2, "vocabulary_of": "item", "separator": "|"},
    },
    "columns": ["time", "weight", "request"],
}
TABLE = {
    "clicked": [True, False, False, True],
    "price": pa.array([Decimal("9.99"), Decimal("-3"), None, Decimal(0)], pa.decimal128(9, 2)),
    "ctr": pa.array([0.5, None, math.nan, 1e-3], pa.float32()),
    "country": pa.array(["NA", "", None, "007"]).dictionary_encode(),
    "user": pa.array([2**64 - 1, 7, None, 7], pa.uint64()),
    "item": pa.array([-1, 7, 7, None], pa.int8()),
    "seen": [[1, 7, -1], [], None, [2**40]],
    "time": [dt.datetime(2026, 1, 1, 1, 2, 3), None, *[dt.datetime(2026, 1, 2)] * 2],
    "weight": [0.1, 1.0, None, 2.0],
    "request": ["007", "8", None, "9"],
}
TEXT = (
    b"clicked,price,ctr,country,user,item,seen,time,weight,request\n"
    b"True,9.99,0.5,NA,18446744073709551615,-1,1|7|-1,2026-01-01T02:02:03+01:00,0.1,007\n"
    b'false,-3,,"",7,7,,,1,8\n'
    b"0,NA,nan,,,7,,2026-01-02,,\n"
    b"1.0,0,1e-3,007,7,,1099511627776,2026-01-02 00:00:00Z,2,9\n"
)


def hashed(key):
    return 2 + xxhash.xxh64_intdigest(key.encode()) % 1000


@pytest.mark.parametrize("form", ["parquet", "text"])
def test_every_sort_of_column_becomes_what_the_schema_says(place, form):
    source, data = place / "source", place / "data"
    write_table(source / "a.parquet", **TABLE) if form == "parquet" else (source / "a.csv").write(
        TEXT
    )
    assert shardmill.publish(source, data, schema=SCHEMA).warnings == ()
    dense, ids, labels = arrays(data)
    assert labels == [[1], [0], [0], [1]]
    expected = [[math.log1p(9.99), 0.5], [-math.log1p(3), 0.25], [0, 0.25], [0, 1e-3]]
    np.testing.assert_allclose(dense, expected, rtol=2e-7)
    country, item = ({0: None} | keys_by_id(data)[name] for name in ("country", "item"))
    assert [[country[c], user, *map(item.get, items)] for c, user, *items in ids] == [
        ["NA", hashed("18446744073709551615"), "-1", "7", "-1"],
        ["", hashed("7"), "7", None, None],
        [None, 0, "7", None, None],
        ["007", hashed("7"), None, "1099511627776", None],
    ]
    opened = open_dataset(data, columns=SCHEMA["columns"])
    rows = [opened[at] for at in range(4)]
    assert [row["request"] for row in rows] == ["007", "8", "", "9"]
    np.testing.assert_array_equal([row["weight"] for row in rows], [0.1, 1, math.nan, 2])
    np.testing.assert_array_equal([row["time"] for row in rows], np.array(TABLE["time"], "M8[ns]"))
    assert opened.metadata["columns"][1:7] == [
        {"name": "price", "role": "dense", "place": 0, "transform": "log1p", "missing": 0},
        {"name": "ctr", "role": "dense", "place": 1, "transform": "none", "missing": 0.25},
        *(
            {"name": name, "role": "categorical", "place": at, "length": length, **more}
            for name, at, length, more in [
                ("country", 0, 1, {"vocab_size": 5, "vocabulary": "country"}),
                ("user", 1, 1, {"vocab_size": 1002, "vocabulary": "user", "hash": 1000}),
                ("item", 2, 1, {"vocab_size": 5, "vocabulary": "item"}),
                ("seen", 3, 2, {"vocab_size": 5, "vocabulary": "item"}),
            ]
        ),
    ]
    assert not shardmill.publish(source, data, schema=opened.metadata["schema"]).changed


@pytest.mark.slow
def test_tensorflow_reads_the_records(source, data):
    write_table(source / "a.parquet", **TABLE)
    result = shardmill.publish(source, data, schema=SCHEMA, min_count=2, check_with_tensorflow=True)
    assert b"tensorflow_reads_parts" in (data.at(result.path) / "quality.json").read()


def test_the_smallest_schemas_publish_and_a_label_may_be_any_number(source, data):
    write_table(source / "a.parquet", clicked=[0.25, -7.0], x=[1, 2], user=["a", "b"])
    shardmill.publish(source, data / "x", schema={"label": "clicked", "dense": ["x"]})
    assert arrays(data / "x") == [[[1], [2]], [[], []], [[0.25], [-7]]]
    shardmill.publish(source, data / "user", schema=USERS)
    assert users_in(data / "user") == "ab"


def test_a_few_labels_other_than_0_and_1_get_a_warning(source, data):
    write_table(source / "a.parquet", clicked=[0, 1] * 20 + [-1], user=["a"] * 41)
    [warning] = shardmill.publish(source, data, schema=USERS).warnings
    assert "train has 1 label other than 0 and 1" in warning
    gate_failure(source, data, "no_stray_labels", schema=USERS, fail_on="no_stray_labels")


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"clicked": [1, None, 0]}, "it has an empty cell for clicked, not a label"),
        ({"x": [1, math.inf, 2]}, "it has 'inf' for x, not a number that fits float32"),
        ({"x": [1, 1e39, 2]}, "it has '1e+39' for x"),
        ({"x": ["1", "1,5", "2"]}, "it has '1,5' for x, not a number"),
        ({"user": [1.0, 2.5, 3.0]}, "it has '2.5' for user, not a key"),
        ({"user": [1.0, 2.0**53, 3.0]}, "it has '9007199254740992.0' for user, not a key"),
        ({"user": ["1", "b" * 70_000, "3"]}, "it has 'bbb"),
        ({"user": [b"1", b"\xff", b"3"]}, "for user, not a key"),
        ({"t": ["2026-01-01", "01/02/2026", ""]}, "it has '01/02/2026' for t, not a time such as"),
    ],
)
def test_a_bad_cell_is_a_rejected_row_whose_keys_get_no_id(source, data, columns, reason):
    write_table(source / "a.parquet", **{"x": [1, 2, 3], "user": [1, 2, 3]} | columns)
    schema = USERS | {"dense": ["x"], "columns": {"t": {"type": "timestamp", "optional": True}}}
    result = shardmill.publish(source, data, schema=schema, max_rejected=1)
    [row] = (data.at(result.path) / "rejected.parquet").rows()
    assert (row["shard"], row["row"], reason in row["reason"]) == ("a.parquet", 1, True)
    assert (users_in(data), len(keys_by_id(data)["user"])) == ("13", 2)


def test_times_in_another_spelling_stay_text_with_a_warning(source, data):
    (source / "a.csv").write(b"clicked,user,event_time\n1,a,01/02/2026 10:00\n")
    [warning] = shardmill.publish(source, data, schema=USERS | {"columns": "event_time"}).warnings
    assert "event_time is carried as text, since only times like" in warning
    assert open_dataset(data, columns="event_time")[0]["event_time"] == "01/02/2026 10:00"


def test_a_new_column_is_named_and_left_out_unless_it_is_ignored(source, data):
    write_table(source / "a.parquet", user=["a", "b"], fresh=[1, 2], old=[1, 2])
    [warning] = shardmill.publish(source, data, schema=USERS | {"ignore": "old"}).warnings
    assert "not in the schema, and are left out: fresh." in warning


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"other": [1, 2]}, "b.parquet has no column user. Its columns are: clicked, other"),
        ({"user": [[1], [2]]}, "b.parquet has list<element: int64> in user. Add `length`"),
        ({"user": [{"a": 1}] * 2}, "b.parquet has struct<a: int64> in user. Write it as text"),
        ({"user": ["1", "2"]}, "b.parquet has text in user, but .*a.parquet has numbers"),
    ],
)
@pytest.mark.parametrize("days", [("x", "x"), ("x", "y")])
def test_a_missing_or_retyped_column_fails_with_its_file(source, data, columns, problem, days):
    write_table(source / f"{days[0]}/a.parquet", user=[1, 2])
    shardmill.publish(source / days[0], data, partition=days[0], schema=USERS)
    write_table(source / f"{days[1]}/b.parquet", **columns)
    with pytest.raises((SourceError, QualityError), match=problem):
        shardmill.publish(source / days[1], data, partition=days[1], schema=USERS)


def test_a_key_is_the_same_in_any_type_where_the_schema_allows_that(source, data):
    for name, users in enumerate([pa.array([1, 2], "int8"), [2.0, None], ["1", "3"]]):
        write_table(source / f"{name}.parquet", user=users)
    gate_failure(source, data, "columns_keep_their_types", schema=USERS)
    schema = {"label": "clicked", "categorical": {"user": {"mixed_types": True}}}
    shardmill.publish(source, data, schema=schema)
    assert (users_in(data), len(keys_by_id(data)["user"])) == ("122.13", 3)


def test_a_column_that_is_added_to_the_schema_keeps_the_ids_of_the_others(source, data):
    write_table(source / "2026-01-01/a.parquet", user=["a", "b"])
    shardmill.backfill(source / "{date}", data, "2026-01-01", "2026-01-01", schema=USERS)
    write_table(source / "2026-01-02/a.parquet", user=["c", "a"], ad=["x", "y"])
    wider = {"label": "clicked", "categorical": {"ad": {"optional": True}, "user": {}}}
    day = {"partition": "2026-01-02", "schema": wider}
    failure = gate_failure(source / "2026-01-02", data, "partitions_agree_on_columns", **day)
    assert re.search(r"categorical\[0\] .ad.*Backfill the other partitions", failure, re.S)
    shardmill.backfill(source / "{date}", data, "2026-01-01", "2026-01-02", schema=wider)
    [[a], [b]], ads = arrays(f"{data}@1")[1], {k: id for id, k in keys_by_id(data)["ad"].items()}
    assert arrays(data)[1] == [[0, a], [0, b], [ads["x"], 4], [ads["y"], a]]


def test_only_other_splits_than_train_may_lack_the_label(source, data):
    (source / "test.csv").write(b"user\nb\n")
    (source / "train.csv").write(b"user\na\n")
    with pytest.raises(SourceError, match=r"train\.csv has no column clicked, and the train split"):
        shardmill.publish(source, data, schema=USERS)
    (source / "train.csv").write(b"user,clicked\na,1\n")
    shardmill.publish(source, data, schema=USERS)
    assert arrays(data, "test")[2] == [[-1]]


def test_the_label_and_a_key_may_come_from_folders(source, data):
    for folder in ("clicked=0/user=a", "clicked=1/user=b"):
        (source / f"{folder}/part-0.csv").write(b"x\n1\n")
    shardmill.publish(source, data, schema=USERS | {"dense": ["x"]})
    assert (users_in(data), arrays(data)[2]) == ("ab", [[0], [1]])


@pytest.mark.parametrize("form", ["parquet", "text"])
def test_a_column_may_give_the_split(source, data, form):
    columns = {"clicked": [1, 1, 0], "user": list("abc"), "Fold": ["train", "test", "train"]}
    if form == "parquet":
        write_table(source / "a.parquet", **columns)
    else:
        (source / "a.csv").write(as_csv(pa.table(columns).to_pylist()))
    result = shardmill.publish(source, data, schema=USERS, split_column="fold")
    assert (users_in(data), users_in(data, "test"), result.warnings) == ("ac", "b", ())


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "train.gz"])
def test_a_table_that_is_neither_images_nor_criteo_points_to_the_draft(source, data, name):
    write_table(source / name, x=[1]) if "parquet" in name else (source / name).write(b"y,x\n1,2\n")
    with pytest.raises(SourceError, match=f"shardmill schema {source} --label COLUMN"):
        shardmill.publish(source, data)


def test_options_for_criteo_are_refused_beside_a_schema(source, data):
    write_table(source / "a.parquet", user=[1])
    with pytest.raises(UsageError, match="`dense_add` does not apply to tables with a schema"):
        shardmill.publish(source, data, schema=USERS, dense_add=3)


def test_a_dry_run_counts_the_rows_and_stores_nothing(source, data):
    (source / "a.csv").write(TEXT)
    assert shardmill.publish(source, data, schema=SCHEMA, dry_run=True).rows == {"train": 4}
    assert not data.exists()
