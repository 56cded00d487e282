"""A check: one Great Expectations expectation on one table, and the words for its failure.

Checks are plain data, so that stating them does not wait for that library's import.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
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


def merged(checks: Iterable[Check]) -> list[Check]:
    """One check for those that differ only in their rows, as the days of a backfill do.

    Great Expectations takes as long for a table of one row as for one of thousands.
    """
    groups: dict[str, list[Check]] = defaultdict(list)
    for check in checks:
        rule, table = check.rule, check.table
        shape = (table.name, table.rows.schema.to_string(), rule.expectation, rule.arguments)
        groups[repr((check.name, check.remedy, check.warning, shape))].append(check)
    return [group[0] if len(group) == 1 else _joined(group) for group in groups.values()]


def _joined(checks: Sequence[Check]) -> Check:
    tables = [
        check.table.rows.append_column("from_check", pa.repeat(number, len(check.table.rows)))
        for number, check in enumerate(checks)
    ]
    return replace(
        checks[0],
        table=Table(checks[0].table.name, pa.concat_tables(tables)),
        explain=lambda row: checks[row["from_check"]].explain(row),
    )


def place(partition: str, shard: str) -> str:
    return f"{shard} of partition {partition}" if partition else shard
