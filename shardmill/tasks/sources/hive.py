"""The habits of Hive and Spark: `key=value` folders, and the markers of a finished job."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from shardmill._errors import StorageError
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.locations import open_storage
from shardmill.tasks.sources.compression import compression_of

SPARK_AT_WORK = "_temporary"  # The folder of a job that has not finished.
SUCCESS = "_SUCCESS"

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PART = re.compile(r"part-([mr]-)?[0-9]{5}.*|[0-9]{6}_[0-9]+(\..*)?")
_MOST_BYTES_OF_NOTHING = 32  # An empty gzip file has 20.


def folder_columns(folder: str) -> dict[str, str | None]:
    """Return the value that each `key=value` segment gives its column."""
    pairs = (segment.partition("=") for segment in folder.split("/"))
    return {
        unquote(key): None if value in ("", _NULL) else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def folders_above(storage: Storage) -> Iterator[Storage]:
    """If this folder is a `key=value` one, yield each folder above it up to its table's root."""
    above = storage.root.rstrip("/")
    while folder_columns(posixpath.basename(above)):
        yield open_storage(storage.locate(above := posixpath.dirname(above)))


def find_above(storage: Storage, name: str) -> FileInfo | None:
    with suppress(StorageError):  # Reading a source takes no permission on the folders above it.
        return next(filter(None, (above.stat(name) for above in folders_above(storage))), None)
    return None


def empty_parts(storage: Storage, files: list[FileInfo]) -> set[str]:
    """Find the parts of tasks that had no rows. Without its job's marker, one may be damaged."""
    small = [file for file in files if file.size <= _MOST_BYTES_OF_NOTHING]
    parts = [file for file in small if _PART.fullmatch(posixpath.basename(file.key))]
    markers = {file.key for file in files if file.key.endswith(SUCCESS)} if parts else set()

    def is_finished(key: str) -> bool:
        *folders, _ = key.split("/")
        places = ("/".join([*folders[:depth], SUCCESS]) for depth in range(len(folders) + 1))
        return any(place in markers or storage.stat(place) for place in places) or bool(
            find_above(storage, SUCCESS)
        )

    return {file.key for file in parts if _is_empty(storage, file) and is_finished(file.key)}


def _is_empty(storage: Storage, file: FileInfo) -> bool:
    data = storage.read_range(file.key, 0, file.size)
    with suppress(OSError, pa.ArrowException):
        compression = compression_of(file.key, data)
        return not pa.input_stream(pa.py_buffer(data), compression).read(1)
    return False
