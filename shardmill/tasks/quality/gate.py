"""The gate: gather the checks, run them, and refuse the version if one fails."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import QualityError, StorageError
from shardmill._words import count
from shardmill.store import layout
from shardmill.store.manifest import encode_table
from shardmill.store.versions import Version
from shardmill.tasks.kind import Output, Plan
from shardmill.tasks.progress import Progress
from shardmill.tasks.quality import common
from shardmill.tasks.quality.checks import Check, Table, between, merged
from shardmill.tasks.quality.expect import Expected, expectation_checks
from shardmill.tasks.quality.report import CheckResult, Report

_SUITES = "shardmill.tasks.quality.suites"


def start_loading() -> None:
    """Import Great Expectations, which takes seconds, while the parts are converted."""

    def load() -> None:
        with suppress(Exception):  # The gate imports it again, and reports what fails.
            import_module(_SUITES)

    # The parts reach pandas too, and two threads importing one package can deadlock.
    import_module("pandas")
    threading.Thread(target=load, name="shardmill-import").start()


def check_source(plan: Plan, progress: Progress) -> None:
    """Fail now, not after converting, if the sources alone already break a check."""
    checks = _prepared(plan, _source_checks(plan))
    if any(check.looks_failed() and not check.warning for check in checks):
        _enforce(plan, checks, None, progress)


def check_output(
    plan: Plan,
    output: Output,
    head: Version | None,
    expected: Mapping[str, Expected],
    progress: Progress,
) -> Report:
    """`expected` is by partition."""
    checks, within_limit = _source_checks(plan), True
    for name, by_check in common.rejected_from_sources(plan, output).items():
        checks += common.rejection_checks(plan, output, name, by_check)
        within_limit &= by_check.total() <= plan.rejections_allowed(name)
    checks += common.output_checks(plan, output)
    checks += common.shrink_checks(plan, output, head) if head else []
    for name in filter(expected.__contains__, plan.incoming):
        checks += expectation_checks(plan, output, name, expected[name])
    # Later checks would only repeat, less clearly, that too many rows were left out.
    if within_limit and len(output.manifest):
        checks += plan.kind.output_checks(plan, output)
    return _enforce(plan, _prepared(plan, checks), output, progress)


def check_published(
    plan: Plan, version: Version, expected: Mapping[str, Expected], progress: Progress
) -> Report:
    rejected = version.table(layout.REJECTED)
    places = (rejected[name].to_pylist() for name in ("partition", "shard", "check"))
    output = Output(
        manifest=version.table(layout.MANIFEST),
        rejected=rejected,
        rejected_counts=Counter(zip(*places, strict=True)),
        metadata=version.metadata,
        empty_folders=version.build.empty_folders,
        documents={},
    )
    return check_output(plan, output, None, expected, progress)


def _source_checks(plan: Plan) -> list[Check]:
    surveyed = (check for item in plan.incoming.values() for check in item.survey.checks)
    return [*surveyed, *plan.kind.plan_checks(plan), *common.source_checks(plan)]


def _prepared(plan: Plan, checks: Sequence[Check]) -> list[Check]:
    return merged(
        replace(c, warning=False) if c.name in plan.options.fail_on else c for c in checks
    )


def run_checks(checks: Sequence[Check]) -> list[CheckResult]:
    """The results, and last a check that each of them really examined its whole table."""
    from shardmill.tasks.quality.suites import evaluate

    results = evaluate(checks)
    ran = [{"name": r.name, "ran": int(r.ran), "rows": r.rows} for r in results]
    all_ran = Check(
        "every_expectation_ran",
        Table.of("expectations", ran or [{"name": "The empty suite", "ran": 0, "rows": 0}]),
        between("ran", 1),
        lambda row: f"{row['name']} did not examine its whole table ({count(row['rows'], 'row')}).",
        "This is a fault in shardmill or Great Expectations: please report it.",
    )
    [last] = evaluate([all_ran])
    return [*results, replace(last, ran=True)]


def _enforce(
    plan: Plan, checks: Sequence[Check], output: Output | None, progress: Progress
) -> Report:
    options = plan.options
    report = Report(
        results=run_checks(checks),
        notes=common.notes(plan),
        options={
            "partitions": [name for name in plan.incoming if name],
            "expect": options.expect,
            "max_rejected": str(options.max_rejected),
            "allow_shrink": options.allow_shrink,
            "fail_on": sorted(options.fail_on),
        },
    )
    from_sources = pc.field("partition").isin(pa.array(plan.incoming, pa.string()))
    progress.checked(report, output.rejected.filter(from_sources) if output else None)
    if not report.failures:
        return report
    location = None if options.dry_run else keep_report(plan, report, output)
    lines = ["The quality gate failed, so nothing was published."]
    for failure in report.failures:
        lines += ["", f"{failure.name}:", *(f"  {line}" for line in failure.lines())]
    lines += ["", f"Report: {location}"] if location else []
    names = dict.fromkeys(failure.name for failure in report.failures)
    raise QualityError("\n".join(lines), checks=list(names), report=location)


def keep_report(plan: Plan, report: Report, output: Output | None) -> str | None:
    """Store a report that no version holds, and return its location."""
    folder = f"{layout.REPORTS}/{plan.build}"
    try:
        if output is not None and len(output.rejected):
            plan.dataset.write(f"{folder}/{layout.REJECTED}", encode_table(output.rejected))
        plan.dataset.write(f"{folder}/{layout.QUALITY}", report.encode())
    except StorageError:
        return None  # The failed checks matter more than where their report went.
    return plan.dataset.url(f"{folder}/{layout.QUALITY}")
