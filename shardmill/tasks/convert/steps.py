"""Convert and check in a hidden folder, as a publish would, then link the files into the tree."""

import fcntl
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from shardmill._errors import DatasetError, QualityError
from shardmill._threads import ordered_map
from shardmill.store import layout
from shardmill.store.locations import Location, open_storage
from shardmill.store.log import CommitLog
from shardmill.store.records import encode_json
from shardmill.store.retries import with_retries
from shardmill.store.storage import Storage
from shardmill.tasks.build import assemble, lay_out, run_parts
from shardmill.tasks.convert.ledger import Ledger
from shardmill.tasks.convert.selection import identity, select
from shardmill.tasks.engine import DirectEngine
from shardmill.tasks.images import tree
from shardmill.tasks.kind import Output, Plan
from shardmill.tasks.kinds import choose_kind
from shardmill.tasks.options import Options
from shardmill.tasks.plan import Intake, make_plan, take_in
from shardmill.tasks.progress import Progress
from shardmill.tasks.quality import gate
from shardmill.tasks.quality.checks import some
from shardmill.tasks.results import ConvertResult
from shardmill.tasks.source import SourceShard, list_source

_HIDDEN = ".shardmill"


def convert(
    parquet_dir: Location,
    output_dir: Location,
    shard_range: tuple[int, int | None],
    val_file: str | None,
    options: Options,
    progress: Progress,
) -> ConvertResult:
    started = time.monotonic()
    target = _Tree(open_storage(output_dir))

    progress.stage("Planning")
    source = list_source(open_storage(parquet_dir), target.storage)
    kind = choose_kind(source, "images")
    shards, warnings = select(source, *shard_range, val_file)
    intake = take_in(kind, replace(source, is_selection=True), shards, options)

    with target.turn():
        intake = replace(intake, shards=target.missing(intake), expected=None)
        rejected = 0
        if intake.shards:
            plan = make_plan(intake, target.hidden, None)
            output, gate_warnings = _stage(plan, target, progress)
            target.add(intake, plan, output, progress)
            warnings += gate_warnings
            rejected = len(output.rejected)
        ledger = target.describe()
        target.clear_staging()

    if unfinished := ledger.unfinished():
        warnings.append(f"An interrupted call left part of {some(unfinished)}. Run it again.")
    return ConvertResult(
        path=target.storage.root,
        rows=ledger.metadata()["splits"],
        converted=len(intake.shards),
        reused=len(shards) - len(intake.shards),
        rejected=rejected,
        warnings=tuple(warnings + _empty_class_warnings(ledger)),
        seconds=round(time.monotonic() - started, 3),
    )


def _stage(plan: Plan, target: "_Tree", progress: Progress) -> tuple[Output, list[str]]:
    gate.check_source(plan)
    target.log.check_storage()
    work = lay_out(plan, None)
    gate.start_loading()
    parts, _ = run_parts(plan, work, DirectEngine(), progress)
    progress.stage("Checking")
    output = assemble(plan, parts)
    try:
        report = gate.check_output(plan, output, None, None)
    except QualityError:
        target.clear_staging()
        raise
    gate.keep_report(plan, report, output)
    # A range of shards may well lack a class. What matters is the tree.
    results = [result for result in report.results if result.name != "no_empty_class"]
    return output, replace(report, results=results).warnings


def _empty_class_warnings(ledger: Ledger) -> list[str]:
    empty = tree.empty_classes(ledger.metadata()["class_counts"], ledger.num_classes)
    return [
        f"no_empty_class: {split} has no image of {len(labels):,} of the {ledger.num_classes:,} "
        "classes. torchvision's ImageFolder needs allow_empty=True for empty class folders."
        for split, labels in empty.items()
        if labels
    ]


class _Tree:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.hidden = open_storage(storage.url(_HIDDEN))
        self.log = CommitLog(self.hidden, Ledger)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Local calls take turns, since they share the staging folder."""
        if self.log.head()[1] is None:
            self._refuse_foreign_files()
        if not self.storage.is_local:
            yield
            return
        self.hidden.create("lock", b"")
        with open(self.hidden.url("lock"), "rb+") as lock:
            with suppress(OSError):  # Some network filesystems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _refuse_foreign_files(self) -> None:
        found = (file for split in ("train", "test") for file in self.storage.walk(split))
        file = self.storage.stat(layout.METADATA) or next(found, None)
        if file and self.log.head()[1] is None:
            raise DatasetError(
                f"{self.storage.url(file.key)} was not written by shardmill convert, so adding "
                "to the tree could overwrite or repeat images. Use a new --output_dir."
            )

    def missing(self, intake: Intake) -> list[SourceShard]:
        ledger = self.log.head()[1] or Ledger()
        for shard in intake.shards:
            url = intake.source.url(shard.name)
            ledger.check_same(identity(shard), intake.fingerprints[shard.name], url)
        return [shard for shard in intake.shards if not ledger.is_done(identity(shard))]

    def add(self, intake: Intake, plan: Plan, output: Output, progress: Progress) -> None:
        labels = {name: survey.labels for name, survey in plan.survey.details.items()}

        def claim(ledger: Ledger) -> Ledger:
            declared = plan.partition.facts["class_names"]
            ledger = ledger.with_classes(
                declared, output.metadata["num_classes"], self.storage.root
            )
            for shard in intake.shards:
                fingerprint, rows = (
                    intake.fingerprints[shard.name],
                    Counter(labels[shard.name].tolist()),
                )
                ledger = ledger.claiming(
                    identity(shard), shard.name, shard.split, fingerprint, rows
                )
            return ledger

        ledger = self._update(claim)
        numbers = {
            shard.name: tree.number_rows(labels[shard.name], Counter(first))
            for shard in intake.shards
            if (first := ledger.claims[identity(shard)].first_numbers) is not None
        }

        def place(file: tuple[str, str, int, int, str]) -> tuple[str, int]:
            split, shard, row, label, path = file
            if shard in numbers:
                number, extension = int(numbers[shard][row]), path.rpartition(".")[2]
                name = tree.file_name(split, label, number, extension, ledger.num_classes)
                with_retries(partial(self.storage.copy, f"{_HIDDEN}/{path}", name))
            return shard, label

        progress.stage("Adding to the tree", len(output.manifest), "rows")
        columns = output.manifest.select(["split", "shard", "row", "label", "path"]).to_pydict()
        images: dict[str, Counter[int]] = defaultdict(Counter)
        files = zip(*columns.values(), strict=True)
        for shard_name, label in ordered_map(place, files, self.storage.concurrency):
            images[shard_name][label] += 1
            progress.advance(1)
        self.storage.sync()

        def finish(ledger: Ledger) -> Ledger:
            for shard in intake.shards:
                ledger = ledger.finishing(identity(shard), images[shard.name])
            return ledger

        self._update(finish)

    def describe(self) -> Ledger:
        """Write metadata.json and the empty class folders from the ledger."""
        ledger = self.log.head()[1] or Ledger()
        metadata = ledger.metadata()
        self.storage.make_folders(tree.empty_folders(metadata["class_counts"], ledger.num_classes))
        self.storage.write(layout.METADATA, encode_json(metadata))
        return ledger

    def clear_staging(self) -> None:
        self.hidden.delete_folder(layout.RECEIPTS)
        self.hidden.delete_folder(layout.VERSIONS)
        self.storage.delete_folder(layout.TEMPORARY)

    def _update(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        while True:
            number, ledger = self.log.head()
            changed = change(ledger or Ledger())
            if self.log.append(number + 1, changed):
                return changed
