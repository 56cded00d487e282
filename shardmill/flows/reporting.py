"""What a flow run shows in Prefect: its log, its progress, its artifacts and its events."""

import shardmill.flows._no_telemetry  # noqa: F401, I001

import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, TypeVar
from uuid import UUID

import pyarrow as pa
from prefect import artifacts, get_run_logger
from prefect.events import emit_event

from shardmill._errors import QualityError, ShardmillError
from shardmill.store.locations import open_storage
from shardmill.tasks import summaries
from shardmill.tasks.progress import Progress, current_progress, reporting_to
from shardmill.tasks.quality.report import Report
from shardmill.tasks.results import PublishResult

R = TypeVar("R", bound=PublishResult)

PUBLISHED = "shardmill.version.published"
GATE_FAILED = "shardmill.gate.failed"

_SHOWN_REJECTED = 1000
_SECONDS_BETWEEN_UPDATES = 2
_PERCENT_AT = {"Converting": 5, "Checking": 90, "Committing": 95}
_MARKUP = re.compile(r"[^\w ,]|_", re.ASCII)


def reported(dataset: str, work: Callable[[Progress], R]) -> R:
    """Run `work`, and tell Prefect how it went."""
    root, shown = open_storage(dataset).root, _Shown(current_progress())
    try:
        with reporting_to(shown):
            result = work(shown)
    except ShardmillError as error:
        shown.show_gate()
        show_summary("Failed", {"dataset": root}, str(error).split("\n"))
        if isinstance(error, QualityError):
            payload = {"checks": list(error.checks), "report": error.report, "message": str(error)}
            _emit(GATE_FAILED, root, payload)
        raise
    shown.show_percent(100)
    shown.show_gate()
    title, fields = summaries.of_publish(result)
    show_summary(title, {"dataset": root, **fields}, result.warnings)
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    if result.changed and not result.estimate:
        _emit(PUBLISHED, root, asdict(result), version=str(result.version))
    return result


def show_summary(title: str, fields: Mapping[str, object], lines: Iterable[str]) -> None:
    rows = [f"| {_as_text(name)} | {_as_text(str(value))} |" for name, value in fields.items()]
    paragraphs = [f"### {_as_text(title)}", "\n".join(["| | |", "|---|---|", *rows])]
    paragraphs += [_as_text(line.strip()) for line in lines if line.strip()]
    get_run_logger().info("%s. %s", title, "; ".join(f"{k}: {v}" for k, v in fields.items()))
    _create(artifacts.create_markdown_artifact, "\n\n".join(paragraphs), "summary", title)


def _as_text(text: str) -> str:
    """Names and reasons come from the data, and must not become Markdown, HTML or a link."""
    return _MARKUP.sub(
        lambda found: found[0] if found[0].isalnum() else f"&#{ord(found[0])};", text
    )


def _emit(event: str, root: str, payload: dict[str, Any], **labels: str) -> None:
    resource = {
        "prefect.resource.id": f"shardmill.dataset.{root}",
        "prefect.resource.name": root.rpartition("/")[2],
        **{f"shardmill.{name}": value for name, value in {"dataset": root, **labels}.items()},
    }
    emit_event(event, resource, payload=payload)


def _create(function: Callable[..., Any], content: Any, name: str, description: str) -> Any:
    return _if_possible(function, content, key=f"shardmill-{name}", description=description)


def _if_possible(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except Exception as error:  # What is published does not depend on what the UI shows.
        get_run_logger().warning("Could not store an artifact: %s", type(error).__name__)
        return None


class _Shown(Progress):
    """Passes everything on to `outer`, which is the terminal if the flow was called from one."""

    def __init__(self, outer: Progress) -> None:
        self._outer, self._logger = outer, get_run_logger()
        self._bar: UUID | None = _create(
            artifacts.create_progress_artifact, 0, "progress", "Progress"
        )
        self._total = self._done = 0
        self._shown_at = 0.0
        self._gate: tuple[Report, pa.Table | None] | None = None

    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        self._outer.stage(name, total, unit)
        self._logger.info("%s", name if total is None else f"{name} {total:,} {unit}")
        self._total, self._done = total or 0, 0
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
            _if_possible(artifacts.update_progress_artifact, self._bar, round(percent, 1))
        self._shown_at = time.monotonic()

    def show_gate(self) -> None:
        if self._gate is None:
            return
        report, rejected = self._gate
        verdict = "failed" if report.failures else "passed"
        _create(artifacts.create_table_artifact, _gate_rows(report), "gate", f"The gate {verdict}")
        if rejected is not None and len(rejected):
            rows = rejected.slice(0, _SHOWN_REJECTED).drop_columns("label").to_pylist()
            some = f"The first {len(rows):,} of " if len(rows) < len(rejected) else ""
            _create(
                artifacts.create_table_artifact,
                rows,
                "rejected",
                f"{some}{len(rejected):,} rejected",
            )


def _gate_rows(report: Report) -> list[dict[str, Any]]:
    rows = [
        {
            "check": result.name,
            "result": "passed" if result.success else "warning" if result.warning else "FAILED",
            "rows checked": result.rows,
            "rows failing": result.failing_rows,
            "details": "" if result.success else " ".join(result.lines()),
        }
        for result in report.results
    ]
    return sorted(rows, key=lambda row: ("FAILED", "warning", "passed").index(str(row["result"])))
