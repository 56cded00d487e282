"""Long tables that lie in temporary files, so that only the pages in use take memory."""

import mmap
import tempfile
from collections.abc import Iterable
from itertools import chain
from weakref import WeakSet

import pyarrow as pa

from shardmill._errors import StorageError

ROWS = 2**17  # A table with fewer stays in memory.

_mapped: WeakSet[mmap.mmap] = WeakSet()


def spilled(tables: Iterable[pa.Table]) -> pa.Table:
    """Join tables into one that lies in a file. The file has no name, and goes with the table."""
    rest = iter(tables)
    first = next(rest)
    try:
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, first.schema) as writer:
                for table in chain([first], rest):
                    writer.write_table(table)
            file.flush()
            _mapped.add(data := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise StorageError(
            f"The manifest cannot be kept in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with more room."
        ) from error
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def release_pages() -> None:
    """Give back the memory that a pass over spilled tables took. They stay readable."""
    if not (maps := [*_mapped]):
        return
    for data in maps:
        data.madvise(mmap.MADV_DONTNEED)
    pa.default_memory_pool().release_unused()
