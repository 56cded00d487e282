"""Expiring versions, and deleting the files that no version needs.

Three rules make this safe beside running publishes, whatever any clock says:

- Vacuum lists what it will delete, then commits a record with a new fence, and only then deletes.
- A publish that planned before that record loses the race for the log, and plans again.
- A build's keys depend on the fence. It refers only to its own keys and its parent's files.

So a file that vacuum found in no version can never enter a later version. The grace period
protects readers of expired versions, and the finished parts of runs that are slow or were killed.
`sweeps.py` keeps the second rule on a disk that is too full for the record.
"""

import errno
import math
import re
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial

import pyarrow.compute as pc

from shardmill._errors import DatasetError, StorageError, UsageError
from shardmill._spelling import option
from shardmill._threads import for_each, ordered_map
from shardmill.storage.base import Storage, Upload, Usage
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.durations import Duration, parse_duration
from shardmill.store.log import CommitLog, single_writer_warnings
from shardmill.store.records import DatasetState, VersionEntry, now
from shardmill.store.sweeps import sweeping
from shardmill.store.versions import Version, open_for_writing, published
from shardmill.store.vocabularies import shared_files

_FOLDERS = (filenames.VERSIONS, filenames.SHARDS, filenames.REPORTS)
_LOOSE = (filenames.RECEIPTS, filenames.CLUSTER_PROBES, filenames.TEMPORARY)
# Vacuum deletes only names of these forms. Anything else in the folder belongs to the user.
_OUR_FOLDER = re.compile(rf"({'|'.join(_FOLDERS)})/[0-9a-f]{{24}}")
_OUR_FILE = re.compile(rf"({'|'.join(map(re.escape, _LOOSE))})/(v[0-9]+-)?[0-9a-f]{{24}}[^/]*")


@dataclass(frozen=True, kw_only=True)
class VacuumResult:
    """What a vacuum did, or with `dry_run` would do.

    Attributes:
        dry_run: Whether nothing was really changed.
        kept: The versions that stay.
        expired: The versions that this run expired.
        waiting: The expired versions that are still inside the grace period.
        deleted: The versions that were deleted.
        abandoned: How many of the deleted folders were in no version.
        uploads: How many unfinished uploads were aborted.
        files: How many files were deleted in all.
        bytes: The size of those files and of the aborted uploads.
        warnings: What was left alone, and why.
        kept_for_tags: The tags of each version that stays only because it is tagged.
        reports: The locations of the deleted reports of runs that made no version.
    """

    dry_run: bool
    kept: tuple[int, ...]
    expired: tuple[int, ...]
    waiting: tuple[int, ...]
    deleted: tuple[int, ...]
    abandoned: int
    uploads: int
    files: int
    bytes: int
    warnings: tuple[str, ...]
    kept_for_tags: Mapping[int, tuple[str, ...]] = field(default_factory=dict, hash=False)
    reports: tuple[str, ...] = ()


def vacuum(
    dataset: Location, keep: int, grace: Duration = "7d", *, dry_run: bool = False
) -> VacuumResult:
    """Expire old versions, and delete the files that no version needs.

    It is safe to run while others publish to the dataset, on a local disk, S3, Google Cloud
    Storage or Azure. On other storage it warns that it must be the only writer.

    Args:
        dataset: The dataset's path or URL.
        keep: How many of the newest versions to keep. Tagged versions are kept too.
        grace: A time such as "12h" or "7d". An expired version stays readable until a vacuum
            runs this much later. Abandoned builds and unfinished uploads are deleted once
            nothing has been written to them for this long.
        dry_run: Only report what would be done.

    Returns:
        The versions that were kept, expired and deleted, and the space that was freed.

    Raises:
        UsageError: `keep` or `grace` is not valid.
        DatasetError: There is no dataset, or a kept version is damaged. Nothing is deleted.

    Example:
        >>> shardmill.vacuum("s3://bucket/photos", keep=2).kept
        (6, 7)
    """
    if type(keep) is not int or keep < 1:
        raise UsageError(f"{option('keep')} is {keep!r}. Give a whole number of 1 or more.")
    storage = open_for_writing(dataset)
    run = _Vacuum(storage, keep, parse_duration(grace, option("grace")))
    log = CommitLog(storage, DatasetState)
    if dry_run:
        run.next_state(with_retries(log.head)[1])
    else:
        try:
            log.amend(run.next_state)
        except StorageError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            run.make_room(log)
        run.delete()
    return run.result(dry_run)


@dataclass
class _Sweep:
    """What one vacuum keeps, expires and deletes."""

    kept: list[VersionEntry] = field(default_factory=list)
    kept_for_tags: dict[int, tuple[str, ...]] = field(default_factory=dict)
    expiring: list[VersionEntry] = field(default_factory=list)
    waiting: list[VersionEntry] = field(default_factory=list)
    due: list[VersionEntry] = field(default_factory=list)
    folders: dict[str, Usage] = field(default_factory=dict)
    abandoned: int = 0
    released: set[str] = field(default_factory=set)  # The folders of the due versions.
    vocabulary_of: VersionEntry | None = None
    files: dict[str, int] = field(default_factory=dict)
    uploads: list[Upload] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Vacuum:
    def __init__(self, storage: Storage, keep: int, grace: timedelta) -> None:
        self._storage, self._keep, self._grace = storage, keep, grace
        # With no grace, a storage clock that runs ahead must not spare anything.
        self._stale_before = (now() - grace).timestamp() if grace else math.inf
        self._sweep = _Sweep()
        self._usage: Callable[[str], Usage] = cache(
            lambda folder: with_retries(partial(storage.usage, folder))
        )
        self._folders_by_build: dict[str, set[str]] = {}

    def next_state(self, state: DatasetState | None) -> DatasetState | None:
        """Work out the sweep, and return the record that must be committed before it."""
        if state is None:
            with_retries(self._check_never_committed)
        state = state or DatasetState(versions=[])
        self._sweep = sweep = self._sort_versions(state)
        sweep.vocabulary_of = with_retries(partial(self._vocabulary_to_keep, state, sweep))
        try:
            self._find_folders(sweep)
        except DatasetError:
            if with_retries(CommitLog(self._storage, DatasetState).head)[1] == state:
                raise
            return state  # Another vacuum deleted a version, so this record loses its race.
        with_retries(partial(self._find_leftovers, sweep))
        if not (sweep.expiring or sweep.due or sweep.folders):
            return None
        fence = now() - self._grace
        if state.vacuum_fence:  # A fence must never repeat, because keys depend on it.
            fence = max(fence, state.vacuum_fence + datetime.resolution)
        return state.model_copy(
            update={
                "versions": sweep.kept,
                "expired": sweep.waiting,
                "vacuum_fence": fence,
                "vocabulary_of": sweep.vocabulary_of,
            }
        )

    def make_room(self, log: CommitLog[DatasetState]) -> None:
        """Delete what is in no version, and then write the record that there was no room for."""
        with sweeping(self._storage) as may_delete:
            number, state = log.head()
            record, sweep = self.next_state(state), self._sweep
            if may_delete:
                self.delete(sparing=sweep.released)
            try:
                is_first = record is None or log.append(number + 1, record)
            except StorageError as error:
                raise StorageError(
                    f"{self._storage.root} has no room for the vacuum's record. A failed run's "
                    f"files go once the grace period is over: give {option('grace', '0')} if no "
                    "publish is running, or free a little space by hand."
                ) from error
        if not is_first:
            log.amend(self.next_state)

    def _vocabulary_to_keep(self, state: DatasetState, sweep: _Sweep) -> VersionEntry | None:
        """The ids that a rolled-back version gave out must reach the next publish."""
        staying = {entry.version for entry in (*sweep.kept, *sweep.waiting)}
        for entry in state.undone:
            folder = filenames.version_folder(entry.build)
            if any(self._storage.stat(f"{folder}/{name}") for name in filenames.ANY_VOCABULARY):
                return None if entry.version in staying else entry
        return None

    def _check_never_committed(self) -> None:
        storage = self._storage
        if not storage.stat(filenames.PROBE):
            published(storage, None)
        for folder in storage.subfolders(filenames.VERSIONS):
            if storage.stat(f"{folder}/{filenames.BUILD}"):
                raise DatasetError(
                    f"Nothing was deleted: {storage.url(folder)} looks like a version, but "
                    f"{storage.url(filenames.LOG)} is missing. Restore that, or publish again."
                )

    def _sort_versions(self, state: DatasetState) -> _Sweep:
        sweep, moment = _Sweep(), now()
        newest = {entry.version for entry in state.versions[-self._keep :]}
        for entry in state.versions:
            if entry.version in newest:
                sweep.kept.append(entry)
            elif tags := sorted(
                tag for tag, number in state.tags.items() if number == entry.version
            ):
                sweep.kept.append(entry)
                sweep.kept_for_tags[entry.version] = tuple(tags)
            else:
                sweep.expiring.append(entry.model_copy(update={"expired_at": moment}))
        for entry in sorted([*state.expired, *sweep.expiring], key=lambda e: e.version):
            is_due = (entry.expired_at or moment).timestamp() <= self._stale_before
            (sweep.due if is_due else sweep.waiting).append(entry)
        return sweep

    def _find_folders(self, sweep: _Sweep) -> None:
        storage = self._storage
        found = {
            folder
            for parent in self._not_linked(_FOLDERS, sweep)
            for folder in with_retries(partial(storage.subfolders, parent))
            if _OUR_FOLDER.fullmatch(folder)
        }
        if sweep.vocabulary_of:
            version = Version(storage, sweep.vocabulary_of)
            found.discard(version.folder)
            with suppress(DatasetError):  # Then no publish can inherit from it either.
                found -= with_retries(partial(_vocabulary_folders, version))
        unused = sorted(found - self._used_by(sweep.kept) - self._used_by(sweep.waiting, lax=True))
        sweep.released = released = self._used_by(sweep.due, lax=True)
        usages = ordered_map(self._usage, unused, storage.concurrency)
        for folder, usage in zip(unused, usages, strict=True):
            if not (usage.files or usage.written_at):
                continue  # Some S3 servers list a folder for a while after its last file went.
            if folder in released or usage.written_at <= self._stale_before:
                sweep.folders[folder] = usage
                sweep.abandoned += folder not in released and not folder.startswith(
                    filenames.REPORTS
                )

    def _used_by(self, entries: Iterable[VersionEntry], *, lax: bool = False) -> set[str]:
        """Return the versions' folders. With `lax`, a damaged version needs only its own."""
        folders: set[str] = set()
        for entry in entries:
            version = Version(self._storage, entry)
            try:
                if entry.build not in self._folders_by_build:
                    self._folders_by_build[entry.build] = with_retries(partial(_folders, version))
            except DatasetError as error:
                if not lax:
                    raise DatasetError(
                        f"Nothing was deleted, because version {entry.version} is damaged. {error} "
                        "Or roll back to a whole one, and let this expire with a lower "
                        f"{option('keep')}."
                    ) from error
            folders |= self._folders_by_build.get(entry.build, {version.folder})
        return folders

    def _find_leftovers(self, sweep: _Sweep) -> None:
        sweep.files = {
            file.key: file.size
            for folder in self._not_linked(_LOOSE, sweep)
            for file in self._storage.walk(folder)
            if _OUR_FILE.fullmatch(file.key) and Usage.of([file]).written_at <= self._stale_before
        }
        try:
            sweep.uploads = [
                upload
                for upload in self._storage.unfinished_uploads(f"{filenames.SHARDS}/")
                if _OUR_FOLDER.fullmatch(filenames.owning_folder(upload.key))
                and upload.written_at <= self._stale_before
            ]
        except StorageError as error:
            if error.transient:
                raise
            sweep.warnings.append(f"Unfinished uploads were not cleared. {error}")

    def _not_linked(self, folders: Iterable[str], sweep: _Sweep) -> Iterable[str]:
        for folder in folders:
            if self._storage.leads_elsewhere(folder):
                url = self._storage.url(folder)
                sweep.warnings.append(f"{url} is behind a symbolic link, so it was left alone.")
            else:
                yield folder

    def delete(self, sparing: Container[str] = ()) -> None:
        storage, sweep = self._storage, self._sweep
        steps = [
            *(partial(storage.abort_upload, upload) for upload in sweep.uploads),
            *(partial(storage.delete, key) for key in sweep.files),
            *(
                partial(storage.delete_folder, folder)
                for folder in sweep.folders
                if folder not in sparing
            ),
        ]
        for_each(with_retries, steps, min(storage.concurrency, 8))

    def result(self, dry_run: bool) -> VacuumResult:
        sweep, usages = self._sweep, self._sweep.folders.values()

        def numbers(entries: list[VersionEntry]) -> tuple[int, ...]:
            return tuple(entry.version for entry in entries)

        sizes = [*sweep.files.values(), *(usage.bytes for usage in usages)]
        sizes += [upload.bytes for upload in sweep.uploads]
        return VacuumResult(
            dry_run=dry_run,
            kept=numbers(sweep.kept),
            expired=numbers(sweep.expiring),
            waiting=numbers(sweep.waiting),
            deleted=numbers(sweep.due),
            abandoned=sweep.abandoned,
            uploads=len(sweep.uploads),
            files=len(sweep.files) + sum(usage.files for usage in usages),
            bytes=sum(sizes),
            warnings=(*sweep.warnings, *single_writer_warnings(self._storage)),
            kept_for_tags=sweep.kept_for_tags,
            reports=tuple(
                self._storage.url(f"{folder}/{filenames.REPORT}")
                for folder in sweep.folders
                if folder.startswith(filenames.REPORTS)
            ),
        )


def _folders(version: Version) -> set[str]:
    """Return the folders that hold the version's documents and data files."""
    paths = version.table(filenames.MANIFEST, ["path"])["path"]
    owners = pc.binary_join(pc.list_slice(pc.split_pattern(paths, "/", max_splits=2), 0, 2), "/")
    return {version.folder, *pc.unique(owners).to_pylist(), *_vocabulary_folders(version)}


def _vocabulary_folders(version: Version) -> set[str]:
    return {filenames.owning_folder(file.path) for file in shared_files(version)}
