"""Find and open Parquet files, whatever their columns, and explain the damaged ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill._errors import ShardmillError, SourceError
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.store import filenames
from shardmill.tasks.sources.compression import without_compression
from shardmill.tasks.sources.documents import what_it_is
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet_footers import checked_group

_READ_BYTES = 4 * 2**20
_MAGIC = b"PAR1"
_MOST_TRIED = 3


def parquet_keys(listing: FileListing) -> list[str]:
    """Return the Parquet files of a source, apart from the tables that shardmill itself wrote."""
    ours = {filenames.VOCABULARY}  # An export has it.
    if filenames.BUILD in listing.files:  # The source is a version's folder.
        ours |= {*filenames.DOCUMENTS, *filenames.IMAGE_TABLES}
    keys = [key for key in listing.files if key.lower().endswith((".parquet", ".parq", ".pq"))]
    keys = [key for key in keys if key not in ours]
    if listing.is_one_file and not keys:  # Such as a blob of the Hub's cache.
        [file] = listing.files.values()
        head = listing.storage.read_range(file.key, 0, min(file.size, len(_MAGIC)))
        return [file.key] if head == _MAGIC and not is_csv(file.key) else []
    return keys


def is_csv(key: str) -> bool:
    return without_compression(key).lower().endswith((".csv", ".tsv"))


def first_schema(listing: FileListing, keys: Sequence[str]) -> tuple[str, pa.Schema]:
    """Return the URL and the schema of the first file whose footer can be read."""
    errors = []
    for key in keys[:_MOST_TRIED]:
        try:
            with explained(listing.storage, listing.files[key]):
                schema = open_parquet(listing.storage, listing.files[key]).schema_arrow
                return listing.url(key), schema
        except SourceError as error:
            errors.append(error)
    raise errors[0]


def open_parquet(
    storage: Storage, file: FileInfo, buffer_bytes: int = _READ_BYTES, **options: Any
) -> pq.ParquetFile:
    # Without a buffer size, pyarrow reads a row group's whole column at once.
    return pq.ParquetFile(
        PinnedFile(storage, file),
        buffer_size=buffer_bytes,
        pre_buffer=False,
        page_checksum_verification=True,
        **options,
    )


@contextmanager
def explained(
    storage: Storage, file: FileInfo, row: Callable[[], int] | None = None
) -> Iterator[None]:
    """Turn pyarrow's errors into a `SourceError`. `row` tells how far the reading got."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        if isinstance(error, ShardmillError):
            raise
        url, reason = storage.url(file.key), str(error).strip().split("\n")[0].rstrip(".")
        if isinstance(error, MemoryError):
            problem = "is damaged, or has a page that does not fit in memory"
        elif row is not None:
            problem = f"is damaged at or after row {row()} ({reason})"
        else:
            problem = _why_unreadable(storage, file) or f"is damaged ({reason})"
        raise SourceError(f"{url} {problem}. Copy or download it again.") from error


def _why_unreadable(storage: Storage, file: FileInfo) -> str | None:
    if found := what_it_is(storage, file):
        return found
    head = storage.read_range(file.key, 0, min(file.size, 12))
    if not head.startswith(_MAGIC):
        return f"is not Parquet: it starts with {head!r}"
    if storage.read_range(file.key, file.size - 4, file.size) != _MAGIC:
        return f"is cut short: it ends after {file.size:,} bytes, without a Parquet footer"
    return None


def check_count(url: str, found: int, expected: int) -> None:
    if found != expected:
        raise SourceError(
            f"{url} holds {found:,} rows, but its footer counts {expected:,}. "
            "The file is damaged: copy it again."
        )


def leaves(parquet: pq.ParquetFile, name: str) -> list[int]:
    """Return the numbers of the file's physical columns that make up the column `name`."""
    return [at for at, path in enumerate(parquet.reader.column_paths) if path[0] == name]


def column_reads(
    parquet: pq.ParquetFile,
    groups: Iterable[int],
    names: Sequence[str],
    buffer_bytes: int = _READ_BYTES,
) -> tuple[int, int]:
    """Estimate the requests and bytes that reading these columns of these row groups takes."""
    numbers = [number for name in names for number in leaves(parquet, name)]
    found = (checked_group(parquet, group, names) for group in groups)
    chunks = (group.column(number) for group in found for number in numbers)
    sizes = [chunk.total_compressed_size for chunk in chunks]
    return 1 + sum(-(-size // buffer_bytes) for size in sizes), sum(sizes)
