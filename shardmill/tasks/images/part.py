"""One part of an image shard: check each image, and store it under its final name."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._threads import for_each, ordered_map
from shardmill.formats.delimited import MAX_CELL_CHARACTERS
from shardmill.formats.images import BadImageError, check_size, prepare
from shardmill.storage.base import FileInfo, MissingFileError, Storage
from shardmill.store.manifest import FILE_FIELDS
from shardmill.store.records import sha256
from shardmill.tasks.images.keys import SharedKeys, TreeKeys
from shardmill.tasks.images.links import why_unresolved
from shardmill.tasks.images.shards import UNLABELLED, Reader, Sample, ShardSurvey, label_of
from shardmill.tasks.model.kind import Cost, PartRows, Rejection, Span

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

SCHEMA = pa.schema(
    [
        *FILE_FIELDS,
        ("label", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("changed", pa.string()),  # Null if the file is the source's bytes.
        ("text", pa.large_string()),  # The caption.
        # Where a shard's cells are lists, `row` counts images. These give its own row, and which.
        ("list_row", pa.int64()),
        ("list_item", pa.int32()),
        ("likeness", pa.binary(64)),  # The perceptual hash.
    ]
)

_Checked = tuple[dict[str, Any], bytes] | Rejection


@dataclass(frozen=True)
class Reading:
    """Where a part's rows come from."""

    storage: Storage
    file: FileInfo
    reader: Reader
    links: Mapping[str, FileInfo]  # By path.
    classes: Mapping[str, int]  # For labels that are text.
    is_captioned: bool

    @classmethod
    def of(cls, found: ShardSurvey, span: Span, classes: Mapping[str, int]) -> "Reading":
        paths = (
            found.paths[span.start : span.stop].to_pylist() if found.links and found.paths else ()
        )
        names = found.label_names or []
        used = np.unique(found.labels[span.start : span.stop]).tolist() if names else ()
        return cls(
            found.storage,
            found.file,
            found.shard.reader(span.start, span.stop),
            {path: found.links[path] for path in paths if path in found.links},
            {names[at]: classes[names[at]] for at in used if at != UNLABELLED},
            found.columns.text is not None,
        )

    def batches(self) -> Iterator[list[Sample]]:
        return self.reader.batches()

    def image(self, sample: Sample) -> bytes:
        if not isinstance(sample.image, str):
            return sample.image or b""
        if (file := self.links.get(sample.image)) is None:
            raise _RowError(IMAGE_FILES_EXIST, why_unresolved(sample.image))
        check_size(file.size)
        return self.storage.read_range(file.key, 0, file.size, file.stamp)

    def caption(self, sample: Sample) -> str | None:
        if self.is_captioned and sample.text is None:
            raise _RowError(CAPTIONS_ARE_THERE, "its caption is null")
        if len(sample.text or "") > MAX_CELL_CHARACTERS:
            limit = f"{MAX_CELL_CHARACTERS:,} characters"
            raise _RowError(CAPTIONS_ARE_THERE, f"its caption is over the limit of {limit}")
        return sample.text


class _RowError(Exception):
    """Its arguments are the check and the reason."""


@dataclass(frozen=True)
class ImagePart:
    span: Span
    dataset: Storage
    keys: TreeKeys | SharedKeys
    variant: str
    reading: Reading | None  # None in a partition that is only kept.
    decode: bool
    resize: int | None
    decoders: int  # Threads; more than one when there are too few parts to fill the cores.
    dropped: Mapping[int, Rejection]  # By row.

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        return (self.reading.storage, self.reading.file) if self.reading else None

    def convert(self) -> PartRows:
        return self._read(lambda upload: self.dataset.write(*upload))

    def look(self) -> PartRows:
        """What `convert` would give, with nothing stored."""
        return self._read(len)

    def _read(self, store: Callable[[tuple[str, bytes]], object]) -> PartRows:
        reading = self.reading
        assert reading is not None, "Kept parts are copied, never converted."
        # Linked files are fetched by the threads that check them.
        threads = max(self.decoders, reading.storage.concurrency // 2 * bool(reading.links))
        check = partial(self._check_batch, reading)
        files, rejected = [], []

        def uploads() -> Iterator[tuple[str, bytes]]:
            for batch in ordered_map(check, reading.batches(), threads):
                for checked in batch:
                    if isinstance(checked, Rejection):
                        rejected.append(checked)
                    else:
                        files.append(checked[0])
                        yield checked[0]["path"], checked[1]

        for_each(store, uploads(), self._transfers)
        return PartRows(pa.Table.from_pylist(files, SCHEMA), rejected)

    def adopt(self, earlier: PartRows) -> PartRows | None:
        old, paths = earlier.files.to_pydict(), self._paths(earlier)
        moves = zip(old["path"], paths, old["size"], strict=True)
        try:
            if not all(ordered_map(self._take_over, moves, self._transfers)):
                return None
        except MissingFileError:
            return None
        if paths == old["path"]:
            return earlier
        return PartRows(pa.table(old | {"path": paths}, SCHEMA), earlier.rejected)

    def is_in_place(self, earlier: PartRows) -> bool:
        return bool(self._paths(earlier) == earlier.files["path"].to_pylist())

    def cost(self) -> Cost:
        assert self.reading is not None, "Kept parts are copied, never converted."
        (requests, size), links = self.reading.reader.reads(), self.reading.links.values()
        size += sum(file.size for file in links)
        return Cost(requests + len(links), size, self.span.stop - self.span.start, size)

    @property
    def _transfers(self) -> int:
        return max(1, self.dataset.concurrency // 2)

    def _paths(self, earlier: PartRows) -> list[str]:
        columns = earlier.files.select(["row", "label", "sha256", "path"]).to_pydict().values()
        return [
            self.keys.of(row, label, sha256, path.rpartition(".")[2])
            for row, label, sha256, path in zip(*columns, strict=True)
        ]

    def _check_batch(self, reading: Reading, batch: list[Sample]) -> list[_Checked]:
        return [self.dropped.get(sample.row) or self._check(reading, sample) for sample in batch]

    def _check(self, reading: Reading, sample: Sample) -> _Checked:
        row, label = sample.row, label_of(sample.label, reading.classes)
        list_row, list_item = sample.in_list or (None, None)
        try:
            text = reading.caption(sample)
            image = prepare(reading.image(sample), decode=self.decode, resize=self.resize)
        except (BadImageError, _RowError) as error:
            check, reason = error.args if isinstance(error, _RowError) else (IMAGES_DECODE, error)
            path = sample.image if isinstance(sample.image, str) else ""
            which = f"{path}: " if path in reading.links else ""
            if list_row not in (None, row):
                which = f"counting images; it is item {list_item} of row {list_row}: {which}"
            return Rejection(row, label, check, f"{which}{reason}")
        content = sha256(image.data)
        entry = {
            "row": row,
            "rows": 1,
            "path": self.keys.of(row, label, content, image.extension),
            "size": len(image.data),
            "sha256": content,
            "label": label,
            "width": image.width,
            "height": image.height,
            "changed": image.changed,
            "text": text,
            "list_row": list_row,
            "list_item": list_item,
            "likeness": image.likeness,
        }
        return entry, image.data

    def _take_over(self, move: tuple[str, str, int]) -> bool:
        old, new, size = move
        # Before a remote copy, a look would double the requests; the gate lists the sizes anyway.
        if old == new or self.dataset.is_local:
            found = self.dataset.stat(old)
            if found is None or found.size != size:
                return False
        if old != new:
            self.dataset.copy(old, new)
        return True
