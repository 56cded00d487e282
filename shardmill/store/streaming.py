"""Reading a version's tables a batch at a time, for tables that are too large to hold whole."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.store import filenames
from shardmill.store.versions import Version

_MANIFEST_BATCH_ROWS = 2**17
_CARRIED_BATCH_ROWS = 2**12  # A carried value may be as large as a mask.


def stream_split(
    version: Version, name: str, split: str, columns: Sequence[str], scratch: Path | None
) -> Iterator[pa.Table]:
    """Yield a split's rows of the manifest, or of a table that is row for row with the manifest.

    A column that the table lacks is all nulls. `scratch` is a folder for a temporary copy of the
    compressed table. Without one, that copy is in memory.
    """
    with _opened(version, filenames.MANIFEST, scratch) as manifest:
        wanted = _rows_of(manifest, split)
        if name == filenames.MANIFEST:
            yield from _read(manifest, wanted, columns, _MANIFEST_BATCH_ROWS)
            return
    with _opened(version, name, scratch) as file:
        yield from _read(file, wanted, columns, _CARRIED_BATCH_ROWS)


@contextmanager
def _opened(version: Version, name: str, scratch: Path | None) -> Iterator[pq.ParquetFile]:
    if scratch and (file := version.storage.stat(f"{version.folder}/{name}")):
        with tempfile.TemporaryFile(dir=scratch) as copy:
            total = hashlib.sha256()
            for block in version.storage.read_blocks(file):
                total.update(block)
                copy.write(block)
            if total.hexdigest() == version.expected_sha256(name):
                yield pq.ParquetFile(copy, buffer_size=2**20, pre_buffer=False)
                return
    # `document` also explains a table that is missing or altered.
    yield pq.ParquetFile(pa.BufferReader(version.document(name)))


def _rows_of(manifest: pq.ParquetFile, split: str) -> range:
    counts: Counter[str] = Counter()  # In order of first appearance.
    for batch in manifest.iter_batches(columns=["split"], use_threads=False):
        for item in batch["split"].value_counts().to_pylist():
            counts[item["values"]] += item["counts"]
    first = sum([*counts.values()][: [*counts].index(split)])
    return range(first, first + counts[split])


def _read(
    file: pq.ParquetFile, wanted: range, columns: Sequence[str], batch_rows: int
) -> Iterator[pa.Table]:
    stored, at = file.schema_arrow.names, 0
    present = [name for name in columns if name in stored]
    for batch in file.iter_batches(batch_rows, columns=present, use_threads=False):
        start, stop = max(wanted.start - at, 0), min(wanted.stop - at, len(batch))
        if start < stop:
            rows = batch.slice(start, stop - start)
            yield pa.table({n: rows[n] if n in stored else pa.nulls(len(rows)) for n in columns})
        if (at := at + len(batch)) >= wanted.stop:
            return
