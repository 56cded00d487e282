"""Names for the content of source files."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress

from xxhash import xxh3_128

from shardmill._errors import StorageError
from shardmill._threads import ordered_map, usable_cores
from shardmill.storage.base import BLOCK_BYTES, FileInfo, Storage
from shardmill.storage.local import LocalStorage
from shardmill.storage.locations import cache_folder
from shardmill.store.records import digest

# A file may change again within one tick of its filesystem's clock and keep its stamp.
_SETTLED_SECONDS = 2


def fingerprints(storage: Storage, files: Sequence[FileInfo]) -> dict[str, str]:
    """By key: the ETag where the storage gives one, else a hash of the content."""
    if not isinstance(storage, LocalStorage):
        tagged = {f.key: f"etag:{f.size}:" + f.stamp.strip('"') for f in files if f.is_etag}
        return tagged | _hashes(storage, [file for file in files if not file.is_etag])

    cache = _HashCache(storage.root)
    started = time.time()
    known = {file.key: found for file in files if (found := cache.get(file))}
    fresh = _hashes(storage, [file for file in files if file.key not in known])
    cache.save(
        {
            file.key: [file.stamp, fresh[file.key]]
            for file in files
            if file.key in fresh and is_settled(file, started)
        }
    )
    hashes = known | fresh
    # Through another storage, whose reads do not ask for this check in their turn.
    storage.rewrites.use_hashes(
        lambda now: (
            now.key not in hashes
            or _hashes(LocalStorage(storage.root), [now])[now.key] == hashes[now.key]
        )
    )
    return hashes


def is_settled(file: FileInfo, read_at: float) -> bool:
    """Tell whether what was read from a local file at that time may be remembered by its stamp."""
    return read_at - (file.changed_at or read_at) > _SETTLED_SECONDS


def user_cache() -> LocalStorage:
    return LocalStorage(str(cache_folder()))


def _hashes(storage: Storage, files: Sequence[FileInfo]) -> dict[str, str]:
    """A hash of the hashes of its blocks, so that one huge file keeps every core busy."""

    def hash_block(block: tuple[FileInfo, int]) -> tuple[str, bytes]:
        file, start = block
        data = storage.read_range(file.key, start, min(start + BLOCK_BYTES, file.size), file.stamp)
        return file.key, xxh3_128(data).digest()

    totals = {file.key: xxh3_128() for file in files}
    blocks = ((file, start) for file in files for start in range(0, file.size, BLOCK_BYTES))
    for key, block_hash in ordered_map(hash_block, blocks, usable_cores()):
        totals[key].update(block_hash)
    return {key: f"xxh3-blocks:{total.hexdigest()}" for key, total in totals.items()}


class _HashCache:
    """Hashes by stamp, in the user's cache folder. Losing it costs only time."""

    def __init__(self, source_root: str) -> None:
        self._storage = user_cache()
        self._key = f"hashes/{digest(source_root)}.json"
        self._entries: dict[str, list[str]] = {}
        with suppress(StorageError, ValueError, TypeError):
            self._entries = dict(json.loads(self._storage.read(self._key)))

    def get(self, file: FileInfo) -> str | None:
        match self._entries.get(file.key):
            case [file.stamp, str(found)]:
                return found
        return None

    def save(self, entries: dict[str, list[str]]) -> None:
        if entries:
            with suppress(StorageError):
                self._storage.write(self._key, json.dumps(self._entries | entries).encode())
