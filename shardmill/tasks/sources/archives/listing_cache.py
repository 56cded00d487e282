"""Each tar's members, in the user's cache folder: listing a tar means reading all of it."""

import time
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
from xxhash import xxh3_128

from shardmill._errors import StorageError
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.records import digest
from shardmill.tasks.sources.fingerprints import is_settled, user_cache

_REVISION = 1  # Raise this when the same tar gives another table.
_SEAL_BYTES = 16


def remembered(storage: Storage, file: FileInfo, make: Callable[[], pa.Table]) -> pa.Table:
    """Return the table that `make` gave for this very file, or call it. A loss costs only time."""
    cache, key = user_cache(), f"tars/{digest(storage.url(file.key))}.arrow"

    def seal(data: memoryview) -> bytes:
        hashed = xxh3_128(digest(_REVISION, file.size, file.stamp).encode())
        hashed.update(data)
        return hashed.digest()

    with suppress(StorageError):
        stored = memoryview(cache.read(key))
        if stored[:_SEAL_BYTES] == seal(stored[_SEAL_BYTES:]):
            return pa.ipc.open_stream(stored[_SEAL_BYTES:]).read_all()
    started = time.time()
    table = make()
    if file.is_etag or (storage.is_local and is_settled(file, started)):
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        data = memoryview(sink.getvalue())
        with suppress(StorageError):
            cache.write(key, seal(data) + data)
    return table
