"""The steps that make a version. Every engine, and every command that builds one, runs these."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from shardmill._errors import ShardmillError, StorageError, UsageError
from shardmill._threads import for_each
from shardmill._words import some
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.store import filenames
from shardmill.store.log import CommitLog, races
from shardmill.store.records import DatasetState, Hold
from shardmill.store.versions import Version, open_for_writing, published
from shardmill.tasks.kinds import choose_kind, kind_of
from shardmill.tasks.model.kind import Kind, Output, PartRows, Plan, Span
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.build import Work, assemble, lay_out, run_parts, with_drops
from shardmill.tasks.pipeline.commit import commit
from shardmill.tasks.pipeline.estimate import estimate
from shardmill.tasks.pipeline.executors import Engine
from shardmill.tasks.pipeline.history import History
from shardmill.tasks.pipeline.jobs import discard_receipts
from shardmill.tasks.pipeline.planning import Parent, check_fits, make_plan, split_map_for
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.snapshot import Intake, check_unchanged, scanned, take_in
from shardmill.tasks.quality import gate
from shardmill.tasks.quality.expect import Expected
from shardmill.tasks.report.results import Report
from shardmill.tasks.sources.listing import Source, list_source


def publish(
    source: Location, dataset: Location, options: Options, engine: Engine, progress: Progress
) -> PublishResult:
    storage = open_storage(source)

    def gather(destination: Storage) -> list[Intake]:
        return [take_source(list_source(storage, destination), options)]

    return Run(dataset, options, engine, progress, gather).finish()


def drop(
    dataset: Location, names: Sequence[str], options: Options, engine: Engine, progress: Progress
) -> PublishResult:
    if not names:
        raise UsageError("Name a partition to drop. `shardmill show` lists them.")
    # Naming the partition is the permission to lose its rows.
    options = replace(options, allow_shrink=True)
    return Run(dataset, options, engine, progress, lambda _: [], dropped=names).finish()


def take_source(source: Source, options: Options) -> Intake:
    kind = choose_kind(source, options)
    kind.settings(options)  # Wrong usage should not wait for any reading.
    return take_in(
        kind, source, kind.find_shards(source, options), options, options.partition or ""
    )


@dataclass(frozen=True)
class _Next:
    parent: Parent
    plan: Plan
    work: Work


@dataclass
class Run:
    """`gather` lists and fingerprints the sources, once, however many races are lost."""

    location: Location
    options: Options
    engine: Engine
    progress: Progress
    gather: Callable[[Storage], Sequence[Intake]]
    dropped: Sequence[str] = ()
    verb: str = "publish"
    fresh: list[Intake] = field(init=False, default_factory=list)  # Those that make the version.

    def __post_init__(self) -> None:
        self._dataset = open_for_writing(self.location)
        self._log = CommitLog(self._dataset, DatasetState)
        self._parent: Parent | None = None
        self._holds: list[Hold] = []
        self._converted: set[tuple[str, str]] = set()
        self._started = time.monotonic()

    @cached_property
    def intakes(self) -> Sequence[Intake]:
        return self.gather(self._dataset)

    def finish(self) -> PublishResult:
        for _ in races(self._dataset):
            try:
                if (result := self._attempt()) is not None:
                    return result
            except ShardmillError:
                if not self._was_vacuumed():
                    raise
            self.progress.note("Another run committed first: planning again on its result.")
        raise AssertionError("`races` raises when it runs out.")

    def _attempt(self) -> PublishResult | None:
        """None if another run committed first."""
        engine, progress = self.engine, self.progress

        progress.stage("Planning")
        step = engine.step("plan", self._plan)
        if isinstance(step, PublishResult):
            return step

        parts, converted = run_parts(step.plan, step.work, engine, progress)
        self._converted |= converted

        progress.stage("Checking")
        output, report = engine.step("gate", lambda: self._gate(step, parts))

        progress.stage("Committing")
        version = engine.step(
            "commit",
            lambda: commit(self._log, step.parent, step.plan, output, report, self._change),
        )
        if version is None:
            return None
        scans = (key for item in step.plan.incoming.values() for key in item.scan_keys)
        discard_receipts(self._dataset, step.work.jobs, scans)
        counts = output.rejected_counts.items()
        rejected = sum(rows for (name, *_), rows in counts if name in step.plan.incoming)
        return self._result(version, report.warnings, rejected, changed=True)

    def _was_vacuumed(self) -> bool:
        """A vacuum may take this run's files or its parent's, and any step may fail for that."""
        with suppress(StorageError):
            if self._parent and (state := self._log.head()[1]):
                return state.vacuum_fence != self._parent.state.vacuum_fence
        return False

    def _plan(self) -> PublishResult | _Next:
        self._parent = None
        intakes = self.intakes
        self._parent = parent = Parent.read(self._log, self._dataset)
        unchecked = self._sort_intakes(parent)
        if parent.head and not (self.fresh or self.dropped):
            return self._unchanged(parent, parent.head, unchecked)
        kind = intakes[0].kind if intakes else kind_of(self._version_to_drop_from(parent))
        plan = self._make_plan(kind, [*self.fresh, *unchecked], parent)
        gate.check_source(plan, self.progress)
        history = History(parent.head, kind.schema)
        if self.options.dry_run:
            plan = with_drops(plan, history, self.engine, self.progress)
            return self._forecast(parent, plan, lay_out(plan, history))
        self._log.check_storage()
        plan = replace(plan, documents=kind.prepare(plan))
        plan = with_drops(plan, history, self.engine, self.progress)
        work = lay_out(plan, history)
        gate.start_loading()
        return _Next(parent, plan, work)

    def _make_plan(self, kind: Kind, intakes: list[Intake], parent: Parent) -> Plan:
        intakes = scanned(intakes, self._dataset, parent.head, self.engine, self.progress)
        return make_plan(kind, intakes, self.options, self._dataset, parent, self.dropped)

    def _sort_intakes(self, parent: Parent) -> list[Intake]:
        """Find the fresh and the held ones. Return the current ones that passed another gate."""
        self.fresh, self._holds, unchecked = [], [], []
        if parent.head and self.intakes:
            check_fits(self.intakes[0], parent.head)
        split_map = split_map_for(self.intakes, self.options, parent.head)
        head, first = parent.head, next(iter(self.intakes), None)
        is_outdated = head and first and first.kind.is_outdated(head, self.options)
        for intake in self.intakes:
            if not is_outdated and (partition := parent.current(intake, split_map)):
                unchecked += [intake] if partition.gate != intake.gate else []
            elif hold := parent.hold(intake, split_map):
                self._holds.append(hold)
            else:
                self.fresh.append(intake)
        return unchecked

    def _version_to_drop_from(self, parent: Parent) -> Version:
        head = Version(self._dataset, published(self._dataset, parent.state).versions[-1])
        names = [partition.name for partition in head.build.partitions]
        for name in set(self.dropped).difference(names):
            raise UsageError(
                f"{head.ref} has no partition {name!r}. It has: {some([*map(repr, names)])}."
            )
        if set(self.dropped) >= set(names):
            raise UsageError(f"That would leave {self._dataset.root} empty. Keep a partition.")
        return head

    def _unchanged(self, parent: Parent, head: Version, unchecked: list[Intake]) -> PublishResult:
        names = {intake.name for intake in self.intakes} - {h.partition for h in self._holds}
        # Stored warnings are about the partition that made the version.
        made_it = names == {head.entry.partition or ""}
        warnings = Report.decode(head.quality, self.options.silence).warnings if made_it else []
        rejected = head.table(filenames.REJECTED, ["partition"])["partition"].to_pylist()
        result = self._result(head, warnings, sum(n in names for n in rejected), changed=False)
        if not unchecked:
            return result
        # Unchanged data must still pass today's gate.
        plan = self._make_plan(unchecked[0].kind, unchecked, parent)
        plan = replace(plan, build=head.entry.build, documents=head.build.sha256)
        report, location = gate.check_published(
            plan, head, parent.before_head, self._expected, self.progress
        )
        return replace(result, **self._common(report.warnings), report=location or result.report)

    def _gate(self, step: _Next, parts: list[tuple[Span, PartRows]]) -> tuple[Output, Report]:
        output = assemble(step.plan, parts)
        report = gate.check_output(
            step.plan, output, step.parent.head, self._expected, self.progress
        )
        threads = max((intake.source.storage.concurrency for intake in self.fresh), default=1)
        for_each(lambda intake: check_unchanged(intake, self._dataset), self.fresh, threads)
        return output, report

    @property
    def _change(self) -> str:
        if self.dropped:
            return f"drop {some([name or '(unnamed)' for name in self.dropped], shown=3)}"
        first, last = self.fresh[0].name, self.fresh[-1].name
        return f"{self.verb} {first}{f' to {last}' if last != first else ''}".strip()

    @property
    def _expected(self) -> dict[str, Expected]:
        return {intake.name: intake.expected for intake in self.intakes if intake.expected}

    def _forecast(self, parent: Parent, plan: Plan, work: Work) -> PublishResult:
        figures, rows, self._converted = estimate(plan, work)
        return PublishResult(
            version=parent.state.next_version,
            changed=True,
            path=self._dataset.url(plan.folder),
            rows=rows,
            bytes=figures.written_bytes + figures.copied_bytes + figures.referenced_bytes,
            rejected=0,
            report=None,
            estimate=figures,
            **self._common([]),
        )

    def _result(
        self, version: Version, warnings: list[str], rejected: int, *, changed: bool
    ) -> PublishResult:
        return PublishResult(
            version=version.number,
            changed=changed,
            path=version.url,
            rows=version.entry.rows,
            bytes=version.entry.bytes,
            rejected=rejected,
            report=f"{version.url}/{filenames.REPORT}",
            **self._common(warnings),
        )

    def _common(self, warnings: list[str]) -> dict[str, Any]:
        held = [hold.partition for hold in self._holds]
        shards = sum(len(intake.shards) for intake in self.intakes if intake.name not in held)
        return {
            "converted": len(self._converted),
            "reused": max(shards - len(self._converted), 0),
            "held": tuple(held),
            "warnings": (*warnings, *map(_hold_warning, self._holds)),
            "seconds": round(time.monotonic() - self._started, 3),
        }


def _hold_warning(hold: Hold) -> str:
    what = f"Partition {hold.partition}" if hold.partition else "The source"
    return (
        f"{what} was not published: the rollback in version {hold.version} removed this very "
        "data. Correct the source, or give --rebuild to publish it as it is."
    )
