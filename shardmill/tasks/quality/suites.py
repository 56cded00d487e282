"""Running checks as Great Expectations suites, one suite a table."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import great_expectations as gx
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from shardmill.tasks.model.checks import Check, Table
from shardmill.tasks.report.results import SHOWN_ROWS, CheckResult

# Making a context replaces the library's process-wide current one.
ONE_AT_A_TIME = threading.Lock()
RESULT_FORMAT = {"result_format": "SUMMARY", "partial_unexpected_count": SHOWN_ROWS}


def evaluate(checks: Sequence[Check]) -> list[CheckResult]:
    by_table: dict[int, dict[int, Check]] = defaultdict(dict)
    for number, check in enumerate(checks):
        by_table[id(check.table)][number] = check

    answers: dict[int, Any] = {}
    with ONE_AT_A_TIME:
        whole_table = batch_definition()
        for numbered in by_table.values():
            answers |= _validate(whole_table, next(iter(numbered.values())).table, numbered)
    return [_result(check, answers.get(number)) for number, check in enumerate(checks)]


def batch_definition() -> Any:
    asset = new_context().data_sources.add_pandas("shardmill").add_dataframe_asset("tables")
    return asset.add_batch_definition_whole_dataframe("whole")


def new_context() -> Any:
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        analytics_enabled=False,
        progress_bars=ProgressBarsConfig(globally=False),
    )
    return gx.get_context(mode="ephemeral", project_config=config)


def _validate(whole_table: Any, table: Table, checks: dict[int, Check]) -> dict[int, Any]:
    suite = gx.ExpectationSuite(
        name=table.name,
        expectations=[
            ExpectationConfiguration(
                type=check.rule.expectation, kwargs=dict(check.rule.arguments), meta={"n": number}
            ).to_domain_obj()
            for number, check in checks.items()
        ],
    )
    # Text columns that only the messages use would cost most of the time and memory.
    named = {value for check in checks.values() for value in check.rule.arguments.values()}
    frame = table.rows.select([c for c in table.rows.column_names if c in named]).to_pandas()
    batch = whole_table.get_batch({"dataframe": frame})
    outcome = batch.validate(suite, result_format=dict(RESULT_FORMAT))
    return {answer.expectation_config.meta["n"]: answer for answer in outcome.results}


def _result(check: Check, answer: Any) -> CheckResult:
    found = answer.result if answer is not None else {}
    rows = check.table.rows
    # Great Expectations passes a table with no rows, and skips nulls and NaN.
    examined = int(found.get("element_count", 0)) - int(found.get("missing_count") or 0)
    ran = examined == len(rows) > 0
    failing = found.get("partial_unexpected_index_list") or []
    expected, observed = check.rule.values(rows) if ran else ("", "not examined")
    return CheckResult(
        name=check.name,
        table=check.table.name,
        expectation=check.rule.expectation,
        arguments=check.rule.arguments,
        warning=check.warning,
        ran=ran,
        success=ran and bool(answer.success),
        rows=examined,
        failing_rows=int(found.get("unexpected_count", 0)),
        details=[check.explain(rows.slice(index, 1).to_pylist()[0]) for index in failing],
        remedy=check.remedy,
        expected=expected,
        observed=observed,
        description=check.description,
    )
