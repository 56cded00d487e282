"""`shardmill schema`."""

import gzip
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import shardmill
from shardmill import SourceError
from tests.support.commands import cli
from tests.support.own_logs import AVAZU, arrays, as_csv, avazu_rows, keys_by_id, write_table


def drafted(source, label, *flags):
    """The draft, its content, and the result of publishing it as it is."""
    text = cli("schema", source, "--label", label, *flags).out
    path = source.at(f"{source}.yaml").write(text.encode())
    return text, yaml.safe_load(text), shardmill.publish(source, f"{source}-data", schema=path)


def test_avazus_columns_are_keys_apart_from_the_row_id(source):
    (source / "train.gz").write(gzip.compress(as_csv(avazu_rows(21))))
    unlabelled = [{k: v for k, v in row.items() if k != "click"} for row in avazu_rows(31, 50)]
    (source / "test.gz").write(gzip.compress(as_csv(unlabelled)))
    text, schema, result = drafted(source, "click")
    assert (list(schema["categorical"]), schema["ignore"]) == (AVAZU[2:], ["id"])
    assert "350 distinct. It looks like a row id" in text
    assert result.rows == {"train": 300, "test": 50}


def test_sparks_sample_publishes_as_drafted(samples, source):
    source.copy_from(samples / "spark/own-schema")
    _, schema, result = drafted(source, "clicked")
    assert list(schema["dense"]) == ["price", "user_ctr_7d", "hours_since_visit"]
    assert schema["categorical"]["history_item_ids"] == {"length": 12, "vocabulary_of": "item_id"}
    assert schema["categorical"]["placement"] == {"optional": True}
    assert (list(schema["columns"]), result.warnings) == (["event_time", "weight"], ())
    assert sum(label for [label] in arrays(f"{source}-data")[2]) == 131 + 137 + 141 + 155


@pytest.mark.parametrize("form", ["parquet", "text"])
def test_copies_of_the_label_are_left_out_and_strong_features_are_not(source, form):
    chance = random.Random(0)
    clicks = [int(chance.random() < 0.3) for _ in range(200)]
    columns = {
        "clicked": clicks,
        "copy": [bool(click) for click in clicks],
        "outcome": [chance.choice(["buy", "open"]) if click else "skip" for click in clicks],
        "click_time": ["2026-01-01 10:00:00" if click else None for click in clicks],
        "dwell": [click * (1 + chance.random()) for click in clicks],
        "score": [click + chance.gauss(0, 0.4) for click in clicks],
        "num_views": [chance.randrange(1000) for _ in clicks],
        "zip": [f"{chance.randrange(50):05}" for _ in clicks],
        "tags": ["|".join(chance.sample("abcde", chance.randint(1, 3))) for _ in clicks],
        "a: b # null": [chance.choice("xy") for _ in clicks],
        "null": [chance.choice("xy") for _ in clicks],
    }
    if form == "parquet":
        write_table(source / "a.parquet", **columns, nested=[{"a\nb": 1}] * 200, v=[[0.5]] * 200)
    else:
        (source / "a.csv").write(as_csv(pa.table(columns).to_pylist()))
    text, schema, result = drafted(source, "clicked")
    assert schema["ignore"][:4] == ["copy", "outcome", "click_time", "dwell"]
    assert text.count("a copy of the label") == 4
    assert schema["dense"] == {"score": {}, "num_views": {"transform": "log1p"}}
    assert schema["categorical"] == {
        **{name: {} for name in ("zip", "a: b # null", "null")},
        "tags": {"length": 3, "separator": "|"},
    }
    assert result.warnings == ()


def test_a_csv_from_pandas_gives_the_keys_that_its_frame_had(source):
    frame = pd.DataFrame(
        {
            "y": [0, 1] * 15,
            "brand_id": [7, 8, None] * 10,
            "tags": [["a", "b c"], [], ["b c"]] * 10,
            "items": [np.array([3, 170]), np.array([170]), np.array([3])] * 10,
            "timestamp": range(9 * 10**8, 9 * 10**8 + 30),
        }
    )
    (source / "a.csv").write(frame.to_csv(index=False).encode())
    _, schema, result = drafted(source, "y")
    assert (list(schema["columns"]), result.warnings) == (["timestamp"], ())
    found = {
        name: {*keys.values()} for name, keys in keys_by_id(source.at(f"{source}-data")).items()
    }
    assert found == {"brand_id": {"7", "8"}, "tags": {"a", "b c"}, "items": {"3", "170"}}
    by_hand = {"label": "y", "categorical": ["brand_id"]}
    assert "`type: integer`" in shardmill.publish(source, f"{source}-2", schema=by_hand).warnings[0]


@pytest.mark.parametrize("stray", ["-", "inf"])
def test_a_stray_cell_is_pointed_out_and_does_not_make_keys_of_numbers(source, stray):
    prices = [stray, *(n / 7 for n in range(99))]
    (source / "a.csv").write(as_csv([{"y": n % 2, "x": x} for n, x in enumerate(prices)]))
    text = shardmill.draft_schema(source, "y")
    assert list(yaml.safe_load(text)["dense"]) == ["x"]
    assert f"Cells such as '{stray}' make 1 rejected row" in text


def test_a_file_without_a_header_gets_its_names_from_the_flag(source):
    (source / "part-00000").write(b"1\t0.5\ta\n0\t1.5\tb\n")
    _, schema, result = drafted(source, "y", "--header", "y,x,user")
    assert (schema["header"], result.rows) == (["y", "x", "user"], {"train": 2})


@pytest.mark.parametrize(
    ("label", "problem"),
    [("click", "has no column click. Its columns are: clicked, user"), ("user", "cannot be the")],
)
def test_a_label_that_is_absent_or_is_text_is_refused(source, label, problem):
    write_table(source / "a.parquet", user=["a", "b"])
    with pytest.raises(SourceError, match=problem):
        shardmill.draft_schema(source, label)
