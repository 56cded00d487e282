"""The fourth stage: convert or reuse every part of a plan, and put their rows together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import pyarrow as pa

from shardmill._spelling import option
from shardmill._threads import usable_cores
from shardmill.store import spill
from shardmill.store.manifest import ORIGIN_FIELDS, REJECTED_SCHEMA, encode_table, with_columns
from shardmill.tasks.model.kind import Draft, Prepared
from shardmill.tasks.model.metadata import describe
from shardmill.tasks.model.parts import Earlier, PartRows, RunTasks, Span
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.pipeline.executors import Executor
from shardmill.tasks.pipeline.history import History
from shardmill.tasks.pipeline.processes import Processes
from shardmill.tasks.pipeline.reuse import Cores, Job, with_receipts


@dataclass(frozen=True)
class Work:
    """Every part of a plan. Those in `jobs` need a task, and those in `ready` need nothing."""

    prepared: Prepared
    ready: Mapping[Span, PartRows]
    jobs: Sequence[Job]
    processes: Processes  # The jobs'. None starts before they run.


def lay_out(draft: Draft, run: RunTasks) -> Work:
    """Decide for each part what it can take from the newest version."""
    plan = draft.plan
    history = History(plan.head, plan.kind.manifest)
    prepared = draft.converter.prepare(history, run)
    same_layout = plan.head is not None and plan.head.build.layout == plan.layout.name
    before = {placed.place: history(placed) for placed in plan.shards}
    storages = [plan.dataset, *(item.listing.storage for item in plan.incoming.values())]
    takes_turns = plan.options.workers is None and all(storage.is_local for storage in storages)
    turn = Cores(usable_cores()) if takes_turns else nullcontext()
    processes = Processes.for_run(plan.dataset, plan.options.workers)
    ready, jobs = {}, []
    for part in prepared.parts:
        span, from_source = part.span, plan.is_from_source(part.span)
        if span in prepared.revised:
            found = prepared.revised[span]
        else:
            rows = before[span.place]
            found = Earlier(rows.between(span.start, span.stop)) if rows else None
        earlier, has_same_files = found or (None, False)
        by_reference = plan.layout.is_shared and same_layout and has_same_files
        # A rebuild looks at the kept parts too, since an earlier rebuild may have remade some.
        if earlier and by_reference and not from_source and not plan.options.rebuild:
            ready[span] = earlier
        else:
            rebuild = plan.options.rebuild and from_source
            reuse = earlier, by_reference, rebuild
            jobs.append(Job(part, plan.dataset, plan.kind.manifest, *reuse, turn, processes))
    # The source's parts go first: they are worth keeping if a kept partition turns out damaged.
    jobs.sort(key=lambda job: not plan.is_from_source(job.part.span))
    # Those that would be left for a last round with idle cores share the first round instead.
    for at in range(len(jobs) % usable_cores()):
        jobs[at] = replace(jobs[at], turn=nullcontext())
    return Work(prepared, ready, with_receipts(plan.dataset, jobs), processes)


def run_parts(
    plan: Plan, work: Work, executor: Executor, progress: Progress
) -> tuple[dict[Span, PartRows], set[tuple[str, str]]]:
    """Return every part's rows, and the partition and name of each shard that was converted."""
    spans = [job.part.span for job in work.jobs]
    copies = sum(len(job.earlier.files) for job in work.jobs if job.earlier and job.verb == "copy")
    sharing = next((layout for layout in plan.kind.layouts if layout.is_shared), None)
    if copies and sharing and not plan.layout.is_shared and not plan.dataset.is_local:
        progress.note(
            f"Each version is a whole {plan.layout.name}: {copies:,} files will be copied on the "
            f"server. With {option('layout', sharing.name)}, versions share them."
        )
    progress.stage("Converting", sum(span.stop - span.start for span in spans), "rows")
    results, converted = dict(work.ready), set()
    in_memory, held = list[Span](), 0
    for index, outcome in executor.parts(work.jobs, plan.options.workers):
        span = spans[index]
        results[span] = outcome.rows
        if outcome.converted:
            converted.add(span.place)
        if outcome.rows is not work.jobs[index].earlier:
            in_memory.append(span)
            held += len(outcome.rows.files)
        if held >= spill.ROWS:
            results |= _spilled({span: results[span] for span in in_memory})
            in_memory, held = [], 0
        progress.advance(span.stop - span.start)
    return results, converted


def _spilled(parts: Mapping[Span, PartRows]) -> Iterator[tuple[Span, PartRows]]:
    table, start = spill.spilled(rows.files for rows in parts.values()), 0
    for span, rows in parts.items():
        yield span, replace(rows, files=table.slice(start, len(rows.files)))
        start += len(rows.files)
    spill.release_pages()


def _manifest(plan: Plan, parts: Mapping[Span, PartRows]) -> pa.Table:
    """Join the parts' rows, each with its origin."""
    if not parts:
        return pa.schema([*ORIGIN_FIELDS, *plan.kind.manifest]).empty_table()
    files = pa.concat_tables(rows.files for rows in parts.values())
    origins = (
        pa.table({f.name: pa.repeat(getattr(span, f.name), len(rows.files)) for f in ORIGIN_FIELDS})
        for span, rows in parts.items()
    )
    if len(files) < spill.ROWS:
        return with_columns(pa.concat_tables(origins), files).combine_chunks()
    return with_columns(spill.spilled(origins), files)


def assemble(draft: Draft, prepared: Prepared, results: Mapping[Span, PartRows]) -> Output:
    plan, describer = draft.plan, draft.describer
    parts, rejected = {part.span: results[part.span] for part in prepared.parts}, []
    counts: Counter[tuple[str, str, str]] = Counter()
    for span, rows in parts.items():
        origin = {"split": span.split, "partition": span.partition, "shard": span.shard}
        rejected += [origin | item._asdict() for item in rows.rejected]
        by_check = Counter(item.check for item in rows.rejected) + Counter(rows.unlisted)
        counts.update({(*span.place, check): n for check, n in by_check.items()})
    manifest, left_out = _manifest(plan, parts), pa.Table.from_pylist(rejected, REJECTED_SCHEMA)
    names = pa.table({"name": describer.file_names(manifest, left_out)})
    manifest = with_columns(manifest, names if len(names) < spill.ROWS else spill.spilled([names]))
    del names
    metadata = describe(draft, plan.partitions, manifest, prepared.stored)
    spill.release_pages()
    tables = describer.tables(manifest, metadata)
    spill.release_pages()
    extras = describer.extras(tables | {"manifest": manifest}, metadata)
    kept = (name for name in plan.kind.stored_tables if len(tables[name]))
    if not plan.layout.is_shared:  # The version's folder is itself what other tools read.
        plan.dataset.make_folders(f"{plan.folder}/{folder}" for folder in extras.empty_folders)
    return Output(
        manifest=manifest,
        rejected=left_out,
        rejected_counts=counts,
        metadata=metadata,
        empty_folders=extras.empty_folders,
        stored=prepared.stored,
        documents={
            **extras.documents,
            **{f"{name}.parquet": encode_table(tables[name]) for name in kept},
        },
        tables=tables,
    )
