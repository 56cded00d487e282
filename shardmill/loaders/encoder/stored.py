"""What an encoder is made of, from a version or from a file of its own.

    "shardmill encoder\\n" | the header's size, u64 | the header, JSON | slots | heap | SHA-256

The header is padded with spaces, so that the hash table's slots are aligned when they are mapped.
"""

import hashlib
import mmap
import struct
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill._errors import DatasetError, UsageError
from shardmill.features.id_columns import FIRST_ID, IdColumn, vocabularies
from shardmill.features.numbering import seeds_of
from shardmill.features.segments import load_table
from shardmill.formats.hash_table import HashTable, Keys
from shardmill.formats.mapped import in_temporary_file
from shardmill.storage.base import BLOCK_BYTES, FileInfo, Storage
from shardmill.store import filenames
from shardmill.store.records import Document, decode
from shardmill.store.versions import Version
from shardmill.store.vocabularies import vocabularies_of

_MAGIC = b"shardmill encoder\n"
_HEAD = struct.Struct(f"<{len(_MAGIC)}sQ")
_ALIGNMENT = 64
_CHECKSUM_BYTES = 32


class Stored(NamedTuple):
    version: int
    metadata: dict[str, Any]
    table: HashTable  # In a vocabulary that is numbered from 0, each id is stored 2 higher.


class _Header(Document):
    newest_format: ClassVar[int] = 1

    version: int
    metadata: dict[str, Any]
    slots: int


def id_columns_of(metadata: Mapping[str, Any]) -> list[IdColumn]:
    if metadata["rules"]["ids"] == "counted":
        return [IdColumn(**c) for c in metadata["columns"] if c["role"] == "categorical"]
    lengths = enumerate(metadata["hotness_per_table"], 1)
    return [IdColumn(name=f"C{n}", length=length, vocabulary=f"C{n}") for n, length in lengths]


def from_version(version: Version) -> Stored:
    if "rules" not in version.metadata:
        raise UsageError(
            f"{version.ref} is of kind {version.build.kind}, and an encoder is for click logs."
        )
    names, table = vocabularies(id_columns_of(version.metadata)), HashTable.empty(0, 0)
    if counted := vocabularies_of(version):
        table = load_table(version.storage, counted.segments, names, in_temporary_file)
    elif filenames.VOCABULARY in version.own_documents:
        file = pq.ParquetFile(pa.BufferReader(version.document(filenames.VOCABULARY)))
        rows = file.metadata.num_rows
        table = HashTable.empty(rows, 16 * rows, in_temporary_file)
        for batch in file.iter_batches(use_threads=False):
            keys = Keys.of(batch["key"].cast(pa.int64()), np.array(batch["column"], np.int32))
            table.add(
                keys, keys.hashes(seeds_of(names)), np.array(batch["id"], np.int64) + FIRST_ID
            )
    return Stored(version.number, version.metadata, table)


def to_file(stored: Stored, storage: Storage, key: str) -> None:
    slots, heap = stored.table.slots.view(np.uint8), stored.table.heap
    header = _Header(version=stored.version, metadata=stored.metadata, slots=len(slots)).encode()
    header += b" " * (-(_HEAD.size + len(header)) % _ALIGNMENT)
    checksum = hashlib.sha256()
    with storage.writer(key) as append:
        for data in (_HEAD.pack(_MAGIC, len(header)) + header, slots.data, heap.data):
            for start in range(0, len(data), BLOCK_BYTES):
                checksum.update(block := memoryview(data)[start : start + BLOCK_BYTES])
                append(block)
        append(checksum.digest())


def from_file(storage: Storage, file: FileInfo) -> Stored:
    url, end = storage.root, file.size - _CHECKSUM_BYTES
    head = storage.read_range(file.key, 0, min(file.size, _HEAD.size), file.stamp)
    if len(head) < _HEAD.size or not head.startswith(_MAGIC):
        raise DatasetError(f"{url} is not an encoder. Give a dataset, or a file that `save` wrote.")
    damaged = DatasetError(f"{url} is damaged or cut short. Copy it again, or save it again.")
    if (start := _HEAD.size + _HEAD.unpack(head)[1]) > end:
        raise damaged
    header = decode(_Header, storage.read_range(file.key, _HEAD.size, start, file.stamp), url)
    if storage.is_local:
        with open(url, "rb") as opened:
            data = np.frombuffer(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    else:
        [data] = in_temporary_file([file.size])
    # The kernels check no bounds. Reading, unlike the map, adds no pages to the process.
    checksum = hashlib.sha256()
    for at, block in _blocks(storage, file, end):
        checksum.update(block)
        if not storage.is_local:
            data[at : at + len(block)] = np.frombuffer(block, np.uint8)
    if checksum.digest() != storage.read_range(file.key, end, file.size, file.stamp):
        raise damaged
    slots, heap = data[start : start + header.slots], data[start + header.slots : end]
    return Stored(
        header.version, header.metadata, HashTable(slots.view(np.int64), heap, 0, len(heap))
    )


def _blocks(storage: Storage, file: FileInfo, end: int) -> Iterator[tuple[int, bytes]]:
    """The stamp refuses a file that was replaced after it was first looked at."""
    for at in range(0, end, BLOCK_BYTES):
        yield at, storage.read_range(file.key, at, min(at + BLOCK_BYTES, end), file.stamp)
