"""One part of an image shard: check each image, and store it under its final name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill._errors import DatasetError
from shardmill._threads import for_each, ordered_map
from shardmill.formats.images import BadImageError, prepare
from shardmill.store.manifest import FILE_FIELDS
from shardmill.store.records import sha256
from shardmill.store.storage import FileInfo, MissingFileError, Storage
from shardmill.tasks.images.keys import SharedKeys, TreeKeys
from shardmill.tasks.images.parquet import ShardFile, read_rows, reads_for
from shardmill.tasks.kind import Cost, PartRows, Rejection, Span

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
    keys: TreeKeys | SharedKeys
    shard: ShardFile | None  # None in a partition that is only kept.
    decode: bool
    resize: int | None
    decoders: int  # Threads; more than one when there are too few parts to fill the cores.

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        return (self.shard.storage, self.shard.file) if self.shard else None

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
        assert self.shard is not None, "Kept parts are copied, never converted."
        requests, size = reads_for(self.shard, self.span.start, self.span.stop)
        return Cost(requests, size, self.span.stop - self.span.start, size)

    @property
    def _transfers(self) -> int:
        return max(1, self.dataset.concurrency // 2)

    def _paths(self, earlier: PartRows) -> list[str]:
        columns = earlier.files.select(["row", "label", "sha256", "path"]).to_pydict().values()
        return [
            self.keys.of(row, label, sha256, path.rpartition(".")[2])
            for row, label, sha256, path in zip(*columns, strict=True)
        ]

    def _check_batch(self, batch: list[tuple[int, bytes | None, int]]) -> list[_Checked]:
        return [self._check(*row) for row in batch]

    def _check(self, row: int, data: bytes | None, label: int) -> _Checked:
        try:
            image = prepare(data or b"", decode=self.decode, resize=self.resize)
        except BadImageError as error:
            return Rejection(row, label, IMAGES_DECODE, str(error))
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
