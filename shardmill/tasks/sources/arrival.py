"""Tell whether a source has fully arrived, for runs that nobody watches."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from shardmill._errors import StorageError, UsageError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.storage.base import FileInfo, Storage, Usage
from shardmill.storage.revisions import forget_revisions
from shardmill.store.durations import Duration, duration_text, parse_duration
from shardmill.tasks.sources.hive import SPARK_AT_WORK, find_above
from shardmill.tasks.sources.listing import (
    FileListing,
    NotArrivedError,
    StillWrittenError,
    list_source,
)

# What Spark, Hadoop, browsers and copying tools call a file that they have not finished.
_UNFINISHED = re.compile(
    r"(?i)\.(tmp|part|partial|filepart|crdownload|_copying_|inprogress|incomplete)$"
)
_COPYING_SECONDS = 60  # A copy of a table may bring its marker before its files.

# S3 dates a file that was uploaded in parts from when its upload began, and nothing tells its end.
_MULTIPART_ETAG = re.compile(r'"?[0-9a-f]{32}-[0-9]+"?')
_LONGEST_UPLOAD = timedelta(days=7).total_seconds()


@dataclass(frozen=True)
class Arrival:
    marker: str | None  # A file that the source's writer makes last.
    quiet: timedelta  # How long the source must have been left alone.

    @classmethod
    def of(cls, marker: str | None, quiet: Duration) -> "Arrival":
        if marker is not None and {"", ".", ".."} & set(marker.split("/")):
            raise UsageError(
                f"{option('marker')} is {marker!r}. Give a file in the source, like _SUCCESS."
            )
        return cls(marker, parse_duration(quiet, option("quiet")))

    def sources(
        self,
        storages: Sequence[Storage],
        dataset: Storage,
        exclude: Sequence[str],
        note: Callable[[str], None],
    ) -> list[FileListing | NotArrivedError]:
        """List each source, or say why it is not ready. Waits once if any was written lately."""

        def look(storage: Storage) -> FileListing | NotArrivedError:
            try:
                source = list_source(storage, dataset, exclude)
                self._check_finished(source)
            except NotArrivedError as error:
                return error
            return source

        found = list(ordered_map(look, storages, storages[0].concurrency))
        waits = [self._wait_for(item) if isinstance(item, FileListing) else 0 for item in found]
        if not any(waits):
            return found
        wait = timedelta(seconds=max(waits))
        note(f"The source may have been written lately. Watching it for {duration_text(wait)}.")
        time.sleep(wait.total_seconds())
        forget_revisions()
        for index, before in enumerate(found):
            if waits[index] and isinstance(before, FileListing):
                found[index] = after = look(storages[index])
                if isinstance(after, FileListing) and _every_file(after) != _every_file(before):
                    found[index] = _still_written(after, "its files keep changing")
        return found

    def _wait_for(self, source: FileListing) -> float:
        files = _every_file(source)
        in_parts = Usage.of(file for file in files if _MULTIPART_ETAG.fullmatch(file.stamp))
        written_at = max(Usage.of(files).written_at, in_parts.written_at + _LONGEST_UPLOAD)
        age = max(time.time() - written_at, 0)  # Also, the storage's clock may run ahead of ours.
        return max(self.quiet.total_seconds() - age, 0)

    def _check_finished(self, source: FileListing) -> None:
        files = {file.key: file for file in _every_file(source)}
        if self.marker and not source.storage.stat(self.marker):
            _check_marker_of_table(source, self.marker)
        empty_folders = () if source.is_selection else source.storage.empty_folders("") or ()
        for key in (*files, *empty_folders):
            if _UNFINISHED.search(key) or SPARK_AT_WORK in key.split("/"):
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


def _check_marker_of_table(source: FileListing, name: str) -> None:
    """Spark marks a table's root, where yesterday's marker lies until today's job ends."""
    if (marker := find_above(source.storage, name)) is None:
        raise _still_written(source, f"{source.url(name)} is not there yet")
    files_written, marked = (Usage.of(f).written_at for f in (source.files.values(), [marker]))
    if files_written > marked + _COPYING_SECONDS:
        raise _still_written(source, f"its files are newer than its table's {name}")


def _every_file(source: FileListing) -> list[FileInfo]:
    return [*source.files.values(), *source.hidden]


def _still_written(source: FileListing, sign: str) -> StillWrittenError:
    return StillWrittenError(f"{source.location} is still being written: {sign}.")
