"""A published image dataset."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, SupportsIndex

import cv2  # noqa: F401 - imported now, since a fork could catch a worker halfway through it.
import numpy as np
import pyarrow as pa
import simplejpeg

from shardmill._errors import UsageError
from shardmill.loaders.cache.disk import DiskCache
from shardmill.loaders.cache.fetching import fetch
from shardmill.loaders.datasets.decoding import Pixels
from shardmill.loaders.datasets.images import ImageDataset
from shardmill.loaders.datasets.published.base import Origin, PublishedDataset
from shardmill.loaders.timing import Stage
from shardmill.storage.base import MissingFileError
from shardmill.storage.retries import with_retries
from shardmill.store.images import image_table
from shardmill.store.records import sha256
from shardmill.store.versions import Version


class PublishedImages(PublishedDataset, ImageDataset):
    def __init__(
        self, version: Version, split: str, disk: DiskCache | None, columns: list[str] | None
    ) -> None:
        if columns is not None:
            raise UsageError(
                f"`columns` is for click logs, and {version.ref} has images. Leave it out."
            )
        super().__init__(version.storage)
        self._target = "text" if version.metadata["captioned"] else "label"
        self._fingerprint_columns = ("sha256", self._target)
        self._open(version, split, disk, [self._target, "list_row"])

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

    def _fetch(self, index: int) -> bytes:
        path, expected = self._cell("path", index), self._cell("sha256", index)

        def accept(data: bytes) -> bytes:
            if sha256(data) != expected:
                raise ValueError("Its SHA-256 is not the manifest's.")
            return data

        storage = self._storage
        try:
            return fetch(storage, lambda: storage.read(path), accept, self._disk, expected)
        except MissingFileError as error:
            raise self._damaged(index, "is missing") from error
        except ValueError as error:
            raise self._damaged(index, "was altered after it was published") from error

    def _content_key(self, index: int) -> str:
        return str(self._cell("sha256", index))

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
        return self._cell(self._target, index)

    def _undecodable(self, index: int, error: ValueError) -> Exception:
        return self._damaged(index, "cannot be decoded")
