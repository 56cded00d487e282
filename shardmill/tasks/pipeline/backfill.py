"""Publishing a range of days as one version."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from shardmill._errors import SourceError
from shardmill._words import count
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location, open_storage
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
) -> BackfillResult:
    check_dated(source, options)
    options = unattended(options)
    storages = [open_storage(on_day(source, day)) for day in days]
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
        return [(listing, options_on(day, options)) for day, listing in arrived.items()]

    run = Run(dataset, options, executor, progress, gather, verb="backfill")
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


def _missing_text(source: str, missing: dict[date, NotArrivedError]) -> str:
    unfinished = [str(error) for error in missing.values() if isinstance(error, StillWrittenError)]
    return " ".join(
        [
            f"{source} is missing {count(len(missing), 'day')}: {runs_of(list(missing))}.",
            *unfinished[:5],
            "Check the location, or backfill again when the data is there.",
        ]
    )
