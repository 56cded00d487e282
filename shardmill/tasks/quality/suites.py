"""Running the built-in checks with Great Expectations.

The library takes as long to set up an expectation as to evaluate it on many thousands of rows.
Every rule judges each row by itself, so checks with the same rule share one validation of all
their rows, and rows that have passed a rule in this process are not sent again. A check that
fails gets a validation of its own, which finds the failing rows.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import great_expectations as gx
import pyarrow as pa
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.gate_results import SHOWN_ROWS, CheckResult, Subject

# Making a context replaces the library's process-wide current one.
ONE_AT_A_TIME = threading.Lock()
RESULT_FORMAT = {"result_format": "SUMMARY", "partial_unexpected_count": SHOWN_ROWS}
_COUNTS_ONLY = {"result_format": "BASIC", "partial_unexpected_count": 0}
_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
_FEW_ROWS = 1000  # More would take longer to look up than to validate.
_MOST_REMEMBERED = 20_000  # Rows for each rule.


def evaluate(checks: Sequence[Check]) -> list[CheckResult]:
    """Return each check's result, in order."""
    alike: dict[str, list[int]] = defaultdict(list)
    for number, check in enumerate(checks):
        if _looks_passed(check):
            shape = check.rule.expectation, _arguments(check), _columns(check).schema.types
            alike[repr(shape)].append(number)

    results: dict[int, CheckResult] = {}
    with ONE_AT_A_TIME:
        for rule, numbers in alike.items():
            rows = pa.concat_tables(_columns(checks[number]) for number in numbers)
            if _all_pass(checks[numbers[0]], rows, _rows_that_passed(rule)):
                for number in numbers:
                    counts = {"element_count": len(checks[number].table.rows)}
                    results[number] = _result(checks[number], True, counts)
        for number, check in enumerate(checks):
            if number not in results:
                results[number] = _result(check, *_validate(check, _columns(check), RESULT_FORMAT))
    return [results[number] for number in range(len(checks))]


@cache
def batch_definition() -> Any:
    """Return the library's handle for validating a DataFrame. Use it under `ONE_AT_A_TIME`."""
    asset = new_context().data_sources.add_pandas("shardmill").add_dataframe_asset("tables")
    return asset.add_batch_definition_whole_dataframe("whole")


def new_context() -> Any:
    """Return a context that stores nothing on disk and sends no analytics."""
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        analytics_enabled=False,
        progress_bars=ProgressBarsConfig(globally=False),
    )
    return gx.get_context(mode="ephemeral", project_config=config)


@lru_cache(maxsize=64)
def _rows_that_passed(rule: str) -> set[tuple[Any, ...]]:
    return set()


def _all_pass(check: Check, rows: pa.Table, passed: set[tuple[Any, ...]]) -> bool:
    """Return whether every row meets the check's rule, and if so add a few rows to `passed`."""
    few = set(zip(*rows.to_pydict().values(), strict=True)) if len(rows) <= _FEW_ROWS else set()
    if few and few <= passed:
        return True
    success, found = _validate(check, rows, _COUNTS_ONLY)
    if not success or _examined(found) != len(rows):
        return False
    if len(passed) < _MOST_REMEMBERED:
        passed |= few
    return True


def _looks_passed(check: Check) -> bool:
    """Guess the verdict with Arrow. A wrong guess costs time, and changes no result."""
    try:
        return not check.looks_failed()
    except pa.ArrowException:  # Such as a missing column, which the validation reports.
        return False


def _columns(check: Check) -> pa.Table:
    """Return only the columns that the rule reads, each under the name of its argument."""
    rows, arguments = check.table.rows, check.rule.arguments
    present = [key for key in _COLUMN_ARGUMENTS if arguments.get(key) in rows.column_names]
    return pa.table({key: rows[arguments[key]] for key in present})


def _arguments(check: Check) -> dict[str, Any]:
    """Return the rule's arguments, for the table that `_columns` gives."""
    arguments = check.rule.arguments
    return {key: key if key in _COLUMN_ARGUMENTS else value for key, value in arguments.items()}


def _validate(
    check: Check, rows: pa.Table, result_format: dict[str, Any]
) -> tuple[bool, dict[str, Any]]:
    """Return whether `rows` meet the check's rule, and the library's counts."""
    expectation = ExpectationConfiguration(check.rule.expectation, _arguments(check))
    batch = batch_definition().get_batch({"dataframe": rows.to_pandas()})
    answer = batch.validate(expectation.to_domain_obj(), result_format=dict(result_format))
    return bool(answer.success), answer.result


def _examined(found: dict[str, Any]) -> int:
    # Great Expectations passes a table with no rows, and skips nulls and NaN.
    return int(found.get("element_count", 0)) - int(found.get("missing_count") or 0)


def _result(check: Check, success: bool, found: dict[str, Any]) -> CheckResult:
    rows, examined = check.table.rows, _examined(found)
    ran = examined == len(rows) > 0
    failing = found.get("partial_unexpected_index_list") or []
    expected, observed = check.rule.values(rows) if ran else ("a table to examine", "not examined")
    return CheckResult(
        name=check.name,
        table=check.table.name,
        expectation=check.rule.expectation,
        arguments=check.rule.arguments,
        warning=check.warning,
        ran=ran,
        success=ran and success,
        rows=examined,
        failing_rows=int(found.get("unexpected_count", 0)),
        details=[check.explain(rows.slice(index, 1).to_pylist()[0]) for index in failing],
        remedy=check.remedy,
        expected=expected,
        observed=observed,
        description=check.description,
        subjects=_subjects(check) if ran and not success else (),
    )


def _subjects(check: Check) -> tuple[Subject, ...]:
    if check.subjects is None:
        return ()
    failing = check.table.rows.filter(~check.rule.holds).to_pylist()
    return tuple(subject for row in failing for subject in check.subjects(row))
