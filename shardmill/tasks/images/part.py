"""Convert one part of an image shard: validate each image, and hand it to the layout."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.formats.delimited import MAX_CELL_CHARACTERS
from shardmill.formats.images import BadImageError, check_size, prepare
from shardmill.formats.jpeg import scan_hash
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.records import sha256
from shardmill.tasks.images.labels import UNLABELLED, label_of
from shardmill.tasks.images.layouts.base import MANIFEST, ImageTarget, Sample
from shardmill.tasks.images.links import why_unresolved
from shardmill.tasks.images.readers.base import ImageRange
from shardmill.tasks.images.shards import ShardProfile
from shardmill.tasks.model.parts import Cost, PartRows, Rejection, Span

IMAGES_DECODE = "images_decode"
IMAGE_FILES_EXIST = "image_files_exist"
CAPTIONS_ARE_THERE = "captions_are_there"

REJECTIONS = {
    IMAGES_DECODE: "Replace those images in the source.",
    IMAGE_FILES_EXIST: (
        "A path starts from its shard's folder or from SOURCE. "
        "Copy the images there, or give a SOURCE that holds them too."
    ),
    CAPTIONS_ARE_THERE: "Give those rows a caption; an empty one will do.",
}


class SourceRow(NamedTuple):
    """One row of a reader's batch, as Python values."""

    row: int  # Each image of a list counts as one.
    image: bytes | None
    path: str | None
    label: float | str | None
    caption: str | None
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
    is_captioned: bool

    @classmethod
    def of(cls, found: ShardProfile, span: Span, classes: Mapping[str, int]) -> "Reading":
        """Keep only the links and classes that this part uses, since it may be pickled."""
        shard, source_file, paths, links = found.open
        own_paths = paths[span.start : span.stop].to_pylist() if links and paths else ()
        names = found.label_names or []
        used = np.unique(found.labels[span.start : span.stop]).tolist() if names else ()
        return cls(
            source_file,
            span,
            shard.range(span.start, span.stop),
            {path: links[path] for path in own_paths if path in links},
            {names[at]: classes[names[at]] for at in used if at != UNLABELLED},
            found.columns.text is not None,
        )

    def batches(self) -> Iterator[list[SourceRow]]:
        first = self.span.start
        for batch in self.range.batches():
            columns, absent = batch.to_pydict(), [None] * len(batch)
            cells = (columns.get(name, absent) for name in SourceRow._fields[1:])
            yield [*map(SourceRow, range(first, first + len(batch)), *cells)]
            first += len(batch)

    def image(self, row: SourceRow) -> bytes:
        if row.image or row.path is None:
            return row.image or b""
        if (file := self.links.get(row.path)) is None:
            raise _RowError(IMAGE_FILES_EXIST, why_unresolved(row.path))
        check_size(file.size)
        return self.source_file[0].read_range(file.key, 0, file.size, file.stamp)

    def caption(self, row: SourceRow) -> str | None:
        if not self.is_captioned:
            return None
        if row.caption is None:
            raise _RowError(CAPTIONS_ARE_THERE, "its caption is null")
        if len(row.caption or "") > MAX_CELL_CHARACTERS:
            limit = f"{MAX_CELL_CHARACTERS:,} characters"
            raise _RowError(CAPTIONS_ARE_THERE, f"its caption is over the limit of {limit}")
        return row.caption


class _RowError(Exception):
    """Its arguments are the check and the reason."""


@dataclass(frozen=True)
class ImageConversion:
    reading: Reading
    target: ImageTarget
    decode: bool
    resize: int | None
    background: str | None
    decoders: int  # Threads; more than one when there are too few parts to fill the cores.
    dropped: Mapping[int, Rejection]  # By row.

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.reading.source_file

    def run(self) -> PartRows:
        rejected: list[Rejection] = []
        entries = self.target.write(self.samples(rejected.append))
        return PartRows(pa.Table.from_pylist(entries, MANIFEST), rejected)

    def samples(self, reject: Callable[[Rejection], None]) -> Iterator[Sample]:
        """Yield the valid images in order, and call `reject` for each other row."""
        # Linked files are fetched by the threads that validate them.
        fetchers = self.source_file[0].concurrency // 2 if self.reading.links else 0
        threads = max(self.decoders, fetchers)
        for batch in ordered_map(self._validate_batch, self.reading.batches(), threads):
            for result in batch:
                if isinstance(result, Rejection):
                    reject(result)
                else:
                    yield result

    def samples_of(self, rows: Container[int]) -> Iterator[Sample]:
        wanted = (row for batch in self.reading.batches() for row in batch if row.row in rows)
        return (result for result in map(self._validate, wanted) if isinstance(result, Sample))

    def cost(self) -> Cost:
        span, links = self.reading.span, self.reading.links.values()
        requests, size = self.reading.range.reads()
        size += sum(file.size for file in links)
        return Cost(requests + len(links), size, span.stop - span.start, size)

    def _validate_batch(self, batch: list[SourceRow]) -> list[Sample | Rejection]:
        return [self.dropped.get(row.row) or self._validate(row) for row in batch]

    def _validate(self, row: SourceRow) -> Sample | Rejection:
        reading, label = self.reading, label_of(row.label, self.reading.classes)
        try:
            caption = reading.caption(row)
            image = prepare(
                reading.image(row),
                decode=self.decode,
                resize=self.resize,
                background=self.background,
            )
        except MemoryError as error:
            storage, _ = self.source_file
            raise SourceError(
                f"Memory ran out on row {row.row} of {storage.url(reading.span.shard)}. Give fewer "
                f"{option('workers')}, or shrink that image in the source."
            ) from error
        except (BadImageError, _RowError) as error:
            check, reason = error.args if isinstance(error, _RowError) else (IMAGES_DECODE, error)
            which = f"{row.path}: " if row.path in reading.links and not row.image else ""
            if row.list_row not in (None, row.row):
                item = "" if row.list_item is None else f"item {row.list_item} of "
                counted = "images" if item else "its split"
                which = f"counting {counted}; it is {item}row {row.list_row}: {which}"
            return Rejection(row.row, label, check, f"{which}{reason}")
        entry = {
            "row": row.row,
            "rows": 1,
            "size": len(image.data),
            "sha256": sha256(image.data),
            "label": label,
            "width": image.width,
            "height": image.height,
            "changed": image.changed,
            "text": caption,
            "list_row": row.list_row,
            "list_item": row.list_item,
            "likeness": image.perceptual_hash,
            "scan_hash": scan_hash(image.data) if image.perceptual_hash else None,
            "loses_drawing": image.loses_drawing or None,
        }
        return Sample(entry, image.data, image.extension)
