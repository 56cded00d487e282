"""Checks that share one validation keep their own results."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from shardmill.tasks.model.checks import Check, Table, between
from shardmill.tasks.quality.suites import evaluate


@pytest.mark.parametrize("guess", [None, True, False], ids=["true", "all pass", "all fail"])
def test_the_verdict_is_great_expectations_whatever_the_quick_look_says(guess):
    def check(column, values, high=1):
        rule = between(column, 0, high)
        rule = rule if guess is None else replace(rule, holds=pc.scalar(guess))
        return Check(column, Table("t", pa.table({column: values})), rule, str, "")

    results = evaluate(
        [
            check("a", [0, 1, 1]),
            check("b", [1, 5]),
            check("c", [0]),
            check("d", [1, 5], high=5),
            check("e", [None, 5], high=5),
        ]
    )
    assert [(r.name, r.success, r.ran, r.rows, r.failing_rows, r.details) for r in results] == [
        ("a", True, True, 3, 0, []),
        ("b", False, True, 2, 1, ["{'b': 5}"]),
        ("c", True, True, 1, 0, []),
        ("d", True, True, 2, 0, []),
        ("e", False, False, 1, 0, []),
    ]
    assert results[0].arguments == {"column": "a", "min_value": 0, "max_value": 1}


def test_rows_that_passed_before_excuse_no_other_row_or_rule():
    def passes(values, high):
        rule = replace(between("a", 0, high), holds=pc.scalar(True))
        [result] = evaluate([Check("a", Table("t", pa.table({"a": values})), rule, str, "")])
        return result.success

    asked = [([3, 7], 7), ([7], 7), ([7, 8], 7), ([7, 8], 7), ([7, None], 7), ([7], 6)]
    assert [passes(*question) for question in asked] == [True, True, False, False, False, False]
