"""Comparing a version with what storage holds."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import DatasetError
from shardmill._threads import ordered_map, usable_cores
from shardmill.storage.base import FileInfo, Storage
from shardmill.store import filenames
from shardmill.store.listing import ABSENT, find_stored
from shardmill.store.packs import read_stored_files
from shardmill.store.versions import Version
from shardmill.store.vocabularies import shared_files


@dataclass(frozen=True)
class Fault:
    kind: Literal["missing", "altered", "extra"]
    url: str


def stored_sha256(storage: Storage, file: FileInfo) -> str:
    total = hashlib.sha256()
    for block in storage.read_blocks(file):
        total.update(block)
    return total.hexdigest()


def transfer_threads(*storages: Storage) -> int:
    return max(usable_cores(), *(storage.concurrency for storage in storages))


def verify(version: Version, advance: Callable[[int], None]) -> list[Fault]:
    """Check every file against its hash. `advance` is called with each data file's size."""
    storage, names = version.storage, ["path", "size", "sha256"]
    faults = _document_faults(version)
    try:
        files = read_stored_files(version, names)
        shared = [file.model_dump(include={*names}) for file in shared_files(version)]
    except DatasetError:
        return faults
    if shared:
        files = pa.concat_tables([files, pa.Table.from_pylist(shared, files.schema)])
    stored = find_stored(storage, version.entry.build, files["path"])
    folders = {key.rpartition("/")[0] for key in stored.others}

    def check(expected: tuple[dict[str, Any], int]) -> tuple[int, Fault | None]:
        (path, size, sha256), found = expected[0].values(), expected[1]
        folders.add(path.rpartition("/")[0])
        if found == ABSENT:
            return size, Fault("missing", storage.url(path))
        if found != size or stored_sha256(storage, FileInfo(path, size, "")) != sha256:
            return size, Fault("altered", storage.url(path))
        return size, None

    rows = (row for batch in files.to_batches(2**12) for row in batch.to_pylist())
    pairs = zip(rows, stored.sizes, strict=True)
    for size, fault in ordered_map(check, pairs, transfer_threads(storage)):
        advance(size)
        if fault:
            faults.append(fault)

    holds_data = pc.any(pc.starts_with(files["path"], f"{version.folder}/")).as_py()
    faults += _folder_faults(version, folders, holds_data=holds_data)
    extra = stored.others.keys() - {f"{version.folder}/{name}" for name in _documents(version)}
    return faults + [Fault("extra", storage.url(key)) for key in sorted(extra)]


def _folder_faults(version: Version, in_use: set[str], *, holds_data: bool) -> list[Fault]:
    """Check the empty folders too: torchvision takes each for a class, which shifts the labels."""
    found = version.storage.empty_folders(version.folder)
    if found is None:
        return []
    # The empty folders are made only where the data lies in the version's own folder.
    expected = {f"{version.folder}/{name}" for name in version.build.empty_folders if holds_data}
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
