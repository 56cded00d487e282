"""Look a version's files up in storage, in a few listings and with no object for each file."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._threads import for_each
from shardmill.storage.base import Storage
from shardmill.store import filenames

ABSENT = -1

_MOST_RELISTED = 100_000  # Shared files of other partitions: 100 requests. `verify` checks all.
_MOST_LISTINGS = 16
_WORTH_A_LISTING = 100  # Files in a folder.
_AT_ONCE = 2**12


class Stored(NamedTuple):
    sizes: NDArray[np.int64]  # Of each file that was asked for, or `ABSENT`.
    others: dict[str, int]  # The size of every other file in their folders, and in the build's.


def worth_listing(manifest: pa.Table, partitions: Collection[str]) -> pa.Table:
    """Return the files that a publish of `partitions` looks for in storage."""
    if len(manifest) <= _MOST_RELISTED:
        return manifest  # Early, since `pa.array` imports pandas, which slows a run with no work.
    is_own = pc.is_in(manifest["partition"], pa.array(partitions, pa.string()))
    is_shared = pc.starts_with(manifest["path"], f"{filenames.SHARDS}/")
    others = pc.sum(pc.and_not(is_shared, is_own)).as_py() or 0
    return manifest.filter(is_own) if others > _MOST_RELISTED else manifest


def find_stored(storage: Storage, build: str, paths: pa.ChunkedArray) -> Stored:
    owned = {own := filenames.version_folder(build)}

    def hashes() -> Iterator[int]:
        for start in range(0, len(paths), _AT_ONCE):
            some = paths.slice(start, _AT_ONCE).to_pylist()
            owned.update(map(filenames.owning_folder, some))
            yield from map(hash, some)

    # Paths are matched by their 64-bit hashes.
    wanted, places = np.unique(np.fromiter(hashes(), np.int64, len(paths)), return_inverse=True)
    sizes, others = np.full(len(wanted), ABSENT), {}

    def look_in(folder: str) -> None:
        files = storage.walk(folder)
        while some := [*islice(files, _AT_ONCE)]:
            keys = np.array([hash(file.key) for file in some])
            at = np.searchsorted(wanted, keys)
            is_wanted = at < np.searchsorted(wanted, keys, side="right")
            sizes[at[is_wanted]] = np.array([file.size for file in some])[is_wanted]
            for file in map(some.__getitem__, np.flatnonzero(~is_wanted)):
                if filenames.owning_folder(file.key) in owned:
                    others[file.key] = file.size

    # One paged listing costs less than a request for each of many small folders.
    many_small = len(owned) > max(_MOST_LISTINGS, len(paths) / _WORTH_A_LISTING)
    listed = [own, filenames.SHARDS] if many_small and not storage.is_local else sorted(owned)
    for_each(look_in, listed, storage.concurrency)
    return Stored(sizes[places], others)
