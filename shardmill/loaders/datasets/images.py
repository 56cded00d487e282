"""Sources whose samples are image files."""

import copy
import io
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.loaders.datasets.base import Source
from shardmill.loaders.datasets.decoding import Decoding, Pixels
from shardmill.loaders.datasets.fetching import Shelf
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.workers.timing import Stage
from shardmill.storage.base import Storage

_MOST_FILES_AHEAD = 8192
_RUN = 16


def decode_with_opencv(data: bytes, shrunk_by: int = 1) -> Pixels:
    import cv2

    # Those for grey are the scale alone.
    scale = getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{shrunk_by}") if shrunk_by > 1 else 0
    flags = cv2.IMREAD_COLOR_RGB | scale
    with Stage("decode"):
        # Not imread, which returns part of a truncated JPEG.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        raise ValueError("it is truncated, or is not an image that OpenCV reads")
    return np.asarray(image, np.uint8)


def decode_with_pillow(data: bytes) -> Pixels:
    from PIL import Image, ImageOps

    with Stage("decode"):
        try:
            # Upright, as OpenCV gives it.
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
            if image.mode.startswith("I;16"):  # `convert` would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
        except (OSError, SyntaxError) as error:
            raise ValueError("it is truncated, or is not an image that Pillow reads") from error


class ImageSource(Source):
    _decoding = Decoding()

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._ahead: Shelf[int, bytes] = Shelf(_MOST_FILES_AHEAD)

    @abstractmethod
    def _fetch(self, index: int) -> bytes: ...

    @abstractmethod
    def _label(self, index: int) -> Any: ...

    @abstractmethod
    def _undecodable(self, index: int, error: ValueError) -> Exception: ...

    @abstractmethod
    def _content(self, index: int) -> str:
        """A name that changes whenever the file's bytes do; empty if there is none."""

    def _decode(self, index: int, data: bytes) -> Pixels:
        from shardmill.formats.jpeg import plain_header

        header = plain_header(data) if self._decoding.resizing else None
        factor = self._decoding.shrinkable_by(min(header.width, header.height)) if header else 1
        return decode_with_opencv(data, factor)

    def _with_decoding(self, decoding: Decoding) -> Source:
        other = copy.copy(self)
        other._decoding = decoding
        return other

    def _run_ahead(self, indices: Indices) -> None:
        if not self._storage.is_local:
            wanted = (i for i in indices.tolist() if not self._decoding.has(self._content(i)))
            self._ahead.start(wanted, self._fetch)

    def _samples(self, indices: Indices) -> Iterator[tuple[Pixels, Any]]:
        # Read in runs: Python is several times slower just after a decode has swept the caches.
        for start in range(0, len(indices), _RUN):
            for index, content, found, label in [
                *map(self._attempt, indices[start : start + _RUN].tolist())
            ]:
                if isinstance(found, Exception):
                    raise found
                if isinstance(found, bytes):
                    try:
                        found = self._decoding.finish(content, self._decode(index, found))  # noqa: PLW2901
                    except ValueError as error:
                        raise self._undecodable(index, error) from error
                yield found, label

    def _attempt(self, index: int) -> tuple[int, str, bytes | Pixels | Exception, Any]:
        content = self._content(index) if self._decoding.cache else ""
        found: bytes | Pixels | Exception | None
        try:
            if (found := self._decoding.kept(content)) is None:
                found = self._ahead.take(index, self._fetch)
            else:
                self._ahead.forget(index)  # It may have been asked for before another rank kept it.
        except Exception as error:  # Raised in its sample's turn, so that the right one is named.
            found = error
        return index, content, found, self._label(index)
