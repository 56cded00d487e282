"""The steps that make a version. Every front door, and every executor, runs these.

list -> snapshot -> profile -> plan -> convert or reuse -> gate -> commit
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shardmill._errors import ShardmillError, StorageError, UsageError
from shardmill._spelling import option
from shardmill._threads import for_each, ordered_map
from shardmill._words import some
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.names import natural_order
from shardmill.storage.revisions import pinned_revisions
from shardmill.store import filenames
from shardmill.store.log import CommitLog, races, single_writer_warnings
from shardmill.store.records import DatasetState
from shardmill.store.sweeps import last_sweep
from shardmill.store.versions import Version, open_for_writing, published
from shardmill.tasks.kinds import AnyKind, kind_of
from shardmill.tasks.model.gaps import RANGE_IS_COMPLETE, Gaps, blaming
from shardmill.tasks.model.gate_results import Report
from shardmill.tasks.model.kind import Draft
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.parts import PartRows, Span
from shardmill.tasks.model.plan import Edit, Output, Plan
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.acceptance import accepted
from shardmill.tasks.pipeline.build import Work, assemble, lay_out, run_parts
from shardmill.tasks.pipeline.commit import commit
from shardmill.tasks.pipeline.estimate import estimate
from shardmill.tasks.pipeline.executors import Executor, PlanningTasks
from shardmill.tasks.pipeline.holds import Held, find_held
from shardmill.tasks.pipeline.injection import injected
from shardmill.tasks.pipeline.losses import find_lost
from shardmill.tasks.pipeline.planning import (
    Parent,
    check_fits,
    check_one_kind,
    make_plan,
    split_map_for,
)
from shardmill.tasks.pipeline.profiling import profile_sources
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.reuse import discard_receipts
from shardmill.tasks.pipeline.snapshot import (
    SourceSnapshot,
    check_unchanged,
    split_files,
    take_snapshot,
)
from shardmill.tasks.pipeline.window import Window, check_partitioned, find_window
from shardmill.tasks.quality import gate
from shardmill.tasks.quality.expect import Expected
from shardmill.tasks.sources.listing import FileListing, list_source
from shardmill.tasks.sources.splits import split_order


def publish(
    source: Location, dataset: Location, options: Options, executor: Executor, progress: Progress
) -> PublishResult:
    check_partitioned(options)
    storage = open_storage(source)

    def gather(destination: Storage) -> list[tuple[FileListing, Options]]:
        return [(list_source(storage, destination, options.exclude), options)]

    return Run(dataset, options, executor, progress, gather).finish()


def drop(
    dataset: Location,
    names: Sequence[str],
    options: Options,
    executor: Executor,
    progress: Progress,
    *,
    erase_keys: bool = False,
) -> PublishResult:
    if not (names or erase_keys):
        raise UsageError("Name a partition to drop. `shardmill show` lists them.")
    # Naming the partition is the permission to lose its rows.
    options = replace(options, allow_shrink=True)
    run = Run(dataset, options, executor, progress, lambda _: [], names, erases_keys=erase_keys)
    return run.finish()


@dataclass(frozen=True)
class _Next:
    parent: Parent
    draft: Draft
    work: Work


@dataclass
class Run:
    """One run. It calls `gather` for its sources only once, however many races it loses."""

    location: Location
    options: Options
    executor: Executor
    progress: Progress
    gather: Callable[[Storage], Sequence[tuple[FileListing, Options]]]
    dropped: Sequence[str] = ()
    verb: str = "publish"
    test_days: Sequence[str] = ()  # The partitions that a backfill publishes whole as test.
    gaps: Gaps | None = None  # The days that a backfill leaves out.
    keeps_accepted: bool = False  # Whether published data keeps the tolerance that it passed under.
    erases_keys: bool = False
    # Given the newest version and the log's state, returns what to change, if anything.
    find_edit: Callable[[Version, DatasetState], Edit | None] | None = None

    def __post_init__(self) -> None:
        self._injected = injected()
        self.executor = self._injected.wrap_executor(self.executor)
        self._run_tasks = PlanningTasks(self.executor, self.options.workers, self.progress)
        self._dataset = open_for_writing(self.location)
        self._log = CommitLog(self._dataset, DatasetState)
        self.fresh: list[SourceSnapshot] = []  # The sources that changed.
        self.converted: set[tuple[str, str]] = set()  # Each shard's partition and name.
        self._parent: Parent | None = None
        self._edit: Edit | None = None
        self._held: list[Held] = []
        self._window = Window()
        self._current: list[SourceSnapshot] = []  # The sources that the newest version holds.
        self._lost: list[str] = []  # Warnings about its files.
        self._split_map: Mapping[str, str] = {}
        self._started = time.monotonic()

    @cached_property
    def snapshots(self) -> Sequence[SourceSnapshot]:
        def take(source: tuple[FileListing, Options]) -> SourceSnapshot:
            with blaming(source[1].partition or ""):
                return take_snapshot(*source, self._injected)

        sources = self.gather(self._dataset)
        threads = sources[0][0].storage.concurrency if len(sources) > 1 else 1
        found = list(ordered_map(take, sources, threads))
        check_one_kind(found)
        return found

    def forget_sources(self) -> None:
        """Make the next `finish` call `gather` again."""
        vars(self).pop("snapshots", None)

    @pinned_revisions()
    def finish(self) -> PublishResult:
        try:
            return self._race()
        finally:
            for snapshot in vars(self).get("snapshots", ()):  # None if listing failed.
                snapshot.source.release()

    def _race(self) -> PublishResult:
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
        """Try to make the version. Returns None if another run committed first."""
        executor, progress = self.executor, self.progress

        progress.stage("Planning")
        step = executor.step("plan", self._plan)
        if isinstance(step, PublishResult):
            return step

        plan = step.draft.plan
        with closing(step.work.processes):
            parts, converted = run_parts(plan, step.work, executor, progress)
        self.converted |= converted

        progress.stage("Checking")
        output, report = executor.step("gate", lambda: self._gate(step, parts))

        progress.stage("Committing")
        version = executor.step(
            "commit",
            lambda: commit(
                self._log, step.parent, step.draft, output, report, self._change, self._held
            ),
        )
        if version is None:
            return None
        scans = (key for item in plan.incoming.values() for key in item.scan_keys)
        discard_receipts(self._dataset, step.work.jobs, {*scans, *step.work.prepared.scratch})
        for note in step.work.prepared.notes:
            progress.note(note)
        counts = output.rejected_counts.items()
        rejected = sum(rows for (name, *_), rows in counts if name in plan.incoming)
        result = self._result(version, report.warnings, rejected, changed=True)
        rows = totals(output.manifest, "rows", "partition", "split")
        return replace(result, new_rows=self._of_fresh(rows))

    def _was_vacuumed(self) -> bool:
        """A vacuum may take this run's files or its parent's, and any step may fail for that."""
        with suppress(StorageError):
            if parent := self._parent:
                state = self._log.head()[1] or parent.state
                was_swept = parent.last_sweep not in (None, last_sweep(self._dataset))
                return was_swept or state.vacuum_fence != parent.state.vacuum_fence
        return False

    def _plan(self) -> PublishResult | _Next:
        self._parent = None
        snapshots = self.snapshots
        self._parent = parent = Parent.read(self._log, self._dataset)
        self._sort_snapshots(parent)
        if parent.head and not (self.fresh or self.dropped):
            self.fresh, self._lost = find_lost(parent.head, self._current)
        gates = {p.name: p.gate for p in parent.head.build.partitions} if parent.head else {}
        gates |= {snapshot.name: snapshot.gate for snapshot in self.fresh}
        unchecked = [
            snapshot for snapshot in self._current if snapshot.gate != gates[snapshot.name]
        ]
        if self.find_edit:
            self._edit = self.find_edit(self._version_to_change(parent), parent.state)
        changes_kept = self.dropped or self.erases_keys or self._window.leaving or self._edit
        if parent.head and not (self.fresh or changes_kept):
            return self._unchanged(parent, parent.head, unchecked)
        kind = snapshots[0].kind if snapshots else kind_of(self._version_to_change(parent))
        draft = self._draft(kind, [*self.fresh, *unchecked], parent)
        gate.check_source(draft, self.progress)
        if self.options.dry_run:
            return self._forecast(parent, draft.plan, lay_out(draft, self._run_tasks))
        self._log.check_storage()
        self._parent = parent = replace(parent, last_sweep=last_sweep(self._dataset))
        work = lay_out(draft, self._run_tasks)
        gate.start_loading()
        return _Next(parent, draft, work)

    def _draft(
        self,
        kind: AnyKind,
        snapshots: list[SourceSnapshot],
        parent: Parent,
        build: str | None = None,
    ) -> Draft:
        options, dataset = self.options, self._dataset
        profiled = profile_sources(snapshots, dataset, parent.head, self._run_tasks)
        incoming = {name: item.incoming for name, item in profiled.items()}
        plan = make_plan(
            *(kind.info, incoming, options, dataset, parent),
            dropped=self.dropped,
            leaving=self._window.leaving,
            test_days=self.test_days,
            erases_keys=self.erases_keys,
            edit=self._edit,
            build=build,
        )
        if self.keeps_accepted:
            partitions = (item.partition for item in incoming.values())
            plan = replace(plan, gaps=self.gaps, accepted=accepted(parent.head, partitions))
        profiles = {name: item.profile for name, item in profiled.items()}
        return kind.draft(plan, profiles, options, self._injected.sizes)

    def _sort_snapshots(self, parent: Parent) -> None:
        """Find the changed, the unchanged and the held sources, and what is outside the window."""
        self.fresh, self._current, self._held, self._lost = [], [], [], []
        if parent.head and self.snapshots:
            check_fits(self.snapshots[0], parent.head)
        self._split_map = split_map = split_map_for(
            (shard.split for item in self.snapshots for shard in item.shards),
            self.options,
            parent.head,
        )
        head, first = parent.head, next(iter(self.snapshots), None)
        outdated = first.kind.outdated(head, self.options) if head and first else ()
        for whole in self.snapshots:
            held = None
            if not parent.current(whole, split_map):
                held = find_held(parent, whole, split_map, in_any_split=bool(self.test_days))
            self._held += [held] if held else []
            if snapshot := held.rest if held else whole:
                is_current = whole.name not in outdated and parent.current(snapshot, split_map)
                (self._current if is_current else self.fresh).append(snapshot)
        offered = {snapshot.name for snapshot in (*self._current, *self.fresh)}
        self._window = find_window(self.options.keep_partitions, head, offered)
        too_old = {*self._window.too_old}
        self.fresh = [snapshot for snapshot in self.fresh if snapshot.name not in too_old]
        self._current = [snapshot for snapshot in self._current if snapshot.name not in too_old]
        self._held = [held for held in self._held if held.partition not in too_old]

    def _version_to_change(self, parent: Parent) -> Version:
        head = Version(self._dataset, published(self._dataset, parent.state).versions[-1])
        names = [partition.name for partition in head.build.partitions]
        for name in set(self.dropped).difference(names):
            raise UsageError(
                f"{head.ref} has no partition {name!r}. It has: {some([*map(repr, names)])}."
            )
        if set(self.dropped) >= set(names):
            raise UsageError(f"That would leave {self._dataset.root} empty. Keep a partition.")
        if self.erases_keys and not {*filenames.ANY_VOCABULARY} & {*head.own_documents}:
            raise UsageError(f"{head.ref} has no vocabulary. Leave out {option('erase_keys')}.")
        return head

    def _unchanged(
        self, parent: Parent, head: Version, unchecked: list[SourceSnapshot]
    ) -> PublishResult:
        names = {snapshot.name for snapshot in self._current}
        # Stored warnings are about the partition that made the version.
        made_it = names == {head.entry.partition or ""}
        warnings = Report.decode(head.quality, self.options.silence).warnings if made_it else []
        rejected = head.table(filenames.REJECTED, ["partition"])["partition"].to_pylist()
        result = self._result(head, warnings, sum(n in names for n in rejected), changed=False)
        if self.gaps is not None and self.gaps.text != head.quality["options"].get("gaps", ""):
            # The version's own report would give another range's verdict.
            unchecked, result = unchecked or self._current[-1:], replace(result, report=None)
        if not unchecked:
            return result
        # Unchanged data must still pass today's gate.
        draft = self._draft(unchecked[0].kind, unchecked, parent, head.entry.build)
        report, location = gate.check_published(
            draft, head, parent.before_head, self._expected, self.progress
        )
        return replace(result, **self._common(report.warnings), report=location or result.report)

    def _gate(self, step: _Next, parts: Mapping[Span, PartRows]) -> tuple[Output, Report]:
        output = assemble(step.draft, step.work.prepared, parts)
        report = gate.check_output(
            step.draft, output, step.parent.head, self._expected, self.progress
        )
        threads = max((snapshot.listing.storage.concurrency for snapshot in self.fresh), default=1)
        for_each(lambda snapshot: check_unchanged(snapshot, self._dataset), self.fresh, threads)
        return output, report

    @property
    def _change(self) -> str:
        changes = [self._edit.change] if self._edit else []
        if self.fresh:
            first, last = self.fresh[0].name, self.fresh[-1].name
            changes.append(f"{self.verb} {first}{f' to {last}' if last != first else ''}".strip())
        if gone := (*self.dropped, *self._window.leaving):
            changes.append(f"drop {some([name or '(unnamed)' for name in gone], shown=3)}")
        return ", ".join(changes + ["erase keys"] * self.erases_keys)

    @property
    def _expected(self) -> dict[str, Expected]:
        return {
            snapshot.name: snapshot.expected for snapshot in self.snapshots if snapshot.expected
        }

    def _forecast(self, parent: Parent, plan: Plan, work: Work) -> PublishResult:
        figures, rows, self.converted = estimate(plan, work)
        by_split = {
            split: sum(n for at, n in rows.items() if at[1] == split) for split in plan.splits
        }
        return PublishResult(
            version=parent.state.next_version,
            changed=True,
            path=self._dataset.url(plan.folder),
            rows=by_split,
            new_rows=self._of_fresh(rows),
            bytes=figures.written_bytes + figures.copied_bytes + figures.referenced_bytes,
            rejected=0,
            report=None,
            estimate=figures,
            **self._common([]),
        )

    def _of_fresh(self, rows: Mapping[Any, int]) -> dict[str, int]:
        """Given rows by partition and split, add up those of the sources that changed."""
        names, sums = {snapshot.name for snapshot in self.fresh}, Counter[str]()
        for (partition, split), number in rows.items():
            if partition in names:
                sums[split] += number
        return {split: sums[split] for split in sorted(sums, key=split_order)}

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
        taken = {snapshot.name: snapshot for snapshot in (*self._current, *self.fresh)}
        shards = sum(len(snapshot.shards) for snapshot in taken.values())
        # A backfill words its own gaps, and an earlier backfill's are not this run's.
        warnings = [w for w in warnings if not w.startswith(f"{RANGE_IS_COMPLETE}:")]
        warnings += [*self._window.warnings, *single_writer_warnings(self._dataset)]
        return {
            "partitions": tuple(name for name in sorted(taken, key=natural_order) if name),
            "converted": len(self.converted),
            "reused": max(shards - len(self.converted), 0),
            "held": tuple(held.partition for held in self._held if held.rest is None),
            "dropped": (*self.dropped, *self._window.leaving),
            "too_old": self._window.too_old,
            "split_files": split_files(taken.values(), self._split_map),
            "warnings": (*warnings, *(held.warning for held in self._held), *self._lost),
            "seconds": round(time.monotonic() - self._started, 3),
        }
