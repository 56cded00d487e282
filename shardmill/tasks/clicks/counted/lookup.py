"""The ids of a version's keys, for the parts that are converted."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shardmill._errors import DatasetError
from shardmill.features.id_columns import IdColumn
from shardmill.features.numbering import ColumnKeys, Numbering
from shardmill.features.segments import load_table
from shardmill.formats.hash_table import HashTable, Ints
from shardmill.formats.mapped import in_temporary_file
from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.records import decode, sha256
from shardmill.store.vocabularies import Vocabularies

_loading = threading.Lock()
_on_this_worker: dict[str, tuple[Numbering, HashTable]] = {}  # The last that a task asked for.


@dataclass
class CountedVocabulary:
    dataset: Storage
    folder: str
    sha256: str
    columns: Sequence[IdColumn]
    _loaded: dict[str, tuple[Numbering, HashTable]] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_worker, (self.dataset, self.folder, self.sha256, self.columns)

    def sizes(self) -> list[int]:
        sizes = self._read().sizes
        return [column.size(sizes) for column in self.columns]

    def ids(self, keys: ColumnKeys, rows: int) -> Ints:
        name = f"{self.sha256} {self.columns}"
        with _loading:
            if name not in self._loaded:
                self._loaded.clear()
                numbering, found = Numbering(self.columns), self._read()
                zeros = in_temporary_file if found.is_large else None  # So it can be paged out.
                table = load_table(self.dataset, found.segments, numbering.vocabularies, zeros)
                self._loaded[name] = numbering, table
            numbering, table = self._loaded[name]
        return numbering.ids(numbering.keys(keys, rows), rows, table)

    def _read(self) -> Vocabularies:
        key = f"{self.folder}/{filenames.VOCABULARIES}"
        if sha256(data := self.dataset.read(key)) != self.sha256:
            raise DatasetError(f"{self.dataset.url(key)} was altered. Restore it from a backup.")
        return decode(Vocabularies, data, self.dataset.url(key))


def _on_worker(
    dataset: Storage, folder: str, content: str, columns: Sequence[IdColumn]
) -> CountedVocabulary:
    return CountedVocabulary(dataset, folder, content, columns, _on_this_worker)
