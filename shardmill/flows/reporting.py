"""What a flow run shows in Prefect: its log, its progress, its artifacts and its events."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, TypeVar
from uuid import UUID

import pyarrow as pa
from prefect import artifacts, get_run_logger

from shardmill._errors import QualityError, ShardmillError
from shardmill._words import count, plain
from shardmill.flows.events import GATE_FAILED, PUBLISHED, emit
from shardmill.flows.names import artifact_key
from shardmill.flows.report_links import show_report
from shardmill.storage.locations import open_storage
from shardmill.tasks.model.gate_results import Report
from shardmill.tasks.model.progress import Progress, current_progress, reporting_to
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.summaries import Summary, of_publish

R = TypeVar("R", bound=PublishResult)

_SHOWN_REJECTED = 1000
_SECONDS_BETWEEN_UPDATES = 2
_PERCENT_AT = {"Converting": 5, "Checking": 90, "Committing": 95}
_MARKUP = re.compile(r"[][<>*`~|&\\@$]|(?<![^\W_])_|^[-+#=]|^[0-9]+[.)] |(?i:www\.|(https?|ftp):)")


def reported(dataset: str, work: Callable[[Progress], R]) -> R:
    """Run `work`, and tell Prefect how it went."""
    root = open_storage(dataset).root
    shown = _Shown(root, current_progress())
    try:
        with reporting_to(shown):
            result = work(shown)
    except ShardmillError as error:
        shown.show_gate()
        show_summary(root, ("Failed", {}), str(error).split("\n"))
        if isinstance(error, QualityError):
            _if_possible(show_report, dataset, error.report)
            payload = {"checks": list(error.checks), "report": error.report, "message": str(error)}
            emit(GATE_FAILED, root, payload)
        raise
    shown.show_percent(100)
    shown.show_gate()
    show_summary(root, of_publish(result), result.warnings)
    _if_possible(show_report, dataset, result.report)
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    if result.changed and not result.estimate:
        # Prefect refuses a large event, and a source may have any number of files.
        payload = {key: value for key, value in asdict(result).items() if key != "split_files"}
        emit(PUBLISHED, root, payload, version=str(result.version))
    return result


def show_summary(root: str, summary: Summary, lines: Iterable[str]) -> None:
    title, fields = summary[0], {"dataset": root, **summary[1]}
    items = "\n".join(f"- **{name}:** {_as_text(value)}" for name, value in fields.items())
    paragraphs = [f"### {title}", items, *(_as_text(line) for line in lines if line.strip())]
    get_run_logger().info("%s. %s", title, "; ".join(f"{k}: {v}" for k, v in fields.items()))
    _create(artifacts.create_markdown_artifact, "\n\n".join(paragraphs), root, "summary", title)


def _as_text(value: object) -> str:
    """Quote text from the data, so that it cannot become Markdown, HTML or a link."""
    text = plain(" ".join(str(value).strip().splitlines()))
    if not _MARKUP.search(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _show_table(rows: list[dict[str, Any]], root: str, name: str, description: str) -> None:
    # Prefect's older UI reads each cell as Markdown.
    cells = [{k: _as_text(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows]
    _create(artifacts.create_table_artifact, cells, root, name, description)


def _create(create: Callable[..., Any], content: Any, root: str, name: str, about: str) -> Any:
    return _if_possible(create, content, key=artifact_key(root, name), description=about)


def _if_possible(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except Exception as error:  # What is published does not depend on what the UI shows.
        get_run_logger().warning("Could not store an artifact: %s", type(error).__name__)
        return None


class _Shown(Progress):
    """Passes everything on to `outer`, which is the terminal if the flow was called from one."""

    def __init__(self, root: str, outer: Progress) -> None:
        self._root, self._outer, self._logger = root, outer, get_run_logger()
        self._bar: UUID | None = _create(
            artifacts.create_progress_artifact, 0, root, "progress", "Progress"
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
        _show_table(_gate_rows(report), self._root, "gate", f"The gate {verdict}")
        if rejected is not None and len(rejected):
            rows = rejected.slice(0, _SHOWN_REJECTED).drop_columns("label").to_pylist()
            first = f"The first {len(rows):,} of " if len(rows) < len(rejected) else ""
            _show_table(rows, self._root, "rejected", first + count(len(rejected), "rejected row"))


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
