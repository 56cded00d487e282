"""The encoder gives for raw rows exactly what the loader gives for them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import product
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill import DatasetError, SourceError, UsageError
from shardmill.loaders import open_encoder
from tests.support.commands import python
from tests.support.logs import HEADER, log_rows, log_table, log_text
from tests.support.own_logs import arrays, as_csv, avazu_rows, publish_users, write_table
from tests.support.places import Place
from tests.support.sources import criteo_rows, write_images, write_split

SCHEMA = {
    "label": "clicked",
    "dense": {"x": {"transform": "log1p", "missing": -1}, "n": {}, "price": {}},
    "categorical": {
        "text": {},
        "signed": {"min_count": 2},
        "unsigned": {"hash": 50},
        "list": {"length": 3, "vocabulary_of": "signed"},
        "words": {"length": 2, "separator": " "},
    },
}
TYPES = pa.schema(
    {"x": "float64", "n": "int64", "price": pa.decimal128(12, 3), "text": "string"}
    | {"signed": "int64", "unsigned": "uint64", "list": pa.list_(pa.int64()), "words": "string"}
)
SIGNED = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
CELLS = {
    "x": st.floats(-1e38, 1e38) | st.just(float("nan")),
    "n": SIGNED,
    "price": st.decimals(-(10**8), 10**8, places=3),
    "text": st.sampled_from(["", "NA", "007", "7", " 7"]) | st.text(max_size=40),
    "signed": SIGNED,
    "unsigned": st.integers(0, 2**64 - 1),
    "list": st.lists(st.none() | SIGNED, max_size=5),
    "words": st.text("ab ", max_size=8),
}
ROWS = st.fixed_dictionaries({name: st.none() | cells for name, cells in CELLS.items()})


def assert_encodes(encoder, rows, expected):
    dense, ids = encoder.encode(rows)
    assert (dense.dtype, ids.dtype) == (np.float32, np.int64)
    assert [dense.tolist(), ids.tolist()] == expected[:2]


@settings(max_examples=8)
@given(st.lists(ROWS, min_size=20, max_size=60))
def test_any_declared_rows_encode_as_they_load_in_any_form(tmp_path_factory, rows):
    folder, table = Place(tmp_path_factory.mktemp("rows")), pa.Table.from_pylist(rows, TYPES)
    write_table(folder / "a.parquet", **dict(zip(table.column_names, table.columns, strict=True)))
    shardmill.publish(folder / "a.parquet", folder / "data", schema=SCHEMA)
    encoder, expected = open_encoder(folder / "data"), arrays(folder / "data")
    frames = table.to_pandas(types_mapper=pd.ArrowDtype), pd.DataFrame(rows, dtype=object)
    for form in (table, table.to_pydict(), rows, *frames, pa.concat_tables([table[:7], table[7:]])):
        assert_encodes(encoder, form, expected)
    for at, row in enumerate(rows):
        assert_encodes(encoder, [row], [part[at : at + 1] for part in expected])


@pytest.mark.parametrize(
    "options",
    [{}, {"ids": "modulo", "modulo": 100}, {"min_count": 2}, {"clip_dense": True, "dense_add": -2}],
)
def test_criteos_rows_encode_as_they_load(source, data, options):
    rows = log_rows(str(options), 300)
    shardmill.publish((source / "day_0").write(log_text(rows)), data, dense_missing=5, **options)
    encoder, expected = open_encoder(data), arrays(data)
    texts = dict(zip(HEADER, map(list, zip(*rows, strict=True)), strict=True))
    for form in (
        texts,
        dict(reversed(texts.items())),
        log_table(rows),
        log_table(rows).to_pandas(),
    ):
        assert_encodes(encoder, form, expected)
    for at in range(20):
        own = [part[at : at + 1] for part in expected]
        assert_encodes(encoder, log_table(rows)[at : at + 1].to_pylist(), own)


def test_rows_that_were_published_from_binaries_encode_as_they_load(source, data):
    write_split(source / "train", rows := criteo_rows(0))
    shardmill.publish(source, data)
    _, dense, ids = rows.values()
    columns = dict(zip(HEADER[1:], [*dense.T, *ids.T], strict=True))
    assert_encodes(open_encoder(data), columns, arrays(data))
    with pytest.raises(SourceError, match="Row 0 has 3 for C1, whose ids run from 0 to 2"):
        open_encoder(data).encode(columns | {"C1": np.full(len(ids), 3)})


def test_a_vocabulary_without_an_unknown_id_needs_to_be_told_one(source, data):
    rows = log_rows(0)
    shardmill.publish((source / "day_0").write(log_text(rows)), data)
    row = dict(zip(HEADER, rows[0], strict=True)) | {"C2": "0000abcd"}
    with pytest.raises(SourceError, match=r"Row 0 has '0000abcd' for C2, .* Give `unknown=ID`"):
        open_encoder(data).encode([row])
    first, _, *rest = arrays(data)[1][0]
    assert open_encoder(data, unknown=-1).encode([row])[1].tolist() == [[first, -1, *rest]]
    with pytest.raises(SourceError, match="Row 1 has 'x' for I3, not a whole number"):
        open_encoder(data, unknown=0).encode([row, row | {"I3": "x"}])


@pytest.fixture
def avazu(source, data):
    """Enough rows for several slices, with the arrays that they load as."""
    rows = avazu_rows(21, 7000)
    schema = {"label": "click", "dense": ["C1"], "categorical": list(rows[0])[2:]}
    shardmill.publish((source / "a.csv").write(as_csv(rows)), data, schema=schema, min_count=2)
    return pa.Table.from_pylist(rows), arrays(data)


def test_a_saved_encoder_needs_no_dataset_and_threads_may_share_it(avazu, data, place):
    open_encoder(data).save(place / "model/encoder")
    assert (place / "model").names() == ["encoder"]
    os.rename(data, f"{data}-gone")
    encoder = open_encoder(place / "model/encoder")
    with ThreadPoolExecutor(4) as pool:
        assert len([*pool.map(lambda _: assert_encodes(encoder, *avazu), range(8))]) == 8
    assert (encoder.version, encoder.metadata["splits"]) == (1, {"train": 7000})


@pytest.mark.slow
def test_it_maps_its_file_and_needs_nothing_that_only_publishing_does(source, data, disk):
    publish_users(source, data, 1, "aa")
    open_encoder(data).save(disk / "encoder")
    code = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "prefect", "great_expectations", "xxhash", "yaml", "shardmill.tasks"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
from shardmill.loaders import open_encoder
encoder = open_encoder(sys.argv[1])
print(encoder.encode({"user": ["a", "b", None]})[1].tolist())
print(sys.platform != "linux" or sys.argv[1] in open("/proc/self/maps").read())
"""
    assert python(code, disk / "encoder")[1:] == ("[[2], [1], [0]]\nTrue\n", "")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda saved: saved[:-40] + b"\xff" + saved[-39:], "is damaged"),
        (lambda saved: saved[:-9], "is damaged or cut short"),
        (lambda saved: saved[:40], "is damaged or cut short"),
        (lambda saved: json.dumps({}).encode(), "is not an encoder"),
        (lambda saved: saved.replace(b'"format_version":1', b'"format_version":7', 1), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(source, data, disk, change, problem):
    publish_users(source, data, 1, "aa")
    open_encoder(data).save(file := disk / "encoder")
    with pytest.raises(DatasetError, match=problem):
        open_encoder(file.write(change(file.read())))


def test_wrong_rows_get_a_message_that_names_the_place(avazu, data):
    encoder, table = open_encoder(data), avazu[0]
    assert [part.shape for part in encoder.encode(table[:0])] == [(0, 1), (0, 22)]
    for rows, error, problem in [
        (table.drop_columns("hour"), SourceError, "no column hour"),
        (table.to_pydict() | {"C1": ["1"] * 6999 + ["x"]}, SourceError, "Row 6999 has 'x' for C1"),
        (table.to_pydict() | {"C1": [1]}, UsageError, "differ in length"),
        (table[:1].to_pylist()[0], UsageError, "For one row, give a list of one dict"),
        ([*table[:1].to_pylist(), {"C1": 1}], SourceError, "Row 1: There is no column hour"),
        (table[:2].to_pydict() | {"C1": ["1", [2]]}, SourceError, r"Row 1 has \[2\] for C1"),
        (table[:2].to_pydict() | {"hour": ["\ud83d", ""]}, SourceError, "Row 0 has .* for hour"),
        (table[:2].to_pandas().to_dict(), UsageError, "From pandas, give the frame"),
        (table[:2].to_pandas().iloc[0], UsageError, "The rows are Series"),
        ("1,2,3", UsageError, "The rows are str"),
    ]:
        with pytest.raises(error, match=problem):
            encoder.encode(rows)


def test_a_key_has_one_id_in_any_type_and_whatever_else_is_in_the_batch(source, data):
    uuid, prices = UUID(int=2**100), pa.array([Decimal(7), Decimal("1.5")], pa.decimal128(9, 2))
    write_table(source / "a.parquet", d=prices, u=pa.array([uuid.bytes, None], pa.binary(16)))
    shardmill.publish(source, data, schema={"label": "clicked", "categorical": ["d", "u"]})
    encode, [first, second] = open_encoder(data).encode, arrays(data)[1]
    for d, u in product([Decimal(7), Decimal("7.000"), 7, "7"], [uuid, str(uuid)]):
        for other in ({"d": Decimal("1.50"), "u": None}, {"U": None, "D": "1.5"}):
            assert encode([{"d": d, "u": u}, other])[1].tolist() == [first, second]
    as_polars_has_it = pa.DictionaryArray.from_arrays([0], pa.array(["7"], pa.string_view()))
    assert encode({"d": as_polars_has_it, "u": [uuid]})[1].tolist() == [first]


def test_images_have_no_encoder(source, data):
    write_images(source)
    shardmill.publish(source, data)
    with pytest.raises(UsageError, match="an encoder is for click logs"):
        open_encoder(data)
