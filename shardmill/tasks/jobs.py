"""Making one part: from a killed run's receipt, from the newest version, or from the source."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from shardmill._errors import StorageError
from shardmill._threads import for_each
from shardmill.store import layout
from shardmill.store.manifest import decode_table, encode_table
from shardmill.store.records import FORMAT_VERSION
from shardmill.store.storage import MissingFileError, Storage
from shardmill.tasks.kind import Part, PartRows, Rejection, Span


@dataclass(frozen=True)
class Job:
    part: Part
    dataset: Storage
    earlier: PartRows | None  # The same rows in the newest version.
    rebuild: bool

    @property
    def name(self) -> str:
        span = self.part.span
        shard = f"{span.partition} {span.shard}".strip()
        return f"{shard} rows {span.start}-{span.stop - 1}"


@dataclass(frozen=True)
class Outcome:
    rows: PartRows
    converted: bool


def run_job(job: Job) -> Outcome:
    candidates = () if job.rebuild else (_read_receipt(job), job.earlier)
    for earlier in candidates:
        if earlier is not None and (rows := job.part.adopt(earlier)) is not None:
            if rows is not earlier:
                _write_receipt(job, rows)
            return Outcome(rows, converted=False)
    rows = job.part.convert()
    if rows.reusable:
        _write_receipt(job, rows)
    return Outcome(rows, converted=True)


def discard_receipts(dataset: Storage, jobs: Sequence[Job]) -> None:
    with suppress(StorageError):  # The version is committed, and a stray receipt is harmless.
        for_each(dataset.delete, (_receipt_key(job.part.span) for job in jobs), dataset.concurrency)


def _receipt_key(span: Span) -> str:
    # Named by content, so it cannot outlive a changed input.
    return f"{layout.RECEIPTS}/v{FORMAT_VERSION}-{span.key}-{span.index:05d}.parquet"


def _write_receipt(job: Job, rows: PartRows) -> None:
    job.dataset.sync()  # A power cut must not leave the receipt without its files.
    table = rows.files.replace_schema_metadata({"rejected": json.dumps(list(rows.rejected))})
    job.dataset.write(_receipt_key(job.part.span), encode_table(table))


def _read_receipt(job: Job) -> PartRows | None:
    try:
        table = decode_table(job.dataset.read(_receipt_key(job.part.span)))
        rejected = [Rejection(*item) for item in json.loads(table.schema.metadata[b"rejected"])]
    except (MissingFileError, pa.ArrowException, OSError, ValueError, TypeError, KeyError):
        return None  # A damaged receipt only costs a conversion.
    return PartRows(table.replace_schema_metadata(), rejected)
