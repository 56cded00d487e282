"""What a layout of images provides, and the writer for layouts that store a file for each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from shardmill._threads import ordered_map
from shardmill.storage.base import MissingFileError, Storage
from shardmill.store.manifest import FILE_FIELDS
from shardmill.tasks.images.labels import Labels
from shardmill.tasks.images.names import Names
from shardmill.tasks.model.parts import PartRows, Target
from shardmill.tasks.model.plan import Layout, PlacedShard, Plan

MANIFEST = pa.schema(
    [
        *FILE_FIELDS,
        ("label", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("changed", pa.string()),  # Null if the file is the source's bytes.
        ("text", pa.large_string()),  # The caption.
        # Where a shard's cells are lists, `row` counts images. These give its row and item.
        ("list_row", pa.int64()),
        ("list_item", pa.int32()),
        ("likeness", pa.binary(64)),  # The perceptual hash.
        ("scan_hash", pa.binary(8)),  # Equal for JPEGs that differ only in their tags.
        ("loses_drawing", pa.bool_()),  # True or null.
    ]
)

Entry = dict[str, Any]  # A row of the manifest.


class Sample(NamedTuple):
    """A valid image. The layout adds to its entry where the bytes lie."""

    entry: Entry
    data: bytes
    extension: str


class ImageTarget(Target, Protocol):
    def write(self, samples: Iterable[Sample]) -> list[Entry]:
        """Store the samples of one part, and return their rows of the manifest."""


class ShardToStore(NamedTuple):
    placed: PlacedShard
    labels: Callable[[], Labels]  # Each row's, the rejected rows' too.
    variant: str  # Differs if other rows are dropped.


class ImageLayout(Layout, Protocol):
    def targets(
        self, plan: Plan, names: Names, shards: Iterable[ShardToStore]
    ) -> Iterator[ImageTarget]:
        """Yield a target for each span of each shard. `shards` has all the plan's, in order."""

    def file_names(
        self, plan: Plan, names: Names, manifest: pa.Table, rejected: pa.Table
    ) -> pa.Array:
        """Return each image's path in an exported tree."""


class FilePerImage(ABC):
    """A target that stores each image as a file of its own."""

    dataset: Storage

    @abstractmethod
    def key(self, row: int, label: int, sha256: str, extension: str) -> str: ...

    def write(self, samples: Iterable[Sample]) -> list[Entry]:
        def store(sample: Sample) -> Entry:
            entry = sample.entry
            path = self.key(entry["row"], entry["label"], entry["sha256"], sample.extension)
            self.dataset.write(path, sample.data)
            return entry | {"path": path}

        return list(ordered_map(store, samples, self._transfers))

    def reuse(self, earlier: PartRows) -> PartRows | None:
        old, paths = earlier.files.to_pydict(), self._paths(earlier)
        moves = zip(old["path"], paths, old["size"], strict=True)
        try:
            if not all(ordered_map(self._take_over, moves, self._transfers)):
                return None
        except MissingFileError:
            return None
        if paths == old["path"]:
            return earlier
        return PartRows(pa.table(old | {"path": paths}, MANIFEST), earlier.rejected)

    def is_in_place(self, earlier: PartRows) -> bool:
        return bool(self._paths(earlier) == earlier.files["path"].to_pylist())

    @property
    def _transfers(self) -> int:
        return max(1, self.dataset.concurrency // 2)

    def _paths(self, earlier: PartRows) -> list[str]:
        columns = earlier.files.select(["row", "label", "sha256", "path"]).to_pydict().values()
        return [
            self.key(row, label, sha256, path.rpartition(".")[2])
            for row, label, sha256, path in zip(*columns, strict=True)
        ]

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
