"""The user's own Great Expectations suites."""

import json
import re

import great_expectations as gx
import great_expectations.expectations as gxe
import pytest
from great_expectations.expectations.row_conditions import Column

from shardmill import QualityError, SourceError, UsageError, publish
from tests.support.commands import cli
from tests.support.logs import write_logs
from tests.support.manual import ROOT, blocks
from tests.support.reading import beside, gate_failure, warned
from tests.support.sources import both_kinds, write_criteo, write_images

BETWEEN = "expect_column_values_to_be_between"
IN_SET = "expect_column_distinct_values_to_be_in_set"
NO_ROWS = {"row_condition": 'split == "val"', "condition_parser": "pandas"}


def suite(type=BETWEEN, table="manifest", severity="critical", **kwargs):
    expectation = {"type": type, "kwargs": kwargs, "severity": severity}
    return {"name": "ours", "meta": {"table": table}, "expectations": [expectation]}


def own_results(data, result):
    results = beside(data, result.report, "quality.json").json()["results"]
    return [(r["success"], r["expected"], r["observed"]) for r in results if r["name"] == "ours"]


def test_a_file_that_great_expectations_wrote_fails_the_gate_and_names_the_rows(source, data, disk):
    write_images(source)
    wide = gx.ExpectationSuite(
        "ours", [gxe.ExpectColumnValuesToBeBetween(column="width", min_value=25)]
    )
    file = (disk / "suite.json").write_json(wide.to_json_dict())
    message = gate_failure(source, data, "ours", suite=file)
    assert "train/class_000/img_00000.jpg has width 24, against min_value 25." in message
    assert "And 16 more like that." in message
    assert cli("publish", source, data, "--suite", file).code == 1
    file.write_json(suite(column="width", min_value=24))
    assert cli("publish", source, data, "--suite", file).code == 0


def test_suites_from_python_with_conditions_and_tables_of_their_own(source, data):
    write_images(source)
    in_train = gxe.ExpectColumnValuesToBeBetween(
        column="rows", min_value=6, row_condition=Column("split") == "train"
    )
    total = gxe.ExpectColumnSumToBeBetween(column="rows", max_value=21, meta={"table": "splits"})
    ours = gx.ExpectationSuite("ours", [in_train, total], meta={"table": "classes"})
    assert own_results(data, publish(source, data, suite=[ours])) == [
        (True, "values to be at least 6", "0 of 3 values broke the rule"),
        (True, "sum to be at most 21", "sum: 21"),
    ]


def test_an_expectation_class_of_the_users_own(source, data):
    class ExpectWideImages(gxe.ExpectColumnValuesToBeBetween):
        column: str = "width"
        min_value: int = 100
        description: str = "Images are wide"

    write_images(source)
    ours = gx.ExpectationSuite("ours", [ExpectWideImages()])
    assert "has width 24, against min_value 100" in gate_failure(source, data, "ours", suite=ours)


def test_a_set_names_the_values_outside_it(source, data):
    write_images(source)
    only_test = suite(IN_SET, column="split", value_set=["test"])
    assert "[train]" in gate_failure(source, data, "ours", suite=only_test)


def test_a_warning_of_ones_own_can_be_promoted_or_silenced(source, data):
    write_criteo(source)
    low = suite(table="splits", severity="warning", column="click_rate", max_value=0.05)
    assert "split train has click_rate" in gate_failure(
        source, data, "ours", suite=low, fail_on="ours"
    )
    assert warned(publish(source, data, suite=low)) == ["ours"]
    assert warned(publish(source, data, suite=low, silence="ours")) == []


@both_kinds
def test_unchanged_data_must_pass_a_new_suite(source, data, write, conversions):
    write(source)
    first = publish(source, data)
    conversions.clear()
    gate_failure(source, data, "ours", suite=suite(column="size", max_value=1))
    again = publish(source, data, suite=suite(column="size", min_value=1))
    assert (again.version, again.changed, conversions) == (1, False, [])
    assert own_results(data, first) == []
    assert cli("report", data, "--failed").out.strip() not in ("", again.report)
    assert [success for success, *_ in own_results(data, again)] == [True]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (suite(column="widht", min_value=1), "could not run.*manifest has: split, .*width"),
        (suite("expect_column_value_lengths_to_equal", column="text", value=1), "met no value"),
        (suite(column="name", min_value=1, severity="warning"), "could not run"),
        (suite(IN_SET, column="text", value_set=["x"]), "met no value of text"),
        (
            suite("expect_column_sum_to_be_between", column="size", max_value=1, **NO_ROWS),
            "under its row_condition",
        ),
    ],
    ids=[
        "no such column",
        "all null",
        "a warning that raises",
        "a set of nulls",
        "a sum of no rows",
    ],
)
def test_an_expectation_that_could_not_fail_does(source, data, given, message):
    write_images(source)
    assert re.search(message, gate_failure(source, data, "ours", suite=given))


def test_an_empty_table_of_rejected_rows_passes(source, data):
    write_images(source)
    only = suite(
        "expect_column_values_to_be_in_set", "rejected", column="split", value_set=["train"]
    )
    assert own_results(data, publish(source, data, suite=only))[0][0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (suite("expect_column_values_to_be_betwen", column="a"), f"Did you mean {BETWEEN}"),
        (suite(column="width", minimum=3), "expectation 1, is not valid: minimum: extra"),
        (suite(table="dense_columns", column="a", min_value=1), "Give one of: manifest"),
        (suite() | {"meta": {"tabel": "splits"}}, "Did you mean 'table'"),
        (suite() | {"table": "splits"}, "A table belongs in meta"),
        (suite(column="width", max_value=float("nan")), "has NaN or infinity"),
        (suite(severity="fatal"), "severity 'fatal'"),
        ({"name": "ours", "expectations": []}, "needs a name and an expectation"),
        ({"name": "ours", "expectations": [{"type": BETWEEN, "column": "a"}]}, "belong in kwargs"),
        ({"name": "ours", "expectations": [3]}, "has no type"),
        (suite(column="width", min_value=1) | {"name": "no_empty_class"}, "built-in check"),
        ({"expectation_suite_name": "old", "expectations": [{}]}, "0.x"),
        (3, "Give an ExpectationSuite"),
    ],
)
def test_a_wrong_suite_is_refused_before_any_conversion(source, data, given, message, conversions):
    write_images(source)
    with pytest.raises(UsageError, match=message):
        publish(source, data, suite=given)
    assert conversions == []


def test_a_missing_or_broken_file_is_named(source, data, disk):
    write_images(source)
    with pytest.raises(SourceError, match=r"none\.json does not exist"):
        publish(source, data, suite=disk / "none.json")
    with pytest.raises(SourceError, match=r"cut\.json is not valid JSON"):
        publish(source, data, suite=(disk / "cut.json").write(b'{"name": '))


MANUAL = (ROOT / "docs/guides/own-checks.md").read_text()


@pytest.mark.parametrize(("kind", "write"), [("images", write_images), ("clicks", write_logs)])
def test_the_tables_have_the_documented_columns(source, data, kind, write):
    write(source)
    documented = {}
    for table, of, columns in re.findall(r"^\| `(\w+)` \| (\w+) \|[^|]*\|(.*)\|$", MANUAL, re.M):
        if of in (kind, "both"):
            documented.setdefault(table, []).extend(re.findall(r"`(\w+)`", columns))
    exact = "expect_table_columns_to_match_set"
    suites = [suite(exact, table, column_set=columns) for table, columns in documented.items()]
    result = publish(source, data, suite=suites, min_count=2 if kind == "clicks" else None)
    assert [ok for ok, *_ in own_results(data, result)] == [True] * 7


def test_the_manuals_suites_run(source, data, disk):
    write_images(source)
    [as_json], [code] = (blocks("docs/guides/own-checks.md", k) for k in ("json", "python"))
    gate_failure(
        source, data, json.loads(as_json)["name"], suite=(disk / "s.json").write(as_json.encode())
    )
    with pytest.raises(QualityError, match="enough_of_each_class"):
        exec(code.replace('"photos"', repr(source)).replace('"s3://bucket/photos"', repr(data)), {})
