"""The columns that `open_dataset(columns=...)` adds to each image."""

from collections.abc import Sequence
from typing import Any

from shardmill._errors import UsageError
from shardmill._words import plain
from shardmill.loaders.cache.tables import SharedTable
from shardmill.loaders.datasets.listed import Listed
from shardmill.loaders.datasets.published.arrow_values import ColumnValues
from shardmill.loaders.datasets.published.image_index import shared_table
from shardmill.store.images import carried_names, stream_carried, stream_listed, table_names
from shardmill.store.versions import Version


class ImageColumns:
    def __init__(self, tables: list[SharedTable]) -> None:
        self._tables = tables
        self.values = {
            name: ColumnValues(shared.table[name])
            for shared in tables
            for name in shared.table.column_names
        }

    @classmethod
    def of(cls, version: Version, split: str, names: Sequence[str]) -> "ImageColumns":
        carried = {*names} & {*carried_names(version)}
        streams = ((stream_listed, {*names} - carried), (stream_carried, carried))
        return cls([shared_table(version, split, f, sorted(some)) for f, some in streams if some])

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageColumns, (self._tables,)

    @property
    def listed(self) -> Listed:
        return {
            (name, *keys): items
            for name, column in self.values.items()
            for keys, items in column.listed.items()
        }


def check_names(version: Version, names: Sequence[str]) -> None:
    known = table_names(version)
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"{version.ref} has no column {unknown[0]!r}. Choose from: {plain(', '.join(known))}. "
            "A source's other columns are kept only if publish is given their names as columns. "
            "The id_column is named id."
        )
