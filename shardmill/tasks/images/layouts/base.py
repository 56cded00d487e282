"""What a layout of images provides, and the writer for layouts that store a file for each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from shardmill._threads import ordered_map
from shardmill.storage.base import MissingFileError, Storage
from shardmill.store.images import SOURCE_FIELDS
from shardmill.store.manifest import FILE_FIELDS, carried_in, with_carried, with_columns
from shardmill.store.packs import PACK_FIELDS, Run, extensions, is_packed, runs
from shardmill.store.records import sha256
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
        *SOURCE_FIELDS,
        ("labels", pa.list_(pa.int64())),  # Where an image has a list. `label` is then -1.
        ("source_labels", pa.list_(pa.int64())),  # Null unless it was relabelled.
        *PACK_FIELDS,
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
    carried: pa.Table | None  # Its own row of those columns.


class ImageTarget(Target, Protocol):
    def write(self, samples: Iterable[Sample]) -> list[Entry]:
        """Store the samples of one part, and return their rows of the manifest."""

    def requests(self, images: int, size: int) -> int:
        """Count the requests that an object store gets for storing these."""


class ShardToStore(NamedTuple):
    placed: PlacedShard
    labels: Callable[[], Labels]  # Each row's, the rejected rows' too.
    variant: str  # Differs if other rows are dropped.


class ImageLayout(Layout, Protocol):
    @property
    def is_packed(self) -> bool:
        """Whether each part has files of its own, which also hold its labels and columns."""

    def targets(
        self, plan: Plan, names: Names, shards: Iterable[ShardToStore]
    ) -> Iterator[ImageTarget]:
        """Yield a target for each span of each shard. `shards` has all the plan's, in order."""

    def file_names(
        self, plan: Plan, names: Names, manifest: pa.Table, rejected: pa.Table
    ) -> pa.Array:
        """Return each image's path in an exported tree."""


class _AlteredError(Exception):
    """A stored image is not the one that its manifest lists."""


def rewritten(
    dataset: Storage, earlier: PartRows, write: Callable[[Iterable[Sample]], list[Entry]]
) -> PartRows | None:
    """Read stored images, and `write` them anew. Returns None if one is lost or altered."""
    files, carried = earlier.files, carried_in(earlier.files)
    own = with_columns(files.select(MANIFEST.names), {"extension": extensions(files)})

    def read(run: Run) -> list[tuple[Entry, bytes]]:
        if run.images[0]["offset"] is not None:  # A range past the end is an error of its own.
            file, last = dataset.stat(run.images[0]["path"]), run.images[-1]
            if file is None or file.size < last["offset"] + last["size"]:
                raise _AlteredError
        return [*zip(run.images, run.read(dataset), strict=True)]

    def samples() -> Iterator[Sample]:
        threads = 2 if is_packed(files) else dataset.concurrency // 2
        images = (image for run in ordered_map(read, runs(own), threads) for image in run)
        for at, (entry, data) in enumerate(images):
            if sha256(data) != entry["sha256"]:
                raise _AlteredError
            unplaced = entry | dict.fromkeys(field.name for field in PACK_FIELDS)
            row = carried.slice(at, 1) if carried.num_columns else None
            yield Sample(unplaced, data, entry["extension"], row)

    try:
        entries = write(samples())
    except (MissingFileError, _AlteredError):
        return None
    return PartRows(
        with_carried(pa.Table.from_pylist(entries, MANIFEST), carried), earlier.rejected
    )


class FilePerImage(ABC):
    """A target that stores each image as a file of its own."""

    dataset: Storage

    @abstractmethod
    def key(self, entry: Entry, extension: str) -> str: ...

    def write(self, samples: Iterable[Sample]) -> list[Entry]:
        def store(sample: Sample) -> Entry:
            path = self.key(sample.entry, sample.extension)
            self.dataset.write(path, sample.data)
            return sample.entry | {"path": path}

        return list(ordered_map(store, samples, self._transfers))

    def reuse(self, earlier: PartRows) -> PartRows | None:
        if is_packed(earlier.files):
            return rewritten(self.dataset, earlier, self.write)
        old, paths = earlier.files.select(["path", "size"]).to_pydict(), self._paths(earlier)
        moves = zip(old["path"], paths, old["size"], strict=True)
        try:
            if not all(ordered_map(self._take_over, moves, self._transfers)):
                return None
        except MissingFileError:
            return None
        if paths == old["path"]:
            return earlier
        moved = with_columns(earlier.files, {"path": pa.array(paths, pa.string())})
        return PartRows(moved, earlier.rejected)

    def requests(self, images: int, size: int) -> int:
        return images

    def is_in_place(self, earlier: PartRows) -> bool:
        return bool(self._paths(earlier) == earlier.files["path"].to_pylist())

    @property
    def _transfers(self) -> int:
        return max(1, self.dataset.concurrency // 2)

    def _paths(self, earlier: PartRows) -> list[str]:
        entries = earlier.files.select(["row", "label", "source_labels", "sha256"]).to_pylist()
        return [*map(self.key, entries, extensions(earlier.files).to_pylist())]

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
