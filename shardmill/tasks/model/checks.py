"""A check: one Great Expectations expectation on one table, and the words for its failure.

Checks are plain data, so that stating them does not wait for that library's import.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import figure, some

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
    values: Callable[[pa.Table], tuple[str, str]]  # Expected and observed, of some rows.


def equal(expected: str, observed: str, unit: str = "in all") -> Rule:
    def values(rows: pa.Table) -> tuple[str, str]:
        wrong = rows.filter(pc.field(expected) != pc.field(observed))
        if len(wrong) or len(rows) == 1:
            first = wrong if len(wrong) else rows
            return figure(first[expected][0].as_py()), figure(first[observed][0].as_py())
        if pa.types.is_integer(rows[expected].type):
            a, b = (f"{pc.sum(rows[name]).as_py():,} {unit}" for name in (expected, observed))
            return a, b
        return "all equal", f"all {len(rows):,} equal"

    return Rule(
        "expect_column_pair_values_to_be_equal",
        {"column_A": expected, "column_B": observed},
        pc.field(expected) == pc.field(observed),
        values,
    )


def at_most(column: str, limit_column: str, named_by: str = "") -> Rule:
    return Rule(
        "expect_column_pair_values_a_to_be_greater_than_b",
        {"column_A": limit_column, "column_B": column, "or_equal": True},
        pc.field(column) <= pc.field(limit_column),
        partial(_closest, column, limit_column, "at most", np.argmax, named_by),
    )


def at_least(column: str, limit_column: str) -> Rule:
    values = partial(_closest, column, limit_column, "at least", np.argmin, "")
    return replace(at_most(limit_column, column), values=values)


def _closest(
    column: str, limit: str, word: str, pick: Any, named_by: str, rows: pa.Table
) -> tuple[str, str]:
    at = int(pick(rows[column].to_numpy() - rows[limit].to_numpy()))
    which = f"{rows[named_by][at].as_py()}: " if named_by else ""
    return f"{word} {figure(rows[limit][at].as_py())}", which + figure(rows[column][at].as_py())


def between(column: str, low: int, high: int | None = None, *, unit: str = "") -> Rule:
    def values(rows: pa.Table) -> tuple[str, str]:
        if low == high == 0:  # The column counts faults.
            total = pc.sum(rows[column]).as_py()
            return "none", f"{total:,} {unit}".strip() if total else "none"
        if low == high:
            return f"all {len(rows):,}", f"{len(rows.filter(holds)):,} of {len(rows):,}"
        found = pc.min_max(rows[column]).as_py()
        wanted = f"at least {low:,}" if high is None else _span(low, high)
        return wanted, f"{_span(found['min'], found['max'])} {unit}".strip()

    holds = pc.field(column) >= low
    holds = holds if high is None else holds & (pc.field(column) <= high)
    return Rule(
        "expect_column_values_to_be_between",
        {"column": column, "min_value": low, "max_value": high},
        holds,
        values,
    )


def _span(low: Any, high: Any) -> str:
    return figure(low) if low == high else f"{figure(low)} to {figure(high)}"


@dataclass(frozen=True)
class Check:
    name: str
    table: Table
    rule: Rule
    explain: Callable[[Row], str]  # What is wrong with one failing row.
    remedy: str
    warning: bool = False
    description: str = ""  # By default, the one that is declared for its name.
    # The one partition that it judges. Otherwise, its table may have a column of that name.
    partition: str | None = None

    def looks_failed(self) -> bool:
        # Only the rule's columns, since a filter copies all that it is given.
        names = self.table.rows.column_names
        rows = self.table.rows.select([n for n in names if n in self.rule.arguments.values()])
        return not len(rows) or len(rows.filter(self.rule.holds)) < len(rows)


def merged(checks: Iterable[Check]) -> list[Check]:
    """Join checks that differ only in their rows, as the days of a backfill do.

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


def note_on(items: Sequence[str], template: str) -> list[str]:
    """Return one note that names some of `items` in place of {}, or none if there are none."""
    return [template.format(some(items))] if items else []


def agreement(
    name: str, declared: Mapping[str, Mapping[str, Any]], remedy: str, *, warning: bool = False
) -> Check:
    """Check that every place in `declared` has the same values as the first."""
    first_place, first = next(iter(declared.items()))
    wanted = _flat(first)
    rows = [
        {
            "where": where,
            "key": key,
            "value": own.get(key, "none"),
            "first": wanted.get(key, "none"),
        }
        for where, own in zip(declared, map(_flat, declared.values()), strict=True)
        for key in wanted | own
    ]
    return Check(
        name,
        Table.of("declared", rows),
        equal("first", "value"),
        lambda row: (
            f"{row['where']} has {row['key']} {row['value']}, but {first_place} has {row['first']}."
        ),
        remedy,
        warning,
    )


def _flat(fields: Mapping[str, Any]) -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in fields.items():
        if isinstance(value, list):
            flat |= {f"{key}[{index}]": json.dumps(item) for index, item in enumerate(value)}
        else:
            flat[key] = json.dumps(value)
    return flat
