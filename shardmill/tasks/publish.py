"""The steps of a publish. Every engine runs this one sequence."""

import random
import time
from dataclasses import dataclass, replace

from shardmill._errors import StorageError, UsageError
from shardmill.store import layout
from shardmill.store.locations import Location, open_storage
from shardmill.store.log import CommitLog
from shardmill.store.records import DatasetState, Partition
from shardmill.store.versions import Version, split_ref
from shardmill.tasks.build import Work, assemble, lay_out, run_parts
from shardmill.tasks.commit import commit
from shardmill.tasks.engine import Engine
from shardmill.tasks.jobs import discard_receipts
from shardmill.tasks.kind import Output, PartRows, Plan, Span
from shardmill.tasks.kinds import choose_kind
from shardmill.tasks.options import Options
from shardmill.tasks.plan import Intake, check_fits, current_partition, make_plan, take_in
from shardmill.tasks.progress import Progress
from shardmill.tasks.quality import gate
from shardmill.tasks.quality.common import rejected_from_source
from shardmill.tasks.quality.report import Report
from shardmill.tasks.results import PublishResult
from shardmill.tasks.source import list_source

_MOST_RACES = 100  # Each loss is another run's win, so this many racers all land.


def publish(
    source: Location, dataset: Location, options: Options, engine: Engine, progress: Progress
) -> PublishResult:
    run = _Run(source, dataset, options, engine, progress)
    for lost in range(_MOST_RACES):
        if (result := run.attempt()) is not None:
            return result
        progress.stage("Another run committed first: joining its version")
        time.sleep(random.uniform(0, min(0.1 * lost, 2)))
    raise StorageError(
        f"Other runs committed to {run.dataset.root} first, {_MOST_RACES} times over. "
        "Run again with fewer at once: finished parts are kept."
    )


@dataclass(frozen=True)
class _Current:
    """The newest version already holds the source."""

    head: Version
    warnings: list[str]
    rejected: int


@dataclass(frozen=True)
class _Next:
    parent: tuple[int, DatasetState | None]
    head: Version | None
    plan: Plan
    work: Work


class _Run:
    def __init__(
        self,
        source: Location,
        dataset: Location,
        options: Options,
        engine: Engine,
        progress: Progress,
    ) -> None:
        if split_ref(dataset)[1] is not None:
            raise UsageError(
                f"{dataset} names a version, and a version never changes. "
                "Publish to the dataset itself, with no @ in its last segment."
            )
        self.source = open_storage(source)
        # Versions share images by hard link, so an edit to one would reach them all.
        self.dataset = open_storage(dataset, read_only_files=True)
        self.log = CommitLog(self.dataset, DatasetState)
        self.options, self.engine, self.progress = options, engine, progress
        self.converted: set[str] = set()
        self.started = time.monotonic()
        self._intake: Intake | None = None

    def attempt(self) -> PublishResult | None:
        """None if another run committed first."""
        engine, progress = self.engine, self.progress

        progress.stage("Planning")
        step = engine.step("plan", self._plan)
        if isinstance(step, _Current):
            return self._result(step.head, step.warnings, step.rejected, changed=False)
        plan = step.plan

        parts, converted = run_parts(plan, step.work, engine, progress)
        self.converted |= converted

        progress.stage("Checking")
        output, report = engine.step("gate", lambda: self._gate(step, parts))

        progress.stage("Committing")
        version = engine.step("commit", lambda: commit(self.log, step.parent, plan, output, report))
        if version is None:
            return None
        discard_receipts(self.dataset, step.work.jobs)
        rejected = rejected_from_source(plan, output).total()
        return self._result(version, report.warnings, rejected, changed=True)

    @property
    def intake(self) -> Intake:
        if self._intake is None:
            source = list_source(self.source, self.dataset)
            kind = choose_kind(source, self.options.kind)
            self._intake = take_in(kind, source, kind.find_shards(source), self.options)
        return self._intake

    def _plan(self) -> _Current | _Next:
        parent = self.log.head()
        head = Version(self.dataset, parent[1].versions[-1]) if parent[1] else None
        if head:
            check_fits(self.intake, head)
            if partition := current_partition(self.intake, head):
                return self._current(head, partition)
        plan = make_plan(self.intake, self.dataset, head)
        gate.check_source(plan)
        self.log.check_storage()
        work = lay_out(plan, head)
        gate.start_loading()
        return _Next(parent, head, plan, work)

    def _current(self, head: Version, partition: Partition) -> _Current:
        # Stored warnings are about the partition that made the version.
        warnings = (
            head.quality["warnings"] if head.entry.partition == self.options.partition else []
        )
        if partition.gate != self.intake.gate:  # Unchanged data must still pass today's gate.
            plan = replace(make_plan(self.intake, self.dataset, head), build=head.entry.build)
            warnings = gate.check_published(plan, head, self.intake.expected).warnings
        rejected = head.table(layout.REJECTED, ["partition"])["partition"].to_pylist()
        return _Current(head, warnings, rejected.count(partition.name))

    def _gate(self, step: _Next, parts: list[tuple[Span, PartRows]]) -> tuple[Output, Report]:
        output = assemble(step.plan, parts)
        return output, gate.check_output(step.plan, output, step.head, self.intake.expected)

    def _result(
        self, version: Version, warnings: list[str], rejected: int, *, changed: bool
    ) -> PublishResult:
        return PublishResult(
            version=version.number,
            changed=changed,
            path=version.url,
            rows=version.entry.rows,
            bytes=version.entry.bytes,
            converted=len(self.converted),
            reused=len(self.intake.shards) - len(self.converted),
            rejected=rejected,
            warnings=tuple(warnings),
            seconds=round(time.monotonic() - self.started, 3),
        )
