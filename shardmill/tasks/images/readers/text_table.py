"""A table that was parsed from text: a CSV, JSON Lines, or the members beside a tar's images."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill.formats.arrow_types import is_list, is_text
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.manifest import with_columns
from shardmill.tasks.images.labels import labels_from_text
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import Columns, PathTable
from shardmill.tasks.images.readers.tables import flatten
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.compression import detect_compression, unpacked
from shardmill.tasks.sources.json_rows import is_json_text
from shardmill.tasks.sources.split_column import find_column, splits_of_rows

_READ_BYTES = 2**20


class Text(NamedTuple):
    """A text that can be read again, in the source or in an archive."""

    url: str
    open: Callable[[], AbstractContextManager["io.BufferedReader[Any]"]]

    @classmethod
    def of(cls, storage: Storage, file: FileInfo) -> "Text":
        compression = detect_compression(storage, file)
        return cls(storage.url(file.key), lambda: unpacked(storage, file, compression, _READ_BYTES))

    @classmethod
    def holding(cls, url: str, data: bytes) -> "Text":
        return cls(url, lambda: nullcontext(io.BufferedReader(io.BytesIO(data))))


@dataclass(frozen=True, kw_only=True)
class TextTable(PathTable):
    url: str
    names: Sequence[str] = ()  # Those of all its columns.
    texts: pa.ChunkedArray | None = None  # Labels are numbers if all can be, in every shard.
    split_cells: pa.ChunkedArray | None = None

    @classmethod
    def of(
        cls,
        url: str,
        rows: pa.Table,
        paths: pa.ChunkedArray,
        columns: Columns,
        options: ImageOptions,
        sizes: PartSizes,
    ) -> "TextTable":
        """Keep the columns of `rows` that have a role. Each path of a list becomes a row."""
        for field in filter(is_json_text, rows.schema):
            if field.name in (columns.image, columns.label, columns.text, columns.id):
                raise SourceError(
                    f"{url} has lists or objects in {field.name} that are not all of one type. "
                    "Write that field alike in every row."
                )
        table = columns.by_role(rows)
        if is_list(paths.type):
            paths, places, items = flatten(paths.combine_chunks())
            rows = rows.take(places)
            table = columns.by_role(rows) | {"list_row": places, "list_item": items}
        texts = None
        if columns.label and is_text(table["label"].type):
            texts = pc.utf8_trim_whitespace(table["label"])
            table["label"] = labels_from_text(texts, as_text=False)
        return cls(
            pa.table(table | {"path": paths.cast(pa.large_string())}),
            columns,
            sizes,
            url=url,
            names=rows.column_names,
            texts=texts,
            split_cells=next((rows[n] for n in split_column_in(rows.column_names, options)), None),
        )

    @property
    def path_column(self) -> pa.ChunkedArray:
        return self.table["path"]

    def splits(self, column: str) -> pa.ChunkedArray:
        name = find_column(self.url, [*self.names], column)
        return splits_of_rows(self.url, name, self.split_cells)

    def with_text_labels(self) -> Self:
        if self.texts is None:
            return self
        labels = labels_from_text(self.texts, as_text=True)
        return replace(self, table=with_columns(self.table, {"label": labels}))

    def take(self, rows: NDArray[Any]) -> Self:
        texts, cells = (c if c is None else c.take(rows) for c in (self.texts, self.split_cells))
        return replace(self, table=self.table.take(rows), texts=texts, split_cells=cells)

    def noting(self, notes: Sequence[str]) -> Self:
        return replace(self, columns=replace(self.columns, notes=(*self.columns.notes, *notes)))


def split_column_in(names: Sequence[str], options: ImageOptions) -> list[str]:
    """Return the name of the column that is asked for as the split's, if it is there."""
    asked = options.split_column
    found = [name for name in names if asked and column_name(name) == column_name(asked)]
    return sorted(found, key=lambda name: name != asked)[:1]
