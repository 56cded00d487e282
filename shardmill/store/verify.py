"""Comparing a version with what storage holds."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import DatasetError
from shardmill._threads import ordered_map, usable_cores
from shardmill.storage.base import FileInfo, Storage
from shardmill.store import filenames
from shardmill.store.packs import read_stored_files
from shardmill.store.versions import Version
from shardmill.store.vocabularies import shared_files

_MOST_RELISTED = 100_000  # Shared files of other partitions: 100 requests. `verify` checks all.
_MOST_LISTINGS = 16
_WORTH_A_LISTING = 100  # Files in a folder.


@dataclass(frozen=True)
class Fault:
    kind: Literal["missing", "altered", "extra"]
    url: str


def worth_listing(manifest: pa.Table, partitions: Collection[str]) -> pa.Table:
    """Return the files that a publish of `partitions` looks for in storage."""
    if len(manifest) <= _MOST_RELISTED:
        return manifest  # Early, since `pa.array` imports pandas, which slows a run with no work.
    is_own = pc.is_in(manifest["partition"], pa.array(partitions, pa.string()))
    is_shared = pc.starts_with(manifest["path"], f"{filenames.SHARDS}/")
    others = pc.sum(pc.and_not(is_shared, is_own)).as_py() or 0
    return manifest.filter(is_own) if others > _MOST_RELISTED else manifest


def stored_sizes(storage: Storage, build: str, paths: Sequence[str]) -> dict[str, int]:
    """Map each file in the build's folder, and in the folders that hold `paths`, to its size."""
    own = filenames.version_folder(build)
    owned = {own, *map(filenames.owning_folder, paths)}
    # One paged listing costs less than a request for each of many small folders.
    many_small = len(owned) > max(_MOST_LISTINGS, len(paths) / _WORTH_A_LISTING)
    listed = [own, filenames.SHARDS] if many_small and not storage.is_local else sorted(owned)

    def sizes(folder: str) -> dict[str, int]:
        return {
            f.key: f.size for f in storage.walk(folder) if filenames.owning_folder(f.key) in owned
        }

    found: dict[str, int] = {}
    for part in ordered_map(sizes, listed, storage.concurrency):
        found |= part
    return found


def stored_sha256(storage: Storage, file: FileInfo) -> str:
    total = hashlib.sha256()
    for block in storage.read_blocks(file):
        total.update(block)
    return total.hexdigest()


def transfer_threads(*storages: Storage) -> int:
    return max(usable_cores(), *(storage.concurrency for storage in storages))


def verify(version: Version, advance: Callable[[int], None]) -> list[Fault]:
    """Check every file against its hash. `advance` is called with each data file's size."""
    storage = version.storage
    faults = _document_faults(version)
    try:
        manifest = read_stored_files(version, ["path", "size", "sha256"]).to_pydict()
        for file in shared_files(version):
            for name, column in manifest.items():
                column.append(getattr(file, name))
    except DatasetError:
        return faults
    sizes = stored_sizes(storage, version.entry.build, manifest["path"])

    def check(expected: tuple[str, int, str]) -> tuple[int, Fault | None]:
        path, size, sha256 = expected
        if path not in sizes:
            return size, Fault("missing", storage.url(path))
        if sizes[path] != size or stored_sha256(storage, FileInfo(path, size, "")) != sha256:
            return size, Fault("altered", storage.url(path))
        return size, None

    rows = zip(manifest["path"], manifest["size"], manifest["sha256"], strict=True)
    for size, fault in ordered_map(check, rows, transfer_threads(storage)):
        advance(size)
        if fault:
            faults.append(fault)

    faults += _folder_faults(version, manifest["path"], sizes)
    known = {*manifest["path"], *(f"{version.folder}/{name}" for name in _documents(version))}
    return faults + [Fault("extra", storage.url(key)) for key in sorted(sizes.keys() - known)]


def _folder_faults(version: Version, data_files: list[str], stored: Iterable[str]) -> list[Fault]:
    """Check the empty folders too: torchvision takes each for a class, which shifts the labels."""
    found = version.storage.empty_folders(version.folder)
    if found is None:
        return []
    # The empty folders are made only where the data lies in the version's own folder.
    holds_data = any(path.startswith(f"{version.folder}/") for path in data_files)
    expected = {f"{version.folder}/{name}" for name in version.build.empty_folders if holds_data}
    in_use = {path.rpartition("/")[0] for path in (*data_files, *stored)}
    return [
        *(Fault("missing", version.storage.url(key)) for key in sorted(expected - found - in_use)),
        *(Fault("extra", version.storage.url(key)) for key in sorted(found - expected - in_use)),
    ]


def _documents(version: Version) -> Iterator[str]:
    yield from filenames.DOCUMENTS
    yield from version.own_documents  # Last, because listing them needs an intact build.json.


def _document_faults(version: Version) -> list[Fault]:
    faults = []
    for name in _documents(version):
        key = f"{version.folder}/{name}"
        file = version.storage.stat(key)
        if file is None:
            faults.append(Fault("missing", version.storage.url(key)))
        elif stored_sha256(version.storage, file) != version.expected_sha256(name):
            faults.append(Fault("altered", version.storage.url(key)))
        if faults and name == filenames.BUILD:
            break  # Without build.json, the other documents' hashes are unknown.
    return faults
