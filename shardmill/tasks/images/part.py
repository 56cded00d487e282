"""Convert one part of an image shard: validate each image, and hand it to the layout."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.formats.images import BadImageError, prepare
from shardmill.formats.jpeg import scan_hash
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.images import ID_DIGITS
from shardmill.store.manifest import with_carried
from shardmill.store.records import sha256
from shardmill.tasks.images.corrections import relabelled, removal
from shardmill.tasks.images.ids import OldIds
from shardmill.tasks.images.labels import UNLABELLED, label_of, labels_of
from shardmill.tasks.images.layouts.base import MANIFEST, ImageTarget, Sample
from shardmill.tasks.images.reading import IMAGES_DECODE, Reading, RowError, SourceRow
from shardmill.tasks.images.revision import Revision
from shardmill.tasks.model.parts import Cost, PartRows, Rejection


class Handling(NamedTuple):
    """The arguments of `prepare`."""

    decode: bool
    resize: int | None
    background: str | None
    keeps_webp: bool


@dataclass(frozen=True)
class ImageConversion:
    reading: Reading
    target: ImageTarget
    handling: Handling
    revision: Revision
    old_ids: OldIds
    decoders: int  # Threads; more than one when there are too few parts to fill the cores.
    dropped: Mapping[int, Rejection]  # By row.
    is_self_contained = True

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.reading.source_file

    def run(self) -> PartRows:
        rejected: list[Rejection] = []
        carried = [pa.Table.from_batches([], self.reading.carried)]
        entries = self.target.write(self.samples(rejected.append, carried))
        files = pa.Table.from_pylist(entries, MANIFEST)
        if len(self.reading.carried):
            rows = pc.subtract(files["row"], self.reading.span.start)
            files = with_carried(files, pa.concat_tables(carried).take(rows))
        return PartRows(files, rejected)

    def samples(
        self, reject: Callable[[Rejection], None], carried: list[pa.Table] | None = None
    ) -> Iterator[Sample]:
        """Yield the valid images in order, and call `reject` for each other row."""
        # Linked files are fetched by the threads that validate them.
        fetchers = self.source_file[0].concurrency // 2 if self.reading.links else 0
        threads = max(self.decoders, fetchers)
        for batch in ordered_map(self._validate_batch, self.reading.batches(carried), threads):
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
        writes = self.target.requests(span.stop - span.start, size)
        return Cost(requests + len(links), size, writes, size)

    def _validate_batch(self, batch: list[SourceRow]) -> list[Sample | Rejection]:
        return [self.dropped.get(row.row) or self._validate(row) for row in batch]

    def _validate(self, row: SourceRow) -> Sample | Rejection:
        reading, is_multi_label = self.reading, self.revision.is_multi_label
        label = UNLABELLED if is_multi_label else label_of(row.label, reading.classes)
        try:
            return self._sample(row, label)
        except MemoryError as error:
            raise SourceError(
                f"Memory ran out on row {row.row} of {reading.url}. Give fewer "
                f"{option('workers')}, or shrink that image in the source."
            ) from error
        except (BadImageError, RowError) as error:
            check, reason = error.args if isinstance(error, RowError) else (IMAGES_DECODE, error)
            is_file = reading.is_archive or (row.path in reading.links and not row.image)
            which = f"{row.path}: " if is_file else ""
            if row.list_row not in (None, row.row):
                item = "" if row.list_item is None else f"item {row.list_item} of "
                counted = "images" if item else "its split"
                which = f"counting {counted}; it is {item}row {row.list_row}: {which}"
            return Rejection(row.row, label, check, f"{which}{reason}")

    def _sample(self, row: SourceRow, label: int) -> Sample | Rejection:
        reading, corrections = self.reading, self.revision.corrections
        # A removed image may since have been deleted from the source, while its row stays.
        if (id := reading.id(row)) and id in corrections.removed:
            return removal(row.row, label, id)
        caption, source = reading.caption(row), reading.image(row)
        image = prepare(source, **self.handling._asdict())
        stored = sha256(image.data)
        if id is None and image.changed:
            id = self.old_ids.find(stored, corrections.removed) or sha256(source)[:ID_DIGITS]
        if (id := id or stored[:ID_DIGITS]) in corrections.removed:
            return removal(row.row, label, id)
        source_width, source_height = image.source_size or (image.width, image.height)
        is_multi_label = self.revision.is_multi_label
        entry = {
            "row": row.row,
            "rows": 1,
            "size": len(image.data),
            "sha256": stored,
            "label": label,
            "labels": labels_of(row.label, reading.classes) if is_multi_label else None,
            "source_labels": None,
            "width": image.width,
            "height": image.height,
            "changed": image.changed,
            "text": caption,
            "list_row": row.list_row,
            "list_item": row.list_item,
            "id": id,
            "source_name": row.path,
            "source_width": source_width,
            "source_height": source_height,
            "orientation": image.orientation,
            "likeness": image.perceptual_hash,
            "scan_hash": scan_hash(image.data) if image.perceptual_hash else None,
            "loses_drawing": image.loses_drawing or None,
        }
        if id in corrections.labels:
            entry |= relabelled(entry, corrections.labels[id], is_multi_label)
        return Sample(entry, image.data, image.extension, row.carried)
