"""Convert and check in a hidden folder, as a publish would, then link the files into the tree."""

import time
from dataclasses import replace
from functools import partial

from shardmill._errors import QualityError, UsageError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.revisions import pinned_revisions
from shardmill.store.log import single_writer_warnings
from shardmill.tasks.convert.ledger import Ledger
from shardmill.tasks.convert.selection import select
from shardmill.tasks.convert.target import PlainTree
from shardmill.tasks.images.classes import Classes
from shardmill.tasks.images.kind import Images
from shardmill.tasks.images.names import empty_classes
from shardmill.tasks.images.source import ImageProfile, ImageSource
from shardmill.tasks.kinds import check_all_is_read, choose_reader
from shardmill.tasks.model.plan import Output
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.build import assemble, lay_out, run_parts
from shardmill.tasks.pipeline.executors import PlanningTasks, ThreadExecutor
from shardmill.tasks.pipeline.injection import injected
from shardmill.tasks.pipeline.planning import Parent, make_plan
from shardmill.tasks.pipeline.profiling import profile_sources
from shardmill.tasks.pipeline.results import ConvertResult
from shardmill.tasks.pipeline.snapshot import SourceSnapshot, fingerprint, split_files
from shardmill.tasks.quality import gate
from shardmill.tasks.sources.listing import list_source

_IMAGES = Images()


@pinned_revisions()
def convert(
    parquet_dir: Location,
    output_dir: Location,
    shard_range: tuple[int, int | None],
    val_file: str | None,
    options: Options,
    progress: Progress,
) -> ConvertResult:
    started, sizes = time.monotonic(), injected().sizes
    target = PlainTree(open_storage(output_dir))
    progress.stage("Planning")
    listing = list_source(open_storage(parquet_dir), target.storage, options.exclude)
    match = choose_reader(listing, options, [_IMAGES])
    find = partial(match.reader.shards, listing, match.claim.keys, sizes=sizes)
    shards, warnings = select(listing, find(options), *shard_range, val_file, options)
    notes = match.reader.notes(listing, match.claim.keys)
    source = ImageSource(listing, shards, options, notes, find, is_whole=False)
    check_all_is_read(listing, match, (f.key for s in source.shards for f in s.every_file), options)
    snapshot = SourceSnapshot(options, listing, match, source, fingerprint(listing, source), None)
    files = split_files([snapshot], {})
    with target.turn():
        missing, left_out = target.missing(snapshot, test_was_named=val_file is not None)
        warnings, rejected, report = warnings + left_out, 0, None
        if missing:
            snapshot = replace(snapshot, source=source.only(missing))
            output, gate_warnings, report = _add(snapshot, target, progress)
            warnings, rejected = warnings + gate_warnings, len(output.rejected)
        ledger = target.describe()
        target.clear_staging()
    if unfinished := ledger.unfinished():
        warnings.append(f"An interrupted call left part of {some(unfinished)}. Run it again.")
    return ConvertResult(
        path=target.storage.root,
        rows=ledger.metadata()["splits"],
        converted=len(missing),
        reused=len(shards) - len(missing),
        rejected=rejected,
        report=report,
        split_files=files,
        warnings=(
            *warnings,
            *_empty_class_warnings(ledger),
            *single_writer_warnings(target.storage),
        ),
        seconds=round(time.monotonic() - started, 3),
    )


def _add(
    snapshot: SourceSnapshot, target: PlainTree, progress: Progress
) -> tuple[Output, list[str], str | None]:
    """Return what was converted, the gate's warnings, and where its report is."""
    options, executor = snapshot.options, injected().wrap_executor(ThreadExecutor())
    run_tasks = PlanningTasks(executor, options.workers, progress)
    [(incoming, profile)] = profile_sources([snapshot], target.hidden, None, run_tasks).values()
    assert isinstance(profile, ImageProfile), "An image source has the profile of one."
    plan = make_plan(
        _IMAGES.info, {"": incoming}, options, target.hidden, Parent(), is_versioned=False
    )
    known = target.ledger().declared_names
    draft = _IMAGES.draft(plan, {"": profile}, options, injected().sizes, known)
    classes = Classes.of(plan, known)
    if any(s.multi_label or s.labelled_too for s in classes.summaries.values()):
        raise UsageError(
            f"{snapshot.listing.location} gives an image more than one label or caption, and a "
            f"plain tree holds just one. Choose it with {option('label_column')} or "
            f"{option('text_column')}, or use `shardmill publish`."
        )
    gate.check_source(draft, progress)
    target.ledger().with_classes(classes, target.storage.root)  # Refuse before converting.
    target.log.check_storage()
    work = lay_out(draft, run_tasks)
    gate.start_loading()
    parts, _ = run_parts(plan, work, executor, progress)
    progress.stage("Checking")
    output = assemble(draft, work.prepared, parts)
    try:
        report = gate.check_output(draft, output, None, {}, progress)
    except QualityError:
        target.clear_staging()
        raise
    # A range of shards may well lack a class. What matters is the tree.
    results = [r for r in report.results if r.name != "no_empty_class"]
    report = replace(report, results=results)
    location = gate.keep_report(draft, report, output)
    labels = {name: shard.numbers(classes.numbers) for name, shard in profile.shards.items()}
    target.add(snapshot, classes, labels, output, progress)
    return output, report.warnings, location


def _empty_class_warnings(ledger: Ledger) -> list[str]:
    empty = empty_classes(ledger.metadata()["class_counts"], ledger.num_classes)
    return [
        f"no_empty_class: {split} has no image of {len(labels):,} of the {ledger.num_classes:,} "
        "classes. torchvision's ImageFolder needs allow_empty=True for empty class folders."
        for split, labels in empty.items()
        if labels
    ]
