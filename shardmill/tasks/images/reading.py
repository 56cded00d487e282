"""Read the rows of one part from an image shard."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill._spelling import option
from shardmill.formats.delimited import MAX_CELL_CHARACTERS
from shardmill.formats.images import check_size
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.images import carried_name
from shardmill.store.manifest import carried_in
from shardmill.tasks.images.carried import conformed
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.images.links import why_unresolved
from shardmill.tasks.images.readers.base import ImageRange
from shardmill.tasks.images.shards import ShardProfile
from shardmill.tasks.model.parts import Span

IMAGES_DECODE = "images_decode"
_IMAGE_FILES_EXIST = "image_files_exist"
_CAPTIONS_ARE_THERE = "captions_are_there"
_IDS_ARE_THERE = "ids_are_there"
_LONGEST_ID = 1024


def rejections() -> dict[str, str]:
    return {
        IMAGES_DECODE: "Replace those images in the source.",
        _IMAGE_FILES_EXIST: (
            "A path starts from its shard's folder or from SOURCE. "
            "Copy the images there, or give a SOURCE that holds them too."
        ),
        _CAPTIONS_ARE_THERE: "Give those rows a caption; an empty one will do.",
        _IDS_ARE_THERE: f"Give those rows an id, or leave out {option('id_column')}.",
    }


class RowError(Exception):
    """Its arguments are the check and the reason."""


class SourceRow(NamedTuple):
    """One row of a reader's batch, as Python values."""

    row: int  # Each image of a list counts as one.
    carried: pa.Table | None  # Its own row of those columns.
    image: bytes | None
    path: str | None
    label: Any
    caption: str | None
    id: int | str | None
    list_row: int | None
    list_item: int | None


@dataclass(frozen=True)
class Reading:
    """Where a part's rows come from."""

    source_file: tuple[Storage, FileInfo]
    span: Span
    range: ImageRange
    links: Mapping[str, FileInfo]  # By path.
    classes: Mapping[str, int]  # The numbers of the labels that are text.
    has_captions: bool
    has_ids: bool
    carried: pa.Schema  # The version's.
    is_archive: bool

    @classmethod
    def of(
        cls, found: ShardProfile, span: Span, classes: Mapping[str, int], carried: pa.Schema
    ) -> "Reading":
        """Keep only the links and classes that this part uses, since it may be pickled."""
        shard, source_file, paths, links = found.open
        own_paths = paths[span.start : span.stop].to_pylist() if links and paths else ()
        names = found.label_names or []
        used = np.unique(found.labels_between(span.start, span.stop)).tolist() if names else ()
        return cls(
            source_file,
            span,
            shard.range(span.start, span.stop),
            {path: links[path] for path in own_paths if path in links},
            {names[at]: classes[names[at]] for at in used if at != UNLABELLED},
            found.columns.text is not None,
            found.columns.id is not None,
            carried,
            shard.is_archive,
        )

    @property
    def url(self) -> str:
        return self.source_file[0].url(self.span.shard)

    def batches(self, carried: list[pa.Table] | None = None) -> Iterator[list[SourceRow]]:
        """Yield the rows. Each batch's carried columns are also appended to `carried`."""
        first, roles = self.span.start, SourceRow._fields[2:]
        for batch in self.range.batches():
            absent = [None] * len(batch)
            cells = [batch[n].to_pylist() if n in batch.schema.names else absent for n in roles]
            own: Any = absent
            if len(self.carried):
                table = self._carried(batch)
                own = [table.slice(at, 1) for at in range(len(table))]
                if carried is not None:
                    carried.append(table)
            yield [*map(SourceRow, range(first, first + len(batch)), own, *cells)]
            first += len(batch)

    def _carried(self, batch: pa.RecordBatch) -> pa.Table:
        table = carried_in(pa.Table.from_batches([batch]))
        for name in table.column_names:
            if carried_name(name) != name:
                table = table.rename_columns({name: carried_name(name)})
        return conformed(table, self.carried, self.url)

    def image(self, row: SourceRow) -> bytes:
        if row.image or row.path is None or (self.is_archive and row.image is not None):
            return row.image or b""
        if (file := self.links.get(row.path)) is None:
            why = "the archive has no image for it"
            raise RowError(_IMAGE_FILES_EXIST, why if self.is_archive else why_unresolved(row.path))
        check_size(file.size)
        return self.source_file[0].read_range(file.key, 0, file.size, file.stamp)

    def caption(self, row: SourceRow) -> str | None:
        if not self.has_captions:
            return None
        if row.caption is None:
            raise RowError(_CAPTIONS_ARE_THERE, "its caption is null")
        if len(row.caption) > MAX_CELL_CHARACTERS:
            limit = f"{MAX_CELL_CHARACTERS:,} characters"
            raise RowError(_CAPTIONS_ARE_THERE, f"its caption is over the limit of {limit}")
        return row.caption

    def id(self, row: SourceRow) -> str | None:
        """Return the id from the source's own column, if one was chosen."""
        if not self.has_ids:
            return None
        if not (id := "" if row.id is None else str(row.id).strip()):
            raise RowError(_IDS_ARE_THERE, "it has no id")
        if len(id) > _LONGEST_ID:
            raise RowError(
                _IDS_ARE_THERE, f"its id is over the limit of {_LONGEST_ID:,} characters"
            )
        return id if row.list_item is None else f"{id}#{row.list_item}"
