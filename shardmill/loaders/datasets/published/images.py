"""A published image dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, SupportsIndex

import cv2  # noqa: F401 - imported now, since a fork could catch a worker halfway through it.
import numpy as np
import pyarrow as pa
import simplejpeg

from shardmill.loaders.cache.disk import DiskCache
from shardmill.loaders.cache.fetching import fetch
from shardmill.loaders.datasets.decoding import Pixels
from shardmill.loaders.datasets.images import ImageDataset
from shardmill.loaders.datasets.published.base import Origin, PublishedDataset
from shardmill.loaders.datasets.published.image_columns import ImageColumns, check_names
from shardmill.loaders.datasets.published.image_index import ImageIndex
from shardmill.loaders.datasets.published.packs import RemotePacks, cut_into_blocks
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.order.shuffle import Ordering
from shardmill.loaders.timing import Stage
from shardmill.storage.base import MissingFileError
from shardmill.storage.retries import with_retries
from shardmill.store.images import image_table
from shardmill.store.records import digest, sha256
from shardmill.store.versions import Version

_REMOTE_STEPS_AHEAD = 4


class PublishedImages(PublishedDataset, ImageDataset):
    _files_are_checked = True

    def __init__(
        self, version: Version, split: str, disk: DiskCache | None, columns: list[str] | None
    ) -> None:
        super().__init__(version.storage)
        self._attach(version, split, disk)
        self._asked_columns = columns
        self._is_multi_label = bool(self.metadata.get("multi_label"))
        self._added = [name for name in columns or () if name != "image"]
        check_names(version, self._added)
        self._index = ImageIndex.of(version, split)
        if columns is not None:
            # The index has the labels already.
            others = [name for name in self._added if name != "label"]
            self._others = ImageColumns.of(version, split, others)
            self.listed_fields = self._others.listed
        self._packs: RemotePacks | None = None
        self._is_packed = version.build.layout == "packed"
        if self._is_packed:
            self.cheap_runs, bounds = cut_into_blocks(self._index)
            if not version.storage.is_local and self.cheap_runs.rows > 1:
                with suppress(OSError):  # Without memory for blocks, images are fetched alone.
                    self._packs = RemotePacks(version.storage, self._index, bounds)
                self.steps_ahead = _REMOTE_STEPS_AHEAD

    def __len__(self) -> int:
        return self._version.entry.rows[self.split]

    @cached_property
    def table(self) -> pa.Table:
        """A row for each image: its id, label or caption, size, partition and carried columns."""
        return with_retries(self.read_table)

    def read_table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read only some columns of `table`, and keep nothing."""
        return image_table(self._version, self.split, columns)

    def origin(self, index: SupportsIndex) -> Origin:
        origin = self._file_origin(file := self._checked_index(index))
        list_row = self._cell("list_row", file)
        return origin if list_row is None else origin._replace(row=list_row)

    @cached_property
    def fingerprint(self) -> str:
        content, runs = self._index.fingerprint(), self.cheap_runs
        # Packs are shuffled in another order than the same images in files.
        return content if runs is None else digest(content, runs.rows, runs.in_play)

    def sample_order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        if self._packs:
            self._packs.expect_block_order()
        return super().sample_order(shuffle, seed, global_batch)

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        samples = super().read_samples(indices)
        if self._asked_columns is None:
            return samples
        return map(self._with_columns, indices.tolist(), samples)

    def _with_columns(self, index: int, sample: tuple[Pixels, Any]) -> dict[str, Any]:
        (image, label), others = sample, self._others.values
        added = {name: label if name == "label" else others[name][index] for name in self._added}
        return {"image": image, **added}

    def _start_fetching(self, indices: Iterable[int]) -> None:
        if self._packs:
            indices = list(indices)
            on_disk = {i for i in indices if self._disk and self._index.sha256(i) in self._disk}
            indices = [*on_disk, *self._packs.announce(i for i in indices if i not in on_disk)]
        super()._start_fetching(indices)

    def _stop_waiting_for(self, index: int) -> None:
        if self._packs:
            self._packs.forget(index)
        super()._stop_waiting_for(index)

    def _fetch(self, index: int) -> bytes:
        path, expected = self._index.file(index)

        def accept(data: bytes) -> bytes:
            if sha256(data) != expected:
                raise ValueError("Its SHA-256 is not the manifest's.")
            return data

        storage = self._storage
        read = self._packed_reader(index, path) if self._is_packed else partial(storage.read, path)
        try:
            return fetch(storage, read, accept, self._disk, expected)
        except MissingFileError as error:
            raise self._damaged(index, "is missing") from error
        except ValueError as error:
            raise self._damaged(index, "was altered after it was published") from error
        finally:
            if self._packs:
                self._packs.forget(index)  # The disk cache may have had it.

    def _packed_reader(self, index: int, path: str) -> Callable[[], bytes]:
        """Only the first try uses the image's block, whose bytes may be the damaged ones."""
        untried = [self._packs] if self._packs else []

        def read() -> bytes:
            data = untried.pop().take(index) if untried else None
            return data or self._storage.read_range(path, *self._index.span(index))

        return read

    def _cell(self, column: str, file: int) -> Any:
        return self._index.cell(column, file)

    def _content_key(self, index: int) -> str:
        return self._index.sha256(index)

    def _decode(self, index: int, data: bytes) -> Pixels:
        # A published JPEG is upright and not CMYK, so simplejpeg gives OpenCV's pixels, faster.
        if data.startswith(b"\xff\xd8"):
            with suppress(ValueError), Stage("decode"):
                height, width, *_ = simplejpeg.decode_jpeg_header(data)
                factor = self._decoding.shrinkable_by(min(height, width))
                size = {"min_height": -(-height // factor), "min_width": -(-width // factor)}
                return np.asarray(simplejpeg.decode_jpeg(data, **size if factor > 1 else {}))
        return super()._decode(index, data)

    def _label(self, index: int) -> Any:
        target = self._index.target(index)
        if not self._is_multi_label:
            return target
        hot = np.full(self.metadata["num_classes"], -1 if target is None else 0, np.float32)
        hot[target or []] = 1
        return hot

    def _undecodable(self, index: int, error: ValueError) -> Exception:
        return self._damaged(index, "cannot be decoded")
