"""A gate's results as Great Expectations' Data Docs."""

import html
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import great_expectations
from great_expectations.core import (
    ExpectationSuiteValidationResult,
    ExpectationValidationResult,
    RunIdentifier,
)
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from shardmill._errors import StorageError, UsageError
from shardmill._spelling import option
from shardmill.store.reports import StoredReport
from shardmill.tasks.model.gate_results import CheckResult, Report
from shardmill.tasks.quality.suites import ONE_AT_A_TIME, new_context

_SITE = "shardmill"


def write_data_docs(stored: StoredReport, folder: Path) -> str:
    """A page for each check. Return the path of their index."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(
            f"{folder} is in the way. Give {option('data_docs')} a new or empty folder."
        )
    by_name = defaultdict(list)
    for result in Report.decode(stored.results()).results:
        by_name[re.sub(r"[^\w-]", "_", result.name)[:100]].append(result)
    run = RunIdentifier(run_name=stored.folder.rpartition("/")[2], run_time=stored.written_at)
    backend = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder)}
    site: Any = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": backend,
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ONE_AT_A_TIME:
            context = new_context()
            for name, results in by_name.items():
                key = ValidationResultIdentifier(ExpectationSuiteIdentifier(name), run, "gate")
                context.validation_results_store.set(key, _validation(name, results, run))
            context.add_data_docs_site(_SITE, site)
            context.build_data_docs(site_names=[_SITE])
    except OSError as error:
        raise StorageError(f"Cannot write {folder}: {error.strerror}. Give another.") from error
    return str(folder / "index.html")


def _validation(name: str, results: list[CheckResult], run: RunIdentifier) -> Any:
    passed = sum(result.success for result in results)
    meta: Any = {
        "great_expectations_version": great_expectations.__version__,
        "expectation_suite_name": name,
        "run_id": run.to_json_dict(),
        "active_batch_definition": {"data_asset_name": results[0].table},
    }
    return ExpectationSuiteValidationResult(
        success=passed == len(results),
        results=[_expectation(result) for result in results],
        suite_name=name,
        statistics={
            "evaluated_expectations": len(results),
            "successful_expectations": passed,
            "unsuccessful_expectations": len(results) - passed,
            "success_percent": 100 * passed / len(results),
        },
        meta=meta,
    )


def _expectation(result: CheckResult) -> ExpectationValidationResult:
    # Data Docs take text as markup, so values from the data are escaped or left to the report.
    return ExpectationValidationResult(
        success=result.success,
        expectation_config=ExpectationConfiguration(result.expectation, dict(result.arguments)),
        result={"observed_value": html.escape(result.observed), "element_count": result.rows},
    )
