"""What a flow run shows in Prefect: its log, its progress, its artifacts and its events."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, TypeVar, cast

import pyarrow as pa
from prefect import State, get_run_logger
from prefect.states import Completed

from shardmill._errors import QualityError
from shardmill._words import count, plain
from shardmill.flows.artifacts import Artifacts
from shardmill.flows.attempts import attempt
from shardmill.flows.events import GATE_FAILED, PUBLISHED, emit
from shardmill.flows.report_links import show_report
from shardmill.tasks.model.gaps import INCOMPLETE
from shardmill.tasks.model.gate_results import Report
from shardmill.tasks.model.progress import Progress, current_progress, reporting_to
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.summaries import Summary, left_out, of_publish

R = TypeVar("R", bound=PublishResult)

_SHOWN_REJECTED = 1000
_SECONDS_BETWEEN_UPDATES = 2
_PERCENT_AT = {"Converting": 5, "Checking": 90, "Committing": 95}


def reported(dataset: str, work: Callable[[Progress], R]) -> R:
    """Run `work`, and tell Prefect how it went. Prefect gives the flow's caller its result."""

    def run(artifacts: Artifacts) -> R | State[R]:
        root, shown = artifacts.root, _Shown(artifacts, current_progress())
        try:
            with reporting_to(shown):
                result = work(shown)
        except QualityError as error:
            show_report(artifacts, dataset, error.report)
            payload = {"checks": list(error.checks), "report": error.report, "message": str(error)}
            emit(GATE_FAILED, root, payload)
            raise
        finally:
            shown.show_gate()
        shown.show_percent(100)
        show_result(artifacts, of_publish(result), result.warnings)
        show_report(artifacts, dataset, result.report)
        if result.changed and not result.estimate:
            # Prefect refuses a large event, and a source may have any number of files.
            payload = {key: value for key, value in asdict(result).items() if key != "split_files"}
            emit(PUBLISHED, root, payload, version=str(result.version))
        if (gaps := left_out(result)) and not result.estimate:
            return Completed(name=INCOMPLETE, message=gaps, data=result)
        return result

    return cast(R, attempt(dataset, run))


def show_result(artifacts: Artifacts, summary: Summary, warnings: Sequence[str]) -> None:
    logger, (title, fields) = get_run_logger(), summary
    logger.info("%s", plain(f"{title}. " + "; ".join(f"{k}: {v}" for k, v in fields.items())))
    for warning in warnings:
        logger.warning("%s", plain(warning))
    artifacts.summary(summary, warnings)


class _Shown(Progress):
    """Passes everything on to `outer`, which is the terminal if the flow was called from one."""

    def __init__(self, artifacts: Artifacts, outer: Progress) -> None:
        self._artifacts, self._outer, self._logger = artifacts, outer, get_run_logger()
        self._bar = artifacts.create("progress", "progress", "Progress", 0.0)
        self._total = self._done = 0
        self._shown_at = 0.0
        self._gate: tuple[Report, pa.Table | None] | None = None

    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        self._outer.stage(name, total, unit)
        self._logger.info("%s", name if total is None else f"{name} {total:,} {unit}")
        self._total, self._done = total or 0, 0
        if name == "Planning":  # An earlier try's gate says nothing of how this one ends.
            self._gate = None
        if name in _PERCENT_AT:
            self.show_percent(_PERCENT_AT[name])

    def note(self, text: str) -> None:
        self._outer.note(text)
        self._logger.info("%s", text)

    def advance(self, amount: int) -> None:
        self._outer.advance(amount)
        self._done += amount
        if self._total and time.monotonic() - self._shown_at > _SECONDS_BETWEEN_UPDATES:
            first, last = _PERCENT_AT["Converting"], _PERCENT_AT["Checking"]
            self.show_percent(first + (last - first) * self._done / self._total)

    def checked(self, report: Report, rejected: pa.Table | None) -> None:
        self._gate = report, rejected  # Only the last is shown, however many races are lost.

    def show_percent(self, percent: float) -> None:
        if self._bar:
            self._artifacts.update(self._bar, round(percent, 1))
        self._shown_at = time.monotonic()

    def show_gate(self) -> None:
        if self._gate is None:
            return
        report, rejected = self._gate
        passed = "passed, but days are left out" if report.options.get("gaps") else "passed"
        verdict = "failed" if report.failures else passed
        self._artifacts.table("gate", f"The gate {verdict}", _gate_rows(report))
        if rejected is not None and len(rejected):
            rows = rejected.slice(0, _SHOWN_REJECTED).drop_columns("label").to_pylist()
            first = f"The first {len(rows):,} of " if len(rows) < len(rejected) else ""
            self._artifacts.table("rejected", first + count(len(rejected), "rejected row"), rows)


def _gate_rows(report: Report) -> list[dict[str, Any]]:
    return [
        {
            "check": result.name,
            "result": report.state_of(result).replace("failed", "FAILED"),
            "expected": result.expected,
            "observed": result.observed,
            "items": result.rows,
            "failing": result.failing_rows,
            "details": "" if result.success else " ".join(result.lines()),
        }
        for result in report.worst_first()
    ]
