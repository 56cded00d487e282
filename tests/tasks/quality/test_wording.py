"""The expected and observed values of a rule say what was counted."""

import pyarrow as pa
import pytest

from shardmill.tasks.model.checks import at_least, at_most, between, each, equal, none_of

ROWS = pa.table({"name": ["x", "y", "z"], "a": [0, 2, 1200], "b": [0, 1, 1200], "zero": [0, 0, 0]})


@pytest.mark.parametrize(
    ("rule", "expected", "observed"),
    [
        (none_of("zero", "empty class(es)"), "no empty classes", "none found"),
        (none_of("a", "empty class(es)"), "no empty classes", "1,202 empty classes"),
        (each(equal("a", "b"), "odd file(s)"), "no odd files", "1 odd file"),
        (equal("a", "a", "row(s)", "name"), "1,202 rows", "1,202 rows"),
        (equal("a", "b", "row(s)", "name"), "2 rows in y", "1 row in y"),
        (at_most("a", "b", "row(s)", "day"), "at most 1 row", "2 rows in the worst day"),
        (at_most("zero", "zero", "row(s)", "day"), "no rows", "none found"),
        (at_least("b", "a", "row(s)", "name"), "at least 2 rows in y", "1 row in y"),
        (between("b", -1, 9, unit="labels"), "labels -1 to 9", "labels 0 to 1,200"),
    ],
)
def test_each_value_can_be_read_alone(rule, expected, observed):
    assert rule.values(ROWS) == (expected, observed)
