"""Results in words: a title and named fields, for the terminal and for Prefect alike."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from shardmill._words import count, ranges, rows_text, size_text, some
from shardmill.tasks.model.gaps import INCOMPLETE, gaps_text, is_day, runs_of
from shardmill.tasks.pipeline.results import (
    BackfillResult,
    ConvertResult,
    CorrectionResult,
    Estimate,
    PublishResult,
)

if TYPE_CHECKING:
    from shardmill.store.vacuum import VacuumResult

Summary = tuple[str, Mapping[str, object]]


def left_out(result: PublishResult) -> str:
    """Name the days that a backfill could not publish. The text is empty if there are none."""
    return gaps_text(result.missing, result.damaged) if isinstance(result, BackfillResult) else ""


def of_publish(result: PublishResult) -> Summary:
    names = some([name or "(unnamed)" for name in result.dropped])
    own = _days(result) if isinstance(result, BackfillResult) else _partition(result)
    own |= {"to drop" if result.estimate else "dropped": names} if names else {}
    if result.estimate:
        fields = {**own, **_rows(result), **_sources(result), **_of_estimate(result.estimate)}
        return f"Dry run: this would publish version {result.version}", fields
    if result.changed:
        title = "Published"
    elif result.held or result.too_old or isinstance(result, BackfillResult):
        title = "Nothing changed: the newest is still"
    else:
        title = "Nothing changed: the source is in"
    title = f"{INCOMPLETE}. " * bool(left_out(result)) + f"{title} version {result.version}"
    return title, own | _fields(result, bytes=size_text(result.bytes))


def _partition(result: PublishResult) -> dict[str, object]:
    return {"day" if is_day(name) else "partition": name for name in result.partitions}


def of_correction(result: CorrectionResult, dataset: str, done: str) -> Summary:
    """`done` says what became of the images, such as "removed"."""
    title, fields = of_publish(result)
    title = (
        title
        if result.changed
        else f"Nothing changed: the newest is still version {result.version}"
    )
    fields = {
        f"to be {done}" if result.estimate else done: count(len(result.ids), "image"),
        **fields,
    }
    if result.still_in:
        root = shlex.quote(dataset)
        keep = max(result.version - result.still_in[-1], 1)
        steps = [f"shardmill tag {root} {tag} --delete" for tag in result.tags]
        steps.append(f"shardmill vacuum {root} --keep {keep} --grace 0")
        tags = f", tagged {some(result.tags)}" if result.tags else ""
        fields["still in"] = (
            f"version{'s' * (len(result.still_in) > 1)} {ranges(result.still_in)}{tags}"
        )
        fields["to delete those"] = " && ".join(steps)
        fields["not touched"] = "the source, exports, and trainers' caches"
    return title, fields


def of_convert(result: ConvertResult) -> Summary:
    return "Converted" if result.converted else "The tree already holds these shards", _fields(
        result
    )


def _fields(result: PublishResult | ConvertResult, **more: str) -> dict[str, object]:
    shards = f"{result.converted:,} converted, {result.reused:,} reused"
    return {
        "path": result.path,
        **_rows(result),
        **_sources(result),
        **more,
        **({"shards": shards} if result.converted or result.reused else {}),
        "time": f"{result.seconds:.1f} s",
        "warnings": len(result.warnings),
        **({"report": result.report} if result.report else {}),
    }


def _rows(result: PublishResult | ConvertResult) -> dict[str, str]:
    rejected = f" ({result.rejected:,} rejected)" if result.rejected else ""
    if not (isinstance(result, PublishResult) and (result.partitions or result.held)):
        return {"rows": rows_text(result.rows) + rejected}
    return {
        "rows of this run": rows_text(result.new_rows) or "none",
        **({"rejected": count(result.rejected, "row")} if result.rejected else {}),
        "rows in the dataset": rows_text(result.rows),
    }


def _sources(result: PublishResult | ConvertResult) -> dict[str, str]:
    return {f"{split} from": some(names, shown=3) for split, names in result.split_files.items()}


def _days(result: BackfillResult) -> dict[str, object]:
    groups = {
        "to publish" if result.estimate else "published": result.published,
        "of those, reused": result.reused_days,
        "already current": result.current,
        "missing": result.missing,
        "damaged": result.damaged,
        "held back": result.held,
        "older than the window": result.too_old,
    }
    return {
        name: f"{count(len(days), 'day')}: {runs_of(days)}" for name, days in groups.items() if days
    }


def _of_estimate(e: Estimate) -> dict[str, str]:
    def traffic(requests: int, size: int) -> str:
        return f"{count(requests, 'request')}, {size_text(size)}"

    return {
        "convert": (
            f"{count(e.converted_shards, 'shard')}, {count(e.converted_rows, 'row')}: "
            f"read about {traffic(e.read_requests, e.read_bytes)}; "
            f"write about {traffic(e.write_requests, e.written_bytes)}"
        ),
        "reuse": (
            f"{count(e.referenced_shards, 'shard')}, in place: "
            f"{count(e.referenced_files, 'file')}, {size_text(e.referenced_bytes)}"
        ),
        "copy": f"{count(e.copied_shards, 'shard')}: {traffic(e.copy_requests, e.copied_bytes)}",
    }


def of_vacuum(result: "VacuumResult") -> Summary:
    later = ", for a later vacuum to delete" if result.waiting else ""
    tagged = [f"{number} ({', '.join(tags)})" for number, tags in result.kept_for_tags.items()]
    reports = ["those of the deleted versions"] if result.deleted else []
    if result.reports:
        folders = some([url.rsplit("/", 2)[1] for url in result.reports])
        reports.append(f"{len(result.reports):,} of runs that made no version: {folders}")
    fields = {
        "versions kept": _numbers(result.kept),
        **({"kept only for a tag": "; ".join(tagged)} if tagged else {}),
        "newly expired": _numbers(result.expired),
        "in the grace period": _numbers(result.waiting) + later,
        "versions deleted": _numbers(result.deleted),
        "reports deleted": ", and ".join(reports) or "none",
        "abandoned builds": count(result.abandoned, "folder"),
        "unfinished uploads": f"{result.uploads:,}",
    }
    verb = "Dry run: this would delete" if result.dry_run else "Deleted"
    return f"{verb} {count(result.files, 'file')}, {size_text(result.bytes)}", fields


def _numbers(versions: Sequence[int]) -> str:
    return ranges(versions) or "none"
