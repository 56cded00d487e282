"""Finding the reports of a dataset's runs."""

import json
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from shardmill._errors import DatasetError
from shardmill._threads import ordered_map
from shardmill.storage.base import FileInfo, MissingFileError, Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.store import filenames
from shardmill.store.log import CommitLog
from shardmill.store.records import DatasetState, Document, decode
from shardmill.store.versions import Version, open_version, published, split_ref

GONE = (
    "no longer exists. A vacuum deletes a version's report with the version, "
    "and a failed run's report after the grace period."
)
MARKED_BYTES = 1024  # How much of a file `is_report` needs.
_MARK = b'<meta name="generator" content="shardmill">'
_LOCATION = re.compile(
    rf"(?:(.+)/)?((?:{filenames.VERSIONS}|{filenames.REPORTS})/[^/]+)/{re.escape(filenames.REPORT)}"
)


def is_report(content: bytes) -> bool:
    return _MARK in content[:MARKED_BYTES]


@dataclass(frozen=True)
class StoredReport:
    storage: Storage
    folder: str
    written_at: datetime
    passed: bool
    version: Version | None = None  # None if the run made no version.

    @property
    def url(self) -> str:
        return self.storage.url(f"{self.folder}/{filenames.REPORT}")

    def read(self, name: str = filenames.REPORT) -> bytes:
        return (
            self.version.document(name)
            if self.version
            else self.storage.read(f"{self.folder}/{name}")
        )

    def results(self) -> dict[str, Any]:
        return dict(json.loads(self.read(filenames.QUALITY)))


class _Verdict(Document):
    passed: bool


def of_version(version: Version) -> StoredReport:
    # The log has only whole seconds, which cannot order a failed run and the one that mended it.
    file = version.storage.stat(f"{version.folder}/{filenames.REPORT}")
    if file is None:
        version.document(filenames.REPORT)  # Raises the error for a missing document.
    return StoredReport(
        version.storage, version.folder, max(version.entry.created_at, _time(file)), True, version
    )


def _of_file(storage: Storage, file: FileInfo) -> StoredReport | None:
    folder = file.key.rpartition("/")[0]
    key = f"{folder}/{filenames.QUALITY}"
    try:
        passed = decode(_Verdict, storage.read(key), storage.url(key)).passed
    except MissingFileError:  # A vacuum is deleting it.
        return None
    return StoredReport(storage, folder, _time(file), passed)


def report_at(location: Location) -> StoredReport | None:
    """Return the report that a run gave the location of, or None if `location` is no such thing."""
    if not (parts := _LOCATION.fullmatch(os.fspath(location))):
        return None
    storage, state = _open(parts[1] or ".")
    key = f"{parts[2]}/{filenames.REPORT}"
    for entry in state.versions if state else ():
        if (version := Version(storage, entry)).folder == parts[2]:
            return of_version(version)
    if (file := storage.stat(key)) and (found := _of_file(storage, file)):
        return found
    if state is None:
        raise DatasetError(
            f"{storage.url(key)} does not exist. Check the location and the machine."
        )
    raise DatasetError(f"{storage.url(key)} {GONE}")


def without_version(storage: Storage) -> list[StoredReport]:
    """Return the reports of failed gates, of rechecks and of `convert`, oldest first."""
    files = [f for f in storage.walk(filenames.REPORTS) if f.key.endswith(f"/{filenames.REPORT}")]
    found = filter(None, ordered_map(partial(_of_file, storage), files, storage.concurrency))
    return sorted(found, key=lambda report: report.written_at)


def every_report(dataset: Location) -> list[StoredReport]:
    storage, state = _open(dataset)
    versions = [Version(storage, entry) for entry in state.versions] if state else []
    found = [*ordered_map(of_version, versions, storage.concurrency), *without_version(storage)]
    if not found:
        published(storage, None)
    return sorted(found, key=lambda report: report.written_at)


def find_report(location: Location, *, failed: bool) -> tuple[StoredReport, StoredReport | None]:
    """Return the report to show, and the report of a later run that failed, if there is one.

    The report to show is the version's. With `failed`, it is the newest failed run's, and where
    there is no version it is the newest run's.
    """
    dataset, ref = split_ref(location)
    if ref is not None:
        return of_version(open_version(location)), None
    storage, state = _open(dataset)
    others = without_version(storage)
    failures = [report for report in others if not report.passed]
    if failed and not failures:
        raise DatasetError(
            f"{storage.root} has no report of a failed run. A vacuum deletes them after its grace "
            "period, and a run that stops before the gate leaves none."
        )
    if failed or (others and not (state and state.versions)):
        return (failures if failed else others)[-1], None
    own = of_version(Version(storage, published(storage, state).versions[-1]))
    return own, next((r for r in failures[-1:] if r.written_at > own.written_at), None)


def _open(dataset: Location) -> tuple[Storage, DatasetState | None]:
    storage = open_storage(dataset)
    state = CommitLog(storage, DatasetState).head()[1]
    if state is None and storage.stat(f"{filenames.CONVERT}/{filenames.PROBE}"):
        return open_storage(storage.locate(storage.url(filenames.CONVERT))), None
    return storage, state


def _time(file: FileInfo | None) -> datetime:
    return datetime.fromtimestamp((file and file.changed_at) or 0, UTC)
