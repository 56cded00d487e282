"""Running the user's own expectations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import great_expectations as gx
import pyarrow as pa
from great_expectations.expectations.core.expect_column_values_to_not_be_null import (
    ExpectColumnValuesToNotBeNull,
)
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations
from great_expectations.util import convert_to_json_serializable

from shardmill._errors import UsageError
from shardmill._words import count, cut_short, figure, some
from shardmill.tasks.model.gate_results import CheckResult
from shardmill.tasks.model.user_suites import UserExpectation
from shardmill.tasks.quality.suites import ONE_AT_A_TIME, RESULT_FORMAT, batch_definition

_MAY_BE_EMPTY = ("rejected", "duplicates")  # Any other has rows, or the expectation cannot fail.
_IDENTIFYING = ("name", "split", "partition", "shard", "row", "label", "column")
_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
_CONDITION = ("row_condition", "condition_parser")
_NOT_EXPECTED = (*_COLUMN_ARGUMENTS, *_CONDITION, "batch_id")
_SAID_BY_CLASSES = (*_COLUMN_ARGUMENTS, "min_value", "max_value", "value", "regex")
_OPERANDS = ("value", "value_set", "regex", "column_list", "column_set", "type_")
_LONGEST_TEXT = 300


def compile_all(own: Sequence[UserExpectation]) -> list[Any]:
    """One by one, since a suite would only log an invalid one and go on without it."""
    return [_compiled(item) for item in own]


def _compiled(item: UserExpectation) -> Any:
    known = list_registered_expectation_implementations()
    if item.type not in known:
        close = get_close_matches(item.type, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else "See Great Expectations' gallery."
        raise UsageError(f"{item.where} has the unknown type {item.type!r}. {hint}")
    # How much is returned is the gate's affair.
    arguments = {k: v for k, v in item.arguments.items() if k != "result_format"}
    try:
        return ExpectationConfiguration(type=item.type, kwargs=arguments).to_domain_obj()
    except Exception as error:  # Its validators raise many types.
        cause: Any = error if hasattr(error, "errors") else error.__cause__ or error.__context__
        found = cause.errors() if hasattr(cause, "errors") else []
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in found)
        problem = "; ".join(problems).replace("__root__: ", "") or " ".join(str(error).split())
        raise UsageError(f"{item.where} is not valid: {problem}. Correct its kwargs.") from error


def evaluate_users(
    own: Sequence[UserExpectation], tables: Mapping[str, pa.Table]
) -> list[CheckResult]:
    results, frames = [], {name: tables[name].to_pandas() for name in {i.table for i in own}}
    with ONE_AT_A_TIME:
        whole_table = batch_definition()
        for item, expectation in zip(own, compile_all(own), strict=True):
            batch = whole_table.get_batch({"dataframe": frames[item.table]})
            results.append(_evaluate(item, expectation, batch, tables[item.table]))
    return results


def _evaluate(item: UserExpectation, expectation: Any, batch: Any, table: pa.Table) -> CheckResult:
    def validate(one: Any) -> Any:
        suite = gx.ExpectationSuite(name="own", expectations=[one])
        options = {"result_format": dict(RESULT_FORMAT), "expectation_parameters": item.parameters}
        return batch.validate(suite, **options).results[0]

    # A class of the user's own may have its arguments as defaults.
    defaults = {key: getattr(expectation, key, None) for key in _SAID_BY_CLASSES}
    defaults = {k: v for k, v in defaults.items() if isinstance(v, str | int | float)}
    item = replace(item, arguments=defaults | item.arguments)
    try:
        answer = validate(expectation)
        found, error = dict(answer.result), _error_in(answer)
        if error is None and "element_count" not in found and "column" in item.arguments:
            # A sum or a set says nothing of how many values it met.
            scope = {k: v for k, v in item.arguments.items() if k in ("column", *_CONDITION)}
            nulls = validate(ExpectColumnValuesToNotBeNull(**scope)).result
            found |= {"values": nulls["element_count"] - nulls["unexpected_count"]}
    except Exception as raised:  # Custom expectations may raise anything.
        return _result(item, table, {}, False, str(raised) or type(raised).__name__)
    return _result(item, table, found, bool(answer.success), error)


def _error_in(answer: Any) -> str | None:
    info = answer.exception_info or {}
    for raised in [info] if "raised_exception" in info else info.values():
        if raised["raised_exception"]:
            return str(raised["exception_message"])
    return None


def _result(
    item: UserExpectation,
    table: pa.Table,
    found: Mapping[str, Any],
    success: bool,
    error: str | None,
) -> CheckResult:
    examined = int(found.get("element_count", len(table))) - int(found.get("missing_count") or 0)
    examined = int(found.get("values", examined))
    failing = int(found.get("unexpected_count") or 0)
    columns = [str(item.arguments[key]) for key in _COLUMN_ARGUMENTS if key in item.arguments]
    subject = f"{' and '.join(columns)} in {item.table}" if columns else item.table
    expected = cut_short(_expected(item), _LONGEST_TEXT)

    if error is not None:
        cause = cut_short(error, _LONGEST_TEXT).removeprefix("Error: ").replace(" in BatchData", "")
        problem = (
            f"could not run: {cause.rstrip('.')}. {item.table} has: {', '.join(table.column_names)}"
        )
    elif success and not examined and item.table not in _MAY_BE_EMPTY:
        under = " under its row_condition" * ("row_condition" in item.arguments)
        problem = f"met no value of {subject}{under}, so it could not fail"
    else:
        problem = ""
    if problem:
        observed = "not examined"
        details = [f"{item.where} {problem}."]
    elif "observed_value" in found or "unexpected_count" not in found:
        observed = cut_short(_observed(found, success), _LONGEST_TEXT)
        details = [] if success else [f"{item.type} on {subject}: {expected}, found {observed}."]
        if found.get("observed_value") is not None:
            observed = f"{_measure(item)}: {observed}"
        failing = len(details)
    else:
        observed = f"{failing:,} of {count(examined, 'value')} broke the rule"
        details = [] if success else _failing_rows(table, found, columns, expected)
    return CheckResult(
        name=item.name,
        table=item.table,
        expectation=item.type,
        arguments=item.arguments,
        warning=item.warning and not problem,
        ran=True,
        success=success and not problem,
        rows=examined,
        failing_rows=failing,
        details=details,
        remedy=f"Correct the data, or {item.where.removesuffix(',').replace('The s', 'the s', 1)}.",
        expected=cut_short(_in_words(item), _LONGEST_TEXT),
        observed=observed,
        description=item.description or f"{item.type.replace('_', ' ').capitalize()}: {subject}",
    )


def _observed(found: Mapping[str, Any], success: bool) -> str:
    if found.get("observed_value") is not None:
        return _text(found["observed_value"])
    lists = {"unexpected": "partial_unexpected_list", "missing": "partial_missing_list"}
    said = [f"{word} {_text(found[key])}" for word, key in lists.items() if found.get(key)]
    return ", ".join(said) or ("as expected" if success else "no such value")


def _expected(item: UserExpectation) -> str:
    given = {k: v for k, v in item.arguments.items() if k not in _NOT_EXPECTED and v is not None}
    said = ", ".join(f"{key} {_text(value)}" for key, value in given.items())
    return said or item.type.removeprefix("expect_").replace("_", " ")


def _type_in_words(item: UserExpectation) -> str:
    return re.sub("^expect_(column_|table_)?", "", item.type).replace("_", " ")


def _measure(item: UserExpectation) -> str:
    """Return what the expectation looks at, such as "sum" or "distinct values"."""
    what, to, _ = _type_in_words(item).partition(" to ")
    return what if to else "result"


def _in_words(item: UserExpectation) -> str:
    """Return the rule as a phrase, such as "sum to be at most 21"."""
    given = {k: v for k, v in item.arguments.items() if k not in _NOT_EXPECTED and v is not None}
    words, bounds = _type_in_words(item), []
    for end, loose, strict in (("min", "at least", "over"), ("max", "at most", "under")):
        word = strict if given.pop(f"strict_{end}", False) else loose
        if f"{end}_value" in given:
            bounds.append(f"{word} {_text(given.pop(f'{end}_value'))}")
    if bounds:
        words = f"{_measure(item)} to be {' and '.join(bounds)}"
    elif key := next((key for key in _OPERANDS if key in given), None):
        words += f" {_text(given.pop(key))}"
    return ", ".join([words, *(f"{key} {_text(value)}" for key, value in given.items())])


def _failing_rows(
    table: pa.Table, found: Mapping[str, Any], columns: Sequence[str], expected: str
) -> list[str]:
    lines = []
    for index in found.get("partial_unexpected_index_list") or []:
        row = table.slice(index, 1).to_pylist()[0]
        which = row.get("name") or ", ".join(
            f"{k} {row[k]}" for k in _IDENTIFYING if row.get(k, "") != ""
        )
        values = " and ".join(f"{name} {_cell(row[name])}" for name in columns)
        lines.append(f"{which} has {values or 'other values'}, against {expected}.")
    return lines


def _cell(value: Any) -> str:
    return cut_short(repr(value), 80) if isinstance(value, str) else figure(value)


def _text(value: Any) -> str:
    value = convert_to_json_serializable(value)
    return f"[{some([*map(figure, value)], shown=8)}]" if isinstance(value, list) else figure(value)
