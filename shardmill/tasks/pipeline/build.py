"""Building a plan's files, and putting its parts' rows together."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from shardmill._threads import usable_cores
from shardmill.store import filenames
from shardmill.store.manifest import ORIGIN_FIELDS, REJECTED_SCHEMA, encode_table
from shardmill.tasks.model.kind import Output, PartRows, Plan, Span
from shardmill.tasks.model.metadata import describe
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.pipeline.executors import Engine, Task, run_all
from shardmill.tasks.pipeline.history import History
from shardmill.tasks.pipeline.jobs import Cores, Job


@dataclass(frozen=True)
class Work:
    """Every part of a plan, in order. Those in `jobs` need a task; the rest are in `ready`."""

    spans: list[Span]
    ready: dict[Span, PartRows]
    jobs: list[Job]


def with_drops(plan: Plan, history: History, engine: Engine, progress: Progress) -> Plan:
    def run(tasks: Sequence[Task]) -> list[Any]:
        return run_all(tasks, engine, plan.options.workers, progress, "Looking for leaks")

    return replace(plan, dropped=plan.kind.drop(plan, history, run))


def lay_out(plan: Plan, history: History) -> Work:
    is_shared = plan.head is not None and plan.head.build.layout == plan.layout == "shared"
    before = {placed.place: history(placed) for placed in plan.shards}
    # A shared folder holds just the files of its shard, so other drops need another.
    same_drops = {
        place: rows is not None and rows.dropped == list(plan.dropped.get(place, ()))
        for place, rows in before.items()
    }
    storages = [plan.dataset, *(item.source.storage for item in plan.incoming.values())]
    takes_turns = plan.options.workers is None and all(storage.is_local for storage in storages)
    work, turn = Work([], {}, []), Cores(usable_cores()) if takes_turns else nullcontext()
    for part in plan.kind.parts(plan, history):
        span = part.span
        from_source, place = plan.is_from_source(span), (span.partition, span.shard)
        by_reference, rows = is_shared and same_drops[place], before[place]
        earlier = rows and rows.between(span.start, span.stop).dropping(plan.dropped_from(span))
        work.spans.append(span)
        # A rebuild looks at the kept parts too, since an earlier one may have remade some.
        if earlier and by_reference and not from_source and not plan.options.rebuild:
            work.ready[span] = earlier
        else:
            rebuild = plan.options.rebuild and from_source
            work.jobs.append(Job(part, plan.dataset, earlier, by_reference, rebuild, turn))
    # The source's parts first: they are worth keeping if a kept partition turns out damaged.
    work.jobs.sort(key=lambda job: not plan.is_from_source(job.part.span))
    return work


def run_parts(
    plan: Plan, work: Work, engine: Engine, progress: Progress
) -> tuple[list[tuple[Span, PartRows]], set[tuple[str, str]]]:
    """Return every part's rows in order, and the partition and name of each converted shard."""
    spans = [job.part.span for job in work.jobs]
    copies = sum(len(job.earlier.files) for job in work.jobs if job.earlier and job.verb == "copy")
    if copies and plan.layout == "tree" and not plan.dataset.is_local:
        progress.note(
            f"Each version is a whole tree: {copies:,} files will be copied on the server. "
            "With --layout shared, versions share them."
        )
    progress.stage("Converting", sum(span.stop - span.start for span in spans), "rows")
    results, converted = dict(work.ready), set()
    for index, outcome in engine.parts(work.jobs, plan.options.workers):
        span = spans[index]
        results[span] = outcome.rows
        if outcome.converted:
            converted.add((span.partition, span.shard))
        progress.advance(span.stop - span.start)
    return [(span, results[span]) for span in work.spans], converted


def assemble(plan: Plan, parts: Sequence[tuple[Span, PartRows]]) -> Output:
    schema = pa.schema([*ORIGIN_FIELDS, *plan.kind.schema])
    pieces, rejected = [schema.empty_table()], []
    counts: Counter[tuple[str, str, str]] = Counter()
    for span, rows in parts:
        origin = {"split": span.split, "partition": span.partition, "shard": span.shard}
        repeated = [pa.repeat(value, len(rows.files)) for value in origin.values()]
        pieces.append(pa.Table.from_arrays([*repeated, *rows.files.columns], schema=schema))
        rejected += [origin | item._asdict() for item in rows.rejected]
        by_check = Counter(item.check for item in rows.rejected) + Counter(rows.unlisted)
        counts.update({(span.partition, span.shard, check): n for check, n in by_check.items()})

    manifest = pa.concat_tables(pieces).combine_chunks()
    left_out = pa.Table.from_pylist(rejected, REJECTED_SCHEMA)
    manifest = manifest.append_column("name", plan.kind.file_names(plan, manifest, left_out))
    metadata = describe(plan, manifest)
    empty_folders = plan.kind.empty_folders(metadata)
    if plan.layout == "tree":
        plan.dataset.make_folders(f"{plan.folder}/{folder}" for folder in empty_folders)
    tables = plan.kind.study(plan, manifest, metadata)
    documents = plan.kind.documents(plan, manifest)
    if len(duplicates := tables.get("duplicates", ())):
        documents[filenames.DUPLICATES] = encode_table(duplicates)
    return Output(
        manifest=manifest,
        rejected=left_out,
        rejected_counts=counts,
        metadata=metadata,
        empty_folders=empty_folders,
        documents=documents,
        tables=tables,
    )
