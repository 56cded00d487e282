"""A check: one Great Expectations expectation on one table, and the words for its failure.

Checks are plain data, so that stating them does not wait for that library's import.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    name: str
    rows: pa.Table

    @classmethod
    def of(cls, name: str, rows: Sequence[Row]) -> "Table":
        return cls(name, pa.Table.from_pylist(list(rows)))


@dataclass(frozen=True)
class Rule:
    expectation: str
    arguments: dict[str, Any]
    holds: pc.Expression  # The same condition, for a quick look before converting.


def equal(first: str, second: str) -> Rule:
    return Rule(
        "expect_column_pair_values_to_be_equal",
        {"column_A": first, "column_B": second},
        pc.field(first) == pc.field(second),
    )


def at_most(column: str, limit_column: str) -> Rule:
    return Rule(
        "expect_column_pair_values_a_to_be_greater_than_b",
        {"column_A": limit_column, "column_B": column, "or_equal": True},
        pc.field(column) <= pc.field(limit_column),
    )


def between(column: str, low: int, high: int | None = None) -> Rule:
    holds = pc.field(column) >= low
    return Rule(
        "expect_column_values_to_be_between",
        {"column": column, "min_value": low, "max_value": high},
        holds if high is None else holds & (pc.field(column) <= high),
    )


@dataclass(frozen=True)
class Check:
    name: str
    table: Table
    rule: Rule
    explain: Callable[[Row], str]  # What is wrong with one failing row.
    remedy: str
    warning: bool = False

    def looks_failed(self) -> bool:
        rows = self.table.rows
        return not len(rows) or len(rows.filter(self.rule.holds)) < len(rows)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(items: Sequence[str], total: int | None = None, shown: int = 5) -> str:
    more = (len(items) if total is None else total) - min(shown, len(items))
    return ", ".join(items[:shown]) + (f" and {more:,} more" if more > 0 else "")


def place(partition: str, shard: str) -> str:
    return f"{shard} of partition {partition}" if partition else shard
