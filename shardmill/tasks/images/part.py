"""One part of an image shard: check each image, and store it under its final name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import DatasetError
from shardmill._threads import for_each, ordered_map
from shardmill.formats.images import BadImageError, prepare
from shardmill.store.manifest import FILE_FIELDS
from shardmill.store.records import sha256
from shardmill.store.storage import MissingFileError, Storage
from shardmill.tasks.images.parquet import ShardFile, read_rows
from shardmill.tasks.images.tree import file_name
from shardmill.tasks.kind import PartRows, Rejection, Span

IMAGES_DECODE = "images_decode"

SCHEMA = pa.schema(
    [
        *FILE_FIELDS,
        ("label", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("changed", pa.string()),  # Null if the file is the source's bytes.
    ]
)

_Checked = tuple[dict[str, Any], bytes] | Rejection


@dataclass(frozen=True)
class ImagePart:
    span: Span
    dataset: Storage
    folder: str
    num_classes: int
    numbers: NDArray[np.int64]  # Each row's number within its class.
    shard: ShardFile | None  # None in a partition that is only kept.
    decode: bool
    resize: int | None
    decoders: int  # Threads; more than one when there are too few parts to fill the cores.

    def convert(self) -> PartRows:
        if self.shard is None:
            raise DatasetError(
                f"Images of {self.span.shard} in partition {self.span.partition!r} are missing "
                f"or damaged in the newest version of {self.dataset.root}. "
                "Publish that partition again with --rebuild. What this run converted is kept, "
                "so do that even if this run was itself mending a partition."
            )
        batches = read_rows(self.shard, self.span.start, self.span.stop)
        files, rejected = [], []

        def uploads() -> Iterator[tuple[str, bytes]]:
            for batch in ordered_map(self._check_batch, batches, self.decoders):
                for checked in batch:
                    if isinstance(checked, Rejection):
                        rejected.append(checked)
                    else:
                        files.append(checked[0])
                        yield checked[0]["path"], checked[1]

        for_each(lambda upload: self.dataset.write(*upload), uploads(), self._transfers)
        return PartRows(pa.Table.from_pylist(files, SCHEMA), rejected)

    def adopt(self, earlier: PartRows) -> PartRows | None:
        old = earlier.files.to_pydict()
        paths = [
            self._path(row, label, path.rpartition(".")[2])
            for row, label, path in zip(old["row"], old["label"], old["path"], strict=True)
        ]
        moves = zip(old["path"], paths, old["size"], strict=True)
        try:
            if not all(ordered_map(self._take_over, moves, self._transfers)):
                return None
        except MissingFileError:
            return None
        if paths == old["path"]:
            return earlier
        return PartRows(pa.table(old | {"path": paths}, SCHEMA), earlier.rejected)

    @property
    def _transfers(self) -> int:
        return max(1, self.dataset.concurrency // 2)

    def _path(self, row: int, label: int, extension: str) -> str:
        number = int(self.numbers[row - self.span.start])
        name = file_name(self.span.split, label, number, extension, self.num_classes)
        return f"{self.folder}/{name}"

    def _check_batch(self, batch: list[tuple[int, bytes | None, int]]) -> list[_Checked]:
        return [self._check(*row) for row in batch]

    def _check(self, row: int, data: bytes | None, label: int) -> _Checked:
        try:
            image = prepare(data or b"", decode=self.decode, resize=self.resize)
        except BadImageError as error:
            return Rejection(row, label, IMAGES_DECODE, str(error))
        entry = {
            "row": row,
            "rows": 1,
            "path": self._path(row, label, image.extension),
            "size": len(image.data),
            "sha256": sha256(image.data),
            "label": label,
            "width": image.width,
            "height": image.height,
            "changed": image.changed,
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
