"""What building a plan would take, worked out without writing anything."""

from collections import Counter, defaultdict
from dataclasses import fields

import pyarrow.compute as pc

from shardmill._threads import ordered_map
from shardmill.store.packs import stored_files
from shardmill.tasks.model.parts import Cost, PartRows, Span
from shardmill.tasks.model.plan import Plan
from shardmill.tasks.pipeline.build import Work
from shardmill.tasks.pipeline.results import Estimate
from shardmill.tasks.pipeline.reuse import Job, read_receipt

# How a part would be made, and the rows that it would reuse or the cost of converting it.
_Forecast = tuple[Span, str, PartRows | Cost]


def estimate(
    plan: Plan, work: Work
) -> tuple[Estimate, Counter[tuple[str, str]], set[tuple[str, str]]]:
    """Return the estimate, the rows by partition and split, and the shards to convert.

    The rows are those that the version has if no more are rejected.
    """
    forecasts: list[_Forecast] = [(span, "referenced", rows) for span, rows in work.ready.items()]
    forecasts += ordered_map(_forecast, work.jobs, plan.dataset.concurrency)
    totals: Counter[str] = Counter()
    rows: Counter[tuple[str, str]] = Counter()
    shards: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for span, how, found in forecasts:
        shards[how].add(span.place)
        rows[span.partition, span.split] += span.stop - span.start
        if isinstance(found, Cost):
            totals.update(found._asdict(), converted_rows=span.stop - span.start)
            continue
        rows[span.partition, span.split] -= len(found.rejected)
        sizes = stored_files(found.files, ["size"])["size"]
        totals["copy_requests" if how == "copied" else "referenced_files"] += len(sizes)
        totals[f"{how}_bytes"] += pc.sum(sizes).as_py() or 0
    totals.update(
        converted_shards=len(shards["converted"]),
        copied_shards=len(shards["copied"] - shards["converted"]),
        referenced_shards=len(shards["referenced"] - shards["copied"] - shards["converted"]),
    )
    figures = Estimate(**{field.name: totals[field.name] for field in fields(Estimate)})
    return figures, rows, shards["converted"]


def _forecast(job: Job) -> _Forecast:
    span = job.part.span
    if job.earlier and job.by_reference and not job.rebuild:
        return span, "referenced", job.earlier
    if not job.rebuild and (earlier := read_receipt(job) or job.earlier):
        return span, "referenced" if job.part.target.is_in_place(earlier) else "copied", earlier
    if job.part.conversion is None:  # The real run would find its files gone, and say so.
        return span, "converted", Cost(0, 0, 0, 0)
    return span, "converted", job.part.conversion.cost()
