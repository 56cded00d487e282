"""Publishing a range of days as one version."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill._words import count
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.s3_settings import split_settings
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.days import check_dated, on_day, options_on, runs_of
from shardmill.tasks.pipeline.executors import Executor
from shardmill.tasks.pipeline.results import BackfillResult
from shardmill.tasks.pipeline.run import Run
from shardmill.tasks.pipeline.unattended import unattended
from shardmill.tasks.sources.arrival import Arrival
from shardmill.tasks.sources.listing import FileListing, NotArrivedError, StillWrittenError


def backfill(
    source: str,
    dataset: Location,
    days: Sequence[date],
    options: Options,
    executor: Executor,
    progress: Progress,
    *,
    arrival: Arrival,
    require_every_day: bool,
    test_days: int | None = None,
) -> BackfillResult:
    check_dated(source, options)
    check_test_days(test_days, days, options)
    options = unattended(options)
    in_test = days[-test_days:] if test_days else []
    storages = [open_storage(on_day(source, day)) for day in days]
    source = split_settings(source)[0]  # For messages.
    missing: dict[date, NotArrivedError] = {}

    def gather(destination: Storage) -> list[tuple[FileListing, Options]]:
        listed = arrival.sources(storages, destination, options.exclude, progress.note)
        found = dict(zip(days, listed, strict=True))
        arrived = {day: item for day, item in found.items() if isinstance(item, FileListing)}
        missing.clear()
        missing.update(
            {day: item for day, item in found.items() if not isinstance(item, FileListing)}
        )
        if not arrived or (missing and require_every_day):
            raise SourceError(f"Nothing was published. {_missing_text(source, missing)}")
        if in_test:
            _check_both_arrived(source, days, in_test, missing)
        return [(listing, options_of(day)) for day, listing in arrived.items()]

    def options_of(day: date) -> Options:
        return options_on(day, replace(options, as_split="test") if day in in_test else options)

    names = [day.isoformat() for day in in_test]
    run = Run(dataset, options, executor, progress, gather, verb="backfill", test_days=names)
    result = run.finish()
    published = tuple(snapshot.name for snapshot in run.fresh)
    others = {*published, *result.held, *result.too_old}
    told = (_missing_text(source, missing),) if missing else ()
    return BackfillResult(
        **vars(replace(result, warnings=(*told, *result.warnings))),
        published=published,
        current=tuple(snapshot.name for snapshot in run.snapshots if snapshot.name not in others),
        missing=tuple(day.isoformat() for day in missing),
    )


def check_test_days(test_days: int | None, days: Sequence[date], options: Options) -> None:
    if test_days is None:
        return
    for name in ("as_split", "split_column"):
        if getattr(options, name):
            raise UsageError(f"Give {option('test_days')} or {option(name)}, not both.")
    asked = option("test_days", test_days)
    if test_days >= len(days):
        raise UsageError(
            f"{asked} leaves no day for train: the range has {count(len(days), 'day')}. "
            "Start the range earlier, or give fewer test days."
        )
    if (size := options.keep_partitions) and test_days >= size:
        raise UsageError(
            f"{asked} leaves no day for train in the window of {option('keep_partitions', size)}. "
            "Keep more partitions, or give fewer test days."
        )


def _check_both_arrived(
    source: str, days: Sequence[date], in_test: Sequence[date], missing: dict[date, NotArrivedError]
) -> None:
    """Taking fewer or other days as test would silently change what a model is measured on."""
    asked = option("test_days", len(in_test))
    if absent := [day for day in in_test if day in missing]:
        problem = f"needs {runs_of(absent)} for test"
    elif len(missing) + len(in_test) == len(days):
        problem = "leaves no day for train"
    else:
        return
    raise SourceError(f"Nothing was published: {asked} {problem}. {_missing_text(source, missing)}")


def _missing_text(source: str, missing: dict[date, NotArrivedError]) -> str:
    unfinished = [str(error) for error in missing.values() if isinstance(error, StillWrittenError)]
    return " ".join(
        [
            f"{source} is missing {count(len(missing), 'day')}: {runs_of(list(missing))}.",
            *unfinished[:5],
            "Check the location, or backfill again when the data is there.",
        ]
    )
