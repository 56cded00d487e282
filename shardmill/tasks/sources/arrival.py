"""Whether a source has fully arrived, for runs that nobody watches."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from shardmill._errors import QualityError, SourceError, StorageError, UsageError
from shardmill._threads import ordered_map
from shardmill._words import count
from shardmill.storage.base import FileInfo, Storage, Usage
from shardmill.storage.locations import Location, open_storage
from shardmill.store.durations import Duration, duration_text, parse_duration
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.executors import Engine
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.run import Run, take_source
from shardmill.tasks.pipeline.snapshot import Intake
from shardmill.tasks.quality.common import SIGNS_OF_A_PARTIAL_DAY
from shardmill.tasks.sources.listing import NotArrivedError, Source, StillWrittenError, list_source
from shardmill.tasks.sources.splits import AbsentSplitError

# What Spark, Hadoop, browsers and copying tools call a file that they have not finished.
_UNFINISHED = re.compile(
    r"(?i)\.(tmp|part|partial|filepart|crdownload|_copying_|inprogress|incomplete)$"
)
_SPARK_AT_WORK = "_temporary"

# The checks that a source fails while the rest of it is on its way.
_SIGNS_OF_MORE_TO_COME = {
    *("series_is_complete", "sizes_agree", "no_empty_split", "splits_keep_their_rows"),
    "matches_expected",
    *SIGNS_OF_A_PARTIAL_DAY,
}


@dataclass(frozen=True)
class Arrival:
    marker: str | None  # A file that the source's writer makes last.
    quiet: timedelta  # How long the source must have been left alone.

    @classmethod
    def of(cls, marker: str | None, quiet: Duration) -> "Arrival":
        if marker is not None and {"", ".", ".."} & set(marker.split("/")):
            raise UsageError(f"--marker is {marker!r}. Give a file in the source, like _SUCCESS.")
        return cls(marker, parse_duration(quiet, "--quiet"))

    def sources(
        self, storages: Sequence[Storage], dataset: Storage, progress: Progress
    ) -> list[Source | NotArrivedError]:
        """Each one's files, or why it is not ready. Waits, once, if one was written lately."""

        def look(storage: Storage) -> Source | NotArrivedError:
            try:
                source = list_source(storage, dataset)
                self._check_finished(source)
            except NotArrivedError as error:
                return error
            return source

        found = list(ordered_map(look, storages, storages[0].concurrency))
        waits = [self._wait_for(item) if isinstance(item, Source) else 0 for item in found]
        if not any(waits):
            return found
        wait = timedelta(seconds=max(waits))
        progress.note(f"The source was written lately. Watching it for {duration_text(wait)}.")
        time.sleep(wait.total_seconds())
        for index, before in enumerate(found):
            if waits[index] and isinstance(before, Source):
                found[index] = after = look(storages[index])
                if isinstance(after, Source) and _every_file(after) != _every_file(before):
                    found[index] = _still_written(after, "its files keep changing")
        return found

    def _wait_for(self, source: Source) -> float:
        # Capped, because the storage's clock may run ahead of ours.
        age = max(time.time() - Usage.of(_every_file(source)).written_at, 0)
        return max(self.quiet.total_seconds() - age, 0)

    def _check_finished(self, source: Source) -> None:
        files = {file.key: file for file in _every_file(source)}
        if self.marker and not source.storage.stat(self.marker):
            raise _still_written(source, f"{source.url(self.marker)} is not there yet")
        empty_folders = () if source.is_selection else source.storage.empty_folders("") or ()
        for key in (*files, *empty_folders):
            if _UNFINISHED.search(key) or _SPARK_AT_WORK in key.split("/"):
                raise _still_written(source, f"{key} is a temporary file; delete it if it is stale")
        try:
            prefix = re.split(r"[*?[]", source.location.removeprefix(source.url()).lstrip("/"))[0]
            uploads = list(source.storage.unfinished_uploads(prefix))
        except StorageError as error:
            if error.transient:
                raise
            return  # Reading a source does not take the permission to list its uploads.
        for upload in uploads:
            finished = files.get(upload.key)  # A later attempt at the same file may have been.
            if not finished or Usage.of([finished]).written_at < upload.written_at:
                raise _still_written(source, f"{upload.key} is being uploaded; abort that if stale")


def _every_file(source: Source) -> list[FileInfo]:
    return [*source.files.values(), *source.hidden]


def _still_written(source: Source, sign: str) -> StillWrittenError:
    return StillWrittenError(f"{source.location} is still being written: {sign}.")


def unattended(options: Options) -> Options:
    if options.allow_shrink:
        return options
    signs = [name for name in SIGNS_OF_A_PARTIAL_DAY if name not in options.silence]
    return replace(options, fail_on=[*options.fail_on, *signs])


def publish_on_arrival(
    source: Location,
    dataset: Location,
    options: Options,
    engine: Engine,
    progress: Progress,
    *,
    arrival: Arrival,
    retries: int,
    retry_delay: timedelta,
) -> PublishResult:
    storage, options = open_storage(source), unattended(options)

    def gather(destination: Storage) -> list[Intake]:
        [found] = arrival.sources([storage], destination, progress)
        if isinstance(found, NotArrivedError):
            raise found
        return [take_source(found, options)]

    tries = 0
    while True:
        tries += 1
        try:
            return Run(dataset, options, engine, progress, gather).finish()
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
