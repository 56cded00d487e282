"""The id of each key: a version's vocabulary.parquet.

A version keeps the ids of earlier ones, even rolled-back ones. Each partition then adds its new
keys, in ascending order.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill._errors import DatasetError, StorageError
from shardmill.formats import key_tables
from shardmill.formats.key_tables import ERASED, Keys, KeyTable
from shardmill.storage.base import HashedSink, MissingFileError, PinnedFile, Storage
from shardmill.store import filenames
from shardmill.store.records import sha256
from shardmill.tasks.clicks.scan import read_scan

_SCHEMA = pa.schema([("column", pa.int32()), ("id", pa.int32()), ("key", pa.int32())])
_GROUP_ROWS = 2**22

_loading = threading.Lock()
_on_this_worker: dict[str, KeyTable] = {}  # The last one that a task from elsewhere asked for.


@dataclass
class Vocabulary:
    dataset: Storage
    folder: str
    sha256: str
    modulo: int
    columns: int
    _tables: dict[str, KeyTable] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self.dataset, self.folder, self.sha256, self.modulo, self.columns)

    @property
    def key(self) -> str:
        return f"{self.folder}/{filenames.VOCABULARY}"

    def sizes(self) -> list[int]:
        if (file := self.dataset.stat(self.key)) is None:
            raise self._damaged("is missing")
        try:
            return _sizes(pq.ParquetFile(PinnedFile(self.dataset, file)), self.columns)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged("was altered") from error

    def ids(self, keys: NDArray[np.int64], rows: int) -> NDArray[np.int64]:
        with _loading:
            if self.sha256 not in self._tables:
                self._tables.clear()
                self._tables[self.sha256] = KeyTable(self.sizes(), self.modulo, self.keys())
            table = self._tables[self.sha256]
        return table.ids(keys)

    def keys(self) -> Iterator[Keys]:
        """Yield each column's keys in the order of their ids."""
        file = self.open()
        return (_joined(_stored_keys(file, column)) for column in range(self.columns))

    def extends(self, other: "Vocabulary") -> bool:
        """Tell whether every id of `other` has the same key here."""
        columns = zip(self.keys(), other.keys(), strict=True)
        return all(np.array_equal(own[: len(theirs)], theirs) for own, theirs in columns)

    def open(self) -> pq.ParquetFile:
        try:
            data = self.dataset.read(self.key)
        except MissingFileError as error:
            raise self._damaged("is missing") from error
        if sha256(data) != self.sha256:
            raise self._damaged("was altered")
        return pq.ParquetFile(pa.BufferReader(data))

    def _damaged(self, problem: str) -> DatasetError:
        return DatasetError(
            f"{self.dataset.url(self.key)} {problem}, so ids cannot be given as before. "
            "Restore it from a backup, or roll back to a version that has its own."
        )


def _on_worker(
    dataset: Storage, folder: str, content: str, modulo: int, columns: int
) -> Vocabulary:
    return Vocabulary(dataset, folder, content, modulo, columns, _on_this_worker)


def extend(
    parent: Vocabulary | None,
    scans: Sequence[Sequence[str]],
    dataset: Storage,
    folder: str,
    modulo: int,
    columns: int,
) -> str:
    """Store the vocabulary in `folder`, and return its hash. `scans` has each partition's keys."""
    key = f"{folder}/{filenames.VOCABULARY}"
    stored = parent.open() if parent else None
    added = _new_keys(stored, scans, dataset, modulo, columns) if any(scans) else []
    if parent and not any(added):
        dataset.copy(parent.key, key)
        return parent.sha256
    pieces = (
        [*_stored_keys(stored, at), *(added.pop(0) if added else ())] for at in range(columns)
    )
    return store(dataset, folder, map(_joined, pieces))


def store(dataset: Storage, folder: str, columns: Iterable[Keys]) -> str:
    """Write each column's keys, which are in the order of their ids, and return the file's hash."""
    with dataset.writer(f"{folder}/{filenames.VOCABULARY}") as append:
        sink = HashedSink(append)
        options = {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}
        with pq.ParquetWriter(sink, _SCHEMA, compression="zstd", **options) as writer:
            for column, keys in enumerate(columns):
                for start in range(0, len(keys), _GROUP_ROWS):
                    some = keys[start : start + _GROUP_ROWS]
                    ids = np.arange(start, start + len(some), dtype=np.int32)
                    cells = pa.array(
                        some, mask=erased if (erased := some == ERASED).any() else None
                    )
                    group = pa.table([np.full_like(some, column), ids, cells], _SCHEMA)
                    writer.write_table(group, _GROUP_ROWS)
    return sink.hash.hexdigest()


def _new_keys(
    stored: pq.ParquetFile | None,
    scans: Sequence[Sequence[str]],
    dataset: Storage,
    modulo: int,
    columns: int,
) -> list[list[Keys]]:
    known = key_tables.empty_set(columns, modulo)
    for column in range(columns):
        for keys in _stored_keys(stored, column):
            key_tables.add_keys(
                known[column : column + 1], keys[keys != ERASED, None].astype(np.int64)
            )
    added: list[list[Keys]] = [[] for _ in range(columns)]
    for partition in scans:
        fresh = key_tables.empty_set(columns, modulo)
        for key in partition:
            if (found := read_scan(dataset, key)) is None:
                # Another run with this source may have committed, and cleared it away.
                raise StorageError(f"{dataset.url(key)} is gone. Run again.", transient=True)
            key_tables.add_words(known, fresh, *found[1:])
        for column, keys_so_far in enumerate(added):
            keys_so_far.extend(key_tables.keys_in(fresh[column]))
    return added


def _joined(pieces: Iterable[Keys]) -> Keys:
    return np.concatenate([np.empty(0, np.int32), *pieces])


def _groups(file: pq.ParquetFile) -> Iterator[tuple[int, int, int]]:
    """Yield each row group's number, its one column, and its rows."""
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        yield number, group.column(0).statistics.min, group.num_rows


def _sizes(file: pq.ParquetFile, columns: int) -> list[int]:
    sizes = [0] * columns
    for _, column, rows in _groups(file):
        sizes[column] += rows
    return sizes


def _stored_keys(file: pq.ParquetFile | None, wanted: int) -> Iterator[Keys]:
    for number, column, _ in _groups(file) if file else ():
        if file and column == wanted:
            keys = file.read_row_group(number, ["key"], use_threads=False)["key"]
            yield (keys.fill_null(ERASED) if keys.null_count else keys).to_numpy()
