"""A check: one Great Expectations expectation on one table, and the words for its failure.

Checks are plain data, so that stating them does not wait for that library's import.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import figure, some
from shardmill.tasks.model.gate_results import Subject

Row = dict[str, Any]

NONE_FOUND = "none found"
ESTIMATE = " (estimate)"  # Follows a figure that comes from a sample, from bins or from a hash.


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
    values: Callable[[pa.Table], tuple[str, str]]  # Expected and observed, each readable alone.


def amount(number: int, noun: str) -> str:
    """Count a noun that is written with its plural ending, such as "class(es) with no image"."""
    words = re.sub(r"\((e?s)\)", "" if number == 1 else r"\1", noun)
    return f"{number:,} {words}" if number else f"no {words}"


def _found(faults: int, fault: str) -> tuple[str, str]:
    return amount(0, fault), amount(faults, fault) if faults else NONE_FOUND


def none_of(column: str, fault: str) -> Rule:
    """`column` counts faults, and there must be none. `fault` names them, as `amount` takes it."""
    return replace(
        between(column, 0, 0), values=lambda rows: _found(pc.sum(rows[column]).as_py(), fault)
    )


def each(rule: Rule, fault: str) -> Rule:
    """Word `rule` by the number of rows that break it. `fault` names such a row."""
    return replace(rule, values=lambda rows: _found(len(rows.filter(~rule.holds)), fault))


def worded(rule: Rule, expected: str, observed: str) -> Rule:
    return replace(rule, values=lambda _: (expected, observed))


def equal(expected: str, observed: str, unit: str = "", named_by: str = "") -> Rule:
    """Show the first pair that differs, or else the sums. For text, wrap the rule in `each`."""

    def values(rows: pa.Table) -> tuple[str, str]:
        wrong = rows.filter(pc.field(expected) != pc.field(observed)).slice(0, 1)
        shown = wrong if len(wrong) else rows
        where = _where(wrong, 0, named_by) if len(wrong) else ""
        a, b = (
            amount(pc.sum(shown[name]).as_py(), unit) if unit else figure(shown[name][0].as_py())
            for name in (expected, observed)
        )
        return a + where, b + where

    return Rule(
        "expect_column_pair_values_to_be_equal",
        {"column_A": expected, "column_B": observed},
        pc.field(expected) == pc.field(observed),
        values,
    )


def at_most(column: str, limit_column: str, unit: str = "", worst_of: str = "") -> Rule:
    """Show the row that is highest against its limit. `worst_of` says what a row is."""

    def values(rows: pa.Table) -> tuple[str, str]:
        at = _nearest_limit(rows, column, limit_column)
        found, limit = rows[column][at].as_py(), rows[limit_column][at].as_py()
        where = f" in the worst {worst_of}" if worst_of and found and len(rows) > 1 else ""
        return "at most " * bool(limit) + amount(limit, unit), (
            amount(found, unit) + where if found else NONE_FOUND
        )

    return Rule(
        "expect_column_pair_values_a_to_be_greater_than_b",
        {"column_A": limit_column, "column_B": column, "or_equal": True},
        pc.field(column) <= pc.field(limit_column),
        values,
    )


def at_least(column: str, limit_column: str, unit: str, named_by: str) -> Rule:
    def values(rows: pa.Table) -> tuple[str, str]:
        at = _nearest_limit(rows, limit_column, column)
        limit, found = (
            amount(rows[name][at].as_py(), unit) + _where(rows, at, named_by)
            for name in (limit_column, column)
        )
        return f"at least {limit}", found

    return replace(at_most(limit_column, column), values=values)


def _nearest_limit(rows: pa.Table, lower: str, higher: str) -> int:
    return int(np.argmax(rows[lower].to_numpy() - rows[higher].to_numpy()))


def _where(rows: pa.Table, at: int, named_by: str) -> str:
    return f" in {rows[named_by][at].as_py()}" if named_by else ""


def between(column: str, low: int, high: int | None = None, *, unit: str = "") -> Rule:
    """`unit` names the values, such as "labels"."""

    def values(rows: pa.Table) -> tuple[str, str]:
        found = pc.min_max(rows[column]).as_py()
        wanted = f"at least {low:,}" if high is None else _span(low, high)
        return f"{unit} {wanted}".strip(), f"{unit} {_span(found['min'], found['max'])}".strip()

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
    # What a failing row is about, such as a column. The report lists those first.
    subjects: Callable[[Row], Iterable[Subject]] | None = None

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
        each(equal("first", "value"), "differing setting(s)"),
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
