"""Convert and check in a hidden folder, as a publish would, then link the files into the tree."""

import time
from dataclasses import replace

from shardmill._errors import QualityError, SourceError
from shardmill._words import some
from shardmill.storage.locations import Location, open_storage
from shardmill.tasks.convert.ledger import Ledger
from shardmill.tasks.convert.selection import select
from shardmill.tasks.convert.target import Tree
from shardmill.tasks.images import tree
from shardmill.tasks.images.survey import with_links
from shardmill.tasks.kinds import choose_kind
from shardmill.tasks.model.kind import Output, Plan
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.build import assemble, lay_out, run_parts
from shardmill.tasks.pipeline.executors import DirectEngine
from shardmill.tasks.pipeline.history import History
from shardmill.tasks.pipeline.planning import make_plan
from shardmill.tasks.pipeline.results import ConvertResult
from shardmill.tasks.pipeline.snapshot import take_in
from shardmill.tasks.quality import gate
from shardmill.tasks.quality.common import PARTIAL_SERIES
from shardmill.tasks.sources.listing import list_source


def convert(
    parquet_dir: Location,
    output_dir: Location,
    shard_range: tuple[int, int | None],
    val_file: str | None,
    options: Options,
    progress: Progress,
) -> ConvertResult:
    started = time.monotonic()
    target = Tree(open_storage(output_dir))

    progress.stage("Planning")
    source = list_source(open_storage(parquet_dir), target.storage)
    kind = choose_kind(source, replace(options, kind="images"))
    shards, warnings = select(source, *shard_range, val_file)
    intake = take_in(
        kind, replace(source, is_selection=True), with_links(source, shards, options), options
    )

    with target.turn():
        missing, left_out = target.missing(intake, test_was_named=val_file is not None)
        intake, warnings = replace(intake, shards=missing, expected=None), warnings + left_out
        rejected, report = 0, None
        if intake.shards:
            plan = replace(make_plan(kind, [intake], options, target.hidden), is_versioned=False)
            _check_numbered(plan)
            output, gate_warnings, report = _stage(plan, target, progress)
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
        report=report,
        warnings=tuple(warnings + _empty_class_warnings(ledger)),
        seconds=round(time.monotonic() - started, 3),
    )


def _check_numbered(plan: Plan) -> None:
    if plan.carried or plan.reference.facts["captioned"]:
        raise SourceError(
            f"{plan.reference.source} has captions or labels that are text, and convert takes only "
            "numbered classes. Use `shardmill publish`, and then `shardmill export` for a tree."
        )


def _stage(plan: Plan, target: Tree, progress: Progress) -> tuple[Output, list[str], str | None]:
    gate.check_source(plan, progress)
    target.log.check_storage()
    work = lay_out(plan, History(None, plan.kind.schema))
    gate.start_loading()
    parts, _ = run_parts(plan, work, DirectEngine(), progress)
    progress.stage("Checking")
    output = assemble(plan, parts)
    try:
        report = gate.check_output(plan, output, None, {}, progress)
    except QualityError:
        target.clear_staging()
        raise
    # A range of shards is part of a series, and may well lack a class. What matters is the tree.
    results = [r for r in report.results if r.name not in ("no_empty_class", PARTIAL_SERIES)]
    report = replace(report, results=results)
    return output, report.warnings, gate.keep_report(plan, report, output)


def _empty_class_warnings(ledger: Ledger) -> list[str]:
    empty = tree.empty_classes(ledger.metadata()["class_counts"], ledger.num_classes)
    return [
        f"no_empty_class: {split} has no image of {len(labels):,} of the {ledger.num_classes:,} "
        "classes. torchvision's ImageFolder needs allow_empty=True for empty class folders."
        for split, labels in empty.items()
        if labels
    ]
