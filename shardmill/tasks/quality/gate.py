"""The gate: gather the checks, run them, and refuse the version if one fails."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import QualityError, StorageError
from shardmill._words import count
from shardmill.store import filenames
from shardmill.store.manifest import (
    ORIGIN_FIELDS,
    REJECTED_SCHEMA,
    encode_table,
    read_files,
    with_schema,
)
from shardmill.store.records import digest
from shardmill.store.spill import release_pages
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import Check, Table, between, each, merged
from shardmill.tasks.model.drift import comparisons
from shardmill.tasks.model.gaps import blame
from shardmill.tasks.model.gate_results import CheckResult, Report
from shardmill.tasks.model.kind import Draft
from shardmill.tasks.model.options import CommonOptions
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.model.source_checks import PARTIAL_SERIES
from shardmill.tasks.model.user_suites import user_expectations
from shardmill.tasks.quality import changes, common
from shardmill.tasks.quality.expect import Expected, expectation_checks
from shardmill.tasks.quality.tables import tables_for_suites
from shardmill.tasks.report.render import render

_SUITES = "shardmill.tasks.quality.suites"
_MOST_BLAMED = 10_000  # Rows of one check. A backfill finds further days when it goes on.


def start_loading() -> None:
    """Import Great Expectations, which takes seconds, while the parts are converted."""

    def load() -> None:
        with suppress(Exception):  # The gate imports it again, and reports what fails.
            import_module(_SUITES)

    # The parts reach pandas too, and two threads importing one package can deadlock.
    import_module("pandas")
    threading.Thread(target=load, name="shardmill-import").start()


def check_source(draft: Draft, progress: Progress) -> None:
    """Fail now, not after converting, if the sources alone already break a check."""
    checks = _as_asked(draft.plan, _source_checks(draft))
    if any(check.looks_failed() and not check.warning for check in checks):
        _enforce(draft, checks, None, progress)
    check_suites(draft.plan.options)


def check_suites(options: CommonOptions) -> None:
    if options.suite:
        from shardmill.tasks.quality.user_suites import compile_all

        compile_all(user_expectations(options.suite))


def check_output(
    draft: Draft,
    output: Output,
    head: Version | None,
    expected: Mapping[str, Expected],
    progress: Progress,
    before: Version | None = None,
) -> Report:
    """Run every check, and raise a `QualityError` if one fails.

    `expected` is by partition. Without a `head` to follow, drift is measured against `before`.
    """
    plan = draft.plan
    checks, within_limit, own = _source_checks(draft), True, []
    for name, by_check in common.rejected_from_sources(plan, output).items():
        checks += _judging(name, common.rejection_checks(plan, output, name, by_check))
        within_limit &= by_check.total() <= plan.rejections_allowed(name)
    checks += common.output_checks(plan, output)
    release_pages()
    checks += changes.shrink_checks(plan, output, head) if head else []
    for name in filter(expected.__contains__, plan.incoming):
        checks += _judging(name, expectation_checks(draft, output, name, expected[name]))
    if len(output.manifest):
        pairs = comparisons(output.manifest, plan.incoming, head or before)
        later = draft.inspector.output_checks(output, pairs)
        # Other failures would only repeat, less clearly, that too many rows were left out.
        checks += [check for check in later if within_limit or check.warning]
        own = _user_results(plan, output) if within_limit else []
    release_pages()
    return _enforce(draft, _as_asked(plan, checks), output, progress, own)


def _user_results(plan: Plan, output: Output) -> list[CheckResult]:
    if not plan.options.suite:
        return []
    from shardmill.tasks.quality.user_suites import evaluate_users

    own = user_expectations(plan.options.suite)
    results = evaluate_users(own, tables_for_suites(plan, output))
    return [replace(r, warning=False) if r.name in plan.options.fail_on else r for r in results]


def check_published(
    draft: Draft,
    version: Version,
    before: Version | None,
    expected: Mapping[str, Expected],
    progress: Progress,
) -> tuple[Report, str | None]:
    """Check a stored version again. Return the report, and where it was stored."""
    schema = pa.schema([*ORIGIN_FIELDS, *draft.plan.kind.manifest, ("name", pa.string())])
    manifest, rejected = read_files(version, schema), version.table(filenames.REJECTED)
    rejected = with_schema(rejected, REJECTED_SCHEMA)
    places = (rejected[name].to_pylist() for name in ("partition", "shard", "check"))
    output = Output(
        manifest=manifest,
        rejected=rejected,
        rejected_counts=Counter(zip(*places, strict=True)),
        metadata=version.metadata,
        empty_folders=version.build.empty_folders,
        stored=version.build.sha256,
        documents={},
        tables=draft.describer.tables(manifest, version.metadata),
    )
    report = check_output(draft, output, None, expected, progress, before)
    return report, keep_report(draft, report, output)


def _source_checks(draft: Draft) -> list[Check]:
    plan = draft.plan
    return [
        *(c for name, item in plan.incoming.items() for c in _judging(name, item.checks)),
        *draft.inspector.plan_checks(),
        *common.source_checks(plan),
        *common.notes_check(plan),
    ]


def _judging(partition: str, checks: Iterable[Check]) -> list[Check]:
    return [replace(check, partition=partition) for check in checks]


def _as_asked(plan: Plan, checks: Sequence[Check]) -> list[Check]:
    """Make the warnings in `fail_on` fail. An accepted partition is not a partial day."""

    def must_pass(check: Check) -> bool:
        is_settled = check.partition in plan.accepted and check.name == PARTIAL_SERIES
        return check.name in plan.options.fail_on and not is_settled

    return [replace(check, warning=False) if must_pass(check) else check for check in checks]


def _culprits(checks: Iterable[Check]) -> dict[str, str]:
    """Map each partition that fails a check by itself to the first reason."""
    found: dict[str, str] = {}
    for check in (check for check in checks if not check.warning):
        rows = check.table.rows
        if check.partition is None and "partition" not in rows.column_names:
            continue
        for row in rows.filter(~check.rule.holds).slice(0, _MOST_BLAMED).to_pylist():
            partition = row["partition"] if check.partition is None else check.partition
            found.setdefault(partition, " ".join(check.explain(row).split("\n  ")))
    return found


def run_checks(checks: Sequence[Check]) -> list[CheckResult]:
    """Run the checks, and then one more: that each really examined its whole table."""
    from shardmill.tasks.quality.suites import evaluate

    results = evaluate(checks)
    ran = [{"name": r.name, "ran": int(r.ran), "rows": r.rows} for r in results]
    all_ran = Check(
        "every_expectation_ran",
        Table.of("expectations", ran or [{"name": "The empty suite", "ran": 0, "rows": 0}]),
        each(between("ran", 1, 1), "incomplete check(s)"),
        lambda row: f"{row['name']} did not examine its whole table ({count(row['rows'], 'row')}).",
        "This is a fault in shardmill or Great Expectations: please report it.",
    )
    [last] = evaluate([all_ran])
    return [*results, replace(last, ran=True)]


def _enforce(
    draft: Draft,
    checks: Sequence[Check],
    output: Output | None,
    progress: Progress,
    own: Sequence[CheckResult] = (),
) -> Report:
    plan = draft.plan
    options, described = plan.options, common.descriptions(plan.kind)
    results = [
        replace(r, description=r.description or described[r.name])
        for r in run_checks(merged(checks))
    ]
    report = Report(
        results=[*results, *own],
        notes=common.notes(plan),
        options={
            "partitions": [name for name in plan.incoming if name],
            "expect": options.expect,
            "max_rejected": str(options.max_rejected),
            "allow_shrink": options.allow_shrink,
            "fail_on": sorted(options.fail_on),
            **draft.inspector.recorded_options(),
            "silence": sorted(options.silence),
            **({"gaps": plan.gaps.text} if plan.gaps and plan.gaps.text else {}),
        },
    )
    from_sources = pc.field("partition").isin(pa.array(plan.incoming, pa.string()))
    progress.checked(report, output.rejected.filter(from_sources) if output else None)
    if not report.failures:
        return report
    location = keep_report(draft, report, output)
    lines = ["The quality gate failed, so nothing was published."]
    for failure in report.failures:
        lines += ["", f"{failure.name}:", *(f"  {line}" for line in failure.lines())]
    lines += ["", f"Report: {location}"] if location else []
    names = dict.fromkeys(failure.name for failure in report.failures)
    error = QualityError("\n".join(lines), checks=list(names), report=location)
    raise blame(error, _culprits(checks) if plan.gaps else {})


def keep_report(draft: Draft, report: Report, output: Output | None) -> str | None:
    """Store a report that no version holds, and return its location."""
    plan = draft.plan
    if plan.options.dry_run:
        return None
    suites = [item.content for item in user_expectations(plan.options.suite)]
    # With the options in its name, a failure's link does not come to show another run's pass.
    folder = f"{filenames.REPORTS}/{digest(plan.build, report.options, suites)}"
    tables = {filenames.REJECTED: output.rejected} if output else {}
    tables |= {f"{n}.parquet": output.tables[n] for n in plan.kind.stored_tables} if output else {}
    try:
        for name, table in tables.items():
            if len(table):
                plan.dataset.write(f"{folder}/{name}", encode_table(table))
        plan.dataset.write(f"{folder}/{filenames.QUALITY}", report.encode())
        plan.dataset.write(f"{folder}/{filenames.REPORT}", render(draft, report, output))
    except StorageError:
        return None  # The failed checks matter more than where their report went.
    return plan.dataset.url(f"{folder}/{filenames.REPORT}")
