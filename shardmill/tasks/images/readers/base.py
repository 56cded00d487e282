"""What a reader of images provides.

It yields Arrow batches with a row for each image, and with those of these columns that it has:

    image                 the encoded picture, in any binary type
    path                  its file's name; the file is read where `image` is absent, null or empty
    label                 a number or a class name, or a list of them
    caption               text
    id                    the cell of `Columns.id`
    carried:NAME          the cell of each of `Columns.carried`
    list_row              the file's own row, if its cells are lists or it holds other splits too
    list_item             the place in the list

`Columns.by_role` gives a table's columns these names.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill.store.manifest import CARRIED
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Reader

MAX_SHARD_ROWS = 100_000_000
_PATHS_PER_PART = 1024  # Of photos, that is about the bytes of a Parquet part.
_PATHS_PER_BATCH = 16


@dataclass(frozen=True)
class Columns:
    """The source's names for the columns of a shard, by the role that each has."""

    image: str
    label: str | None = None
    text: str | None = None
    class_names: tuple[str, ...] | None = None  # Those that the source declares for its numbers.
    notes: tuple[str, ...] = ()
    spare_text: str | None = None  # A column of captions, to take if no row has a label.
    has_split_column: bool = False
    why_no_label: str = ""  # The message for a shard that has neither label nor caption.
    has_candidates: bool = False  # Whether some other column might have been meant.
    is_labelled_too: bool = False  # Whether `text` goes beside the dataset's labels.
    is_multi_label: bool = False  # Whether `label` holds lists.
    id: str | None = None
    carried: tuple[pa.Field, ...] = ()
    left_out: tuple[str, ...] = ()  # The columns that have no role.

    @property
    def is_captioned(self) -> bool:
        return self.text is not None and not self.is_labelled_too

    @property
    def roles(self) -> dict[str, str]:
        """Map each column of a batch, apart from the image's, to the source's name for it."""
        named = {"label": self.label, "caption": self.text, "id": self.id}
        carried = {CARRIED + field.name: field.name for field in self.carried}
        return {role: name for role, name in named.items() if name is not None} | carried

    def by_role(self, rows: pa.Table | pa.RecordBatch) -> dict[str, Any]:
        return {role: rows[name] for role, name in self.roles.items()}


class ImageRange(Protocol):
    """The rows of one part. It may be pickled, and read on another machine."""

    def batches(self) -> Iterator[pa.RecordBatch]: ...

    def reads(self) -> tuple[int, int]:
        """Estimate the requests and bytes that `batches` takes."""


class ImageShard(ABC):
    """An open shard."""

    columns: Columns
    empty_classes: Sequence[str] = ()  # Class names that count although no row has them.
    is_archive = False  # Whether a row's `path` names the member that its bytes came from.

    @abstractmethod
    def paths(self) -> pa.Array | None:
        """Return each image's path, or None if the batches hold every image's bytes."""

    @abstractmethod
    def labels(self) -> pa.ChunkedArray:
        """Return each image's label, without reading the images."""

    @abstractmethod
    def bounds(self) -> list[int]:
        """Return the first row of each part, and the end."""

    @abstractmethod
    def range(self, start: int, stop: int) -> ImageRange: ...

    def splits(self, column: str) -> pa.ChunkedArray:
        """Return each image's split, as this column gives it. Only a table has columns."""
        raise NotImplementedError

    @property
    def file_rows(self) -> int:
        """The rows of its whole file, where a list of images is one row."""
        return self.bounds()[-1]

    def with_text_labels(self) -> "ImageShard":
        """Other shards' labels are text. A format without types then reads numbers as text too."""
        return self


ImageReader = Reader[ImageOptions, ImageShard]


@dataclass(frozen=True)
class PathTable(ImageShard):
    """A shard that is a table in memory, with a `path` column and any of the other roles."""

    table: pa.Table
    columns: Columns
    sizes: PartSizes
    empty_classes: Sequence[str] = ()

    def paths(self) -> pa.Array:
        return self.table["path"].combine_chunks()

    def labels(self) -> pa.ChunkedArray:
        if "label" in self.table.column_names:
            return self.table["label"]
        return pa.chunked_array([pa.nulls(len(self.table))])

    def bounds(self) -> list[int]:
        return [*range(0, len(self.table), paths_per_part(self.sizes)), len(self.table)]

    def range(self, start: int, stop: int) -> ImageRange:
        return _PathRange(self.table.take(pa.arange(start, stop)))  # A slice would pickle it all.


@dataclass(frozen=True)
class _PathRange:
    table: pa.Table

    def batches(self) -> Iterator[pa.RecordBatch]:
        yield from self.table.to_batches(_PATHS_PER_BATCH)

    def reads(self) -> tuple[int, int]:
        return 0, 0


def paths_per_part(sizes: PartSizes) -> int:
    return min(_PATHS_PER_PART, sizes.images)


def check_rows(url: str, rows: int) -> None:
    if rows > MAX_SHARD_ROWS:
        raise SourceError(
            f"{url} has {rows:,} rows, over the limit of {MAX_SHARD_ROWS:,} for one shard. "
            "Cut it into several."
        )
