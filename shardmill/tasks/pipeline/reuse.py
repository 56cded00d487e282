"""Make one part: from a killed run's receipt, from the newest version, or from its source."""

import json
import threading
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from posixpath import dirname
from typing import Any

import pyarrow as pa

from shardmill._errors import DatasetError, StorageError
from shardmill._spelling import option
from shardmill._threads import for_each
from shardmill.storage.base import FileInfo, MissingFileError, Storage
from shardmill.store import filenames
from shardmill.store.manifest import decode_table, encode_table, with_schema
from shardmill.store.packs import is_packed, stored_files
from shardmill.store.records import FORMAT_VERSION, digest
from shardmill.tasks.model.gaps import blaming
from shardmill.tasks.model.libraries import libraries
from shardmill.tasks.model.parts import Part, PartRows, Rejection
from shardmill.tasks.pipeline.processes import Processes


class Cores(threading.Semaphore):
    """Lets only as many parts convert as there are cores, while the others wait for the disk.

    Parts that shared the cores evenly would all end at once, and then all wait at once. A cluster
    has its own limit on tasks, so there this does nothing.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return nullcontext, ()


@dataclass(frozen=True)
class Job:
    """The task that makes one part."""

    part: Part
    dataset: Storage
    schema: pa.Schema  # Of its rows in the manifest.
    earlier: PartRows | None  # The same rows in the newest version.
    by_reference: bool  # Whether the new version may refer to `earlier`'s files.
    rebuild: bool
    turn: AbstractContextManager[Any]  # Held while it converts, and not while it is flushed.
    processes: Processes
    has_receipt: bool = False  # Whether an earlier attempt finished this part.

    @property
    def verb(self) -> str:
        if self.rebuild or not (self.earlier or self.has_receipt):
            return "convert"
        return "copy" if self.earlier and not self.by_reference else "reuse"

    @property
    def name(self) -> str:
        return self.part.span.task_name(self.verb)

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        return self.part.conversion.source_file if self.part.conversion else None

    def run(self) -> "Outcome":
        return run_job(self)


@dataclass(frozen=True)
class Outcome:
    rows: PartRows
    converted: bool


def run_job(job: Job) -> Outcome:
    if not job.rebuild and (rows := _reuse(job)) is not None:
        return Outcome(rows, converted=False)
    if job.part.conversion is None:
        span = job.part.span
        raise DatasetError(
            f"Files of {span.shard} in partition {span.partition!r} are missing or damaged in the "
            f"newest version of {job.dataset.root}. Publish that partition again with "
            f"{option('rebuild', True)}. What this run converted is kept, so do that even if this "
            "run was itself mending one."
        )
    with job.turn, blaming(job.part.span.partition):
        rows = job.processes.run(job.part.conversion)
    if rows.reusable:
        _write_receipt(job, rows)
    return Outcome(rows, converted=True)


def _reuse(job: Job) -> PartRows | None:
    if job.earlier and job.by_reference and is_stored(job.dataset, job.earlier):
        return job.earlier
    # Never a reference to a receipt's files: they are in no version, so a vacuum may take them.
    for earlier in (read_receipt(job), None if job.by_reference else job.earlier):
        if earlier is not None and (rows := job.part.target.reuse(earlier)) is not None:
            if rows is not earlier:
                _write_receipt(job, rows)
            return rows
    return None


def is_stored(dataset: Storage, rows: PartRows) -> bool:
    """Whether the files of a part in a shared folder are all there, with their sizes."""
    sizes = dict(zip(*stored_files(rows.files, ["path", "size"]).to_pydict().values(), strict=True))
    if len(sizes) == 1 or is_packed(rows.files):
        found = [file for file in map(dataset.stat, sizes) if file]
    else:
        found = [file for folder in {*map(dirname, sizes)} for file in dataset.walk(folder)]
    return sizes.items() <= {file.key: file.size for file in found}.items()


def with_receipts(dataset: Storage, jobs: Sequence[Job]) -> list[Job]:
    """Mark the jobs that an earlier attempt finished, so that their tasks are named for reuse."""
    keys = {file.key for file in dataset.walk(filenames.RECEIPTS)} if jobs else set()
    return [replace(job, has_receipt=bool(keys) and _receipt_key(job.part) in keys) for job in jobs]


def discard_receipts(dataset: Storage, jobs: Sequence[Job], others: Iterable[str]) -> None:
    keys = [*(_receipt_key(job.part) for job in jobs), *others]
    with suppress(StorageError):  # The version is committed, and a stray receipt is harmless.
        for_each(dataset.delete, keys, dataset.concurrency)


def _receipt_key(part: Part) -> str:
    # Named by content, so it cannot outlive a changed input.
    name = digest(part.span.key, part.variant, libraries())
    return f"{filenames.RECEIPTS}/v{FORMAT_VERSION}-{name}-{part.span.index:05d}.parquet"


def _write_receipt(job: Job, rows: PartRows) -> None:
    job.dataset.sync()  # A power cut must not leave the receipt without its files.
    table = rows.files.replace_schema_metadata({"rejected": json.dumps(list(rows.rejected))})
    job.dataset.write(_receipt_key(job.part), encode_table(table))


def read_receipt(job: Job) -> PartRows | None:
    try:
        table = decode_table(job.dataset.read(_receipt_key(job.part)))
        rejected = [Rejection(*item) for item in json.loads(table.schema.metadata[b"rejected"])]
    except (MissingFileError, pa.ArrowException, OSError, ValueError, TypeError, KeyError):
        return None  # A damaged receipt only costs a conversion.
    return PartRows(with_schema(table, job.schema), rejected)
