"""That every check really runs, is tested and is documented."""

import dataclasses
import re
from pathlib import Path

import pyarrow as pa
import pytest

import shardmill
from shardmill import publish
from shardmill.tasks.kinds import KINDS
from shardmill.tasks.model import checks
from shardmill.tasks.quality import gate
from shardmill.tasks.quality.common import descriptions
from tests.support.logs import write_logs
from tests.support.own_logs import USERS, write_table
from tests.support.sources import (
    card,
    image_rows,
    shard,
    table,
    write_criteo,
    write_images,
)

NO_NOUNS = {"all", "at", "equal", "in", "least", "most", "no", "none", "of", "to"}


@pytest.mark.parametrize(
    "column",
    [
        {"n": pa.array([], pa.int64())},
        {"n": [float("nan"), 1.0]},
        {"n": [None, 1]},
        {"other": [1]},
    ],
    ids=["no rows", "NaN", "null", "no such column"],
)
def test_what_great_expectations_would_pass_or_swallow(column):
    table = checks.Table("table", pa.table(column))
    [_, last] = gate.run_checks([checks.Check("range", table, checks.between("n", 0, 1), str, "")])
    assert (last.name, last.success) == ("every_expectation_ran", False)


def test_an_empty_suite():
    assert not gate.run_checks([])[-1].success


def test_it_stops_a_publish(source, data, monkeypatch):
    def on_no_rows(*arguments, original=gate.common.output_checks):
        first, *others = original(*arguments)
        empty = checks.Table("empty", first.table.rows.slice(0, 0))
        return [dataclasses.replace(first, table=empty), *others]

    write_criteo(source)
    monkeypatch.setattr(gate.common, "output_checks", on_no_rows)
    with pytest.raises(shardmill.QualityError, match="rows_accounted_for did not examine"):
        publish(source, data)


def write_with_card(folder, seed):
    (folder / "train.parquet").write(shard(image_rows(seed), names=None))
    (folder / "README.md").write(card(train=6))


def write_users(folder, seed):
    write_table(folder / "train.parquet", user=[seed, 1, 2])


def write_with_columns(folder, seed):
    keys = [f"{seed}-{row}" for row in range(4)]
    (folder / "train.parquet").write(table(seed, key=keys, score=[0.5] * 4))


@pytest.mark.slow
def test_every_check_is_tested_and_documented(disk):
    names = set()
    for write, options in (
        (write_images, {"drop_leaked": True, "fail_on": ["notes"]}),
        (write_criteo, {"check_with_tensorflow": True}),
        (write_logs, {}),
        (write_with_card, {}),
        (write_with_columns, {"id_column": "key", "columns": "all"}),
        (write_users, {"schema": USERS}),
        (write_users, {"schema": USERS, "vocabulary_from": "train"}),
    ):
        source, data = disk / write.__name__, disk / f"{write.__name__}-{len(options)}"
        expect = (disk / "expect.json").write_json({"total_holdout_samples": 0})
        for seed, partition in enumerate("abcc"):
            write(source, seed)
            pattern, kept = source / "*" if partition == "b" else source, {"train": "train"}
            result = publish(
                pattern, data, partition=partition, expect=expect, split=kept, **options
            )
            results = (disk.at(result.path) / "quality.json").json()["results"]
            assert all(r["ran"] and r["rows"] for r in results)
            names |= {r["name"] for r in results}
            # A bare figure or a bare "none" does not say what was counted.
            cells = [r[key] for r in results for key in ("expected", "observed")]
            assert [c for c in cells if not set(re.findall("[a-z]+", c)) - NO_NOUNS] == []

    shardmill.remove(data := disk / "write_with_columns-2", ["0-0", "0-1"])
    shardmill.vacuum(data, keep=1, grace="0s")
    result = shardmill.remove(data, ["0-0"], undo=True)
    names |= {r["name"] for r in (disk.at(result.path) / "quality.json").json()["results"]}

    for number in (0, 1):
        write_logs(disk / "numbered" / f"day_{number}", number)
    result = publish(disk / "numbered", disk / "numbered-days")
    names |= {r["name"] for r in (disk.at(result.path) / "quality.json").json()["results"]}

    for number in (1, 2):
        write_criteo(disk / f"2026-01-0{number}", number)
    result = shardmill.backfill(
        disk / "{date}", disk / "days", "2026-01-01", "2026-01-02", test_days=1
    )
    names |= {r["name"] for r in (disk.at(result.path) / "quality.json").json()["results"]}

    root = Path(__file__).parents[3]
    tests = "".join(path.read_text() for path in root.glob("tests/**/test_*.py"))
    assert names <= set(re.findall(r'"(\w+)"', tests))
    assert names == {name for kind in KINDS.values() for name in descriptions(kind.info)}
    assert names == set(
        re.findall(r"^\| `(\w+)` \|", (root / "docs/reference/checks.md").read_text(), re.M)
    )
