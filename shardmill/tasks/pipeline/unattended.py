"""Publish with nobody watching: wait for the source, and refuse a day that looks partial."""

import time
from dataclasses import replace
from datetime import timedelta

from shardmill._errors import QualityError, SourceError
from shardmill._words import count
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.store.durations import duration_text
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.executors import Executor
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.run import Run
from shardmill.tasks.pipeline.window import check_partitioned
from shardmill.tasks.quality.common import SIGNS_OF_A_PARTIAL_DAY
from shardmill.tasks.sources.arrival import Arrival
from shardmill.tasks.sources.listing import FileListing, NotArrivedError
from shardmill.tasks.sources.splits import AbsentSplitError

# The checks that a source fails while the rest of it is on its way.
_SIGNS_OF_MORE_TO_COME = {
    *("series_is_complete", "sizes_agree", "no_empty_split", "splits_keep_their_rows"),
    *("matches_expected", "matches_the_card"),
    *SIGNS_OF_A_PARTIAL_DAY,
}


def unattended(options: Options) -> Options:
    """Make the signs of a partial day fail the gate, since nobody would read a warning."""
    if options.allow_shrink:
        return options
    signs = [name for name in SIGNS_OF_A_PARTIAL_DAY if name not in options.silence]
    return replace(options, fail_on=[*options.fail_on, *signs])


def publish_on_arrival(
    source: Location,
    dataset: Location,
    options: Options,
    executor: Executor,
    progress: Progress,
    *,
    arrival: Arrival,
    retries: int,
    retry_delay: timedelta,
) -> PublishResult:
    """Publish once the source is whole, and try up to `retries` more times until it is."""
    check_partitioned(options)
    storage, options = open_storage(source), unattended(options)

    def gather(destination: Storage) -> list[tuple[FileListing, Options]]:
        [found] = arrival.sources([storage], destination, options.exclude, progress.note)
        if isinstance(found, NotArrivedError):
            raise found
        return [(found, options)]

    tries = 0
    while True:
        tries += 1
        try:
            return Run(dataset, options, executor, progress, gather, keeps_accepted=True).finish()
        except (SourceError, AbsentSplitError, QualityError) as error:
            # A file that is cut short looks the same whether or not the rest is on its way.
            if isinstance(error, QualityError) and _SIGNS_OF_MORE_TO_COME.isdisjoint(error.checks):
                raise
            if tries > retries:
                error.args = (f"{_gave_up(storage, tries, retry_delay)}\n{error}",)
                raise
            progress.note(
                f"Try {tries} of {retries + 1} found the source not ready; the next is in "
                f"{duration_text(retry_delay)}. {error}"
            )
        time.sleep(retry_delay.total_seconds())


def _gave_up(storage: Storage, tries: int, delay: timedelta) -> str:
    apart = f", {duration_text(delay)} apart" if tries > 1 else ""
    return (
        f"{storage.root} was not ready after {count(tries, 'try', 'tries')}{apart}, and nothing "
        "was published. Once it is whole, retry this run or backfill its day."
    )
