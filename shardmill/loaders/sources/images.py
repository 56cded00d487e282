"""Sources whose samples are image files."""

import io
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.engine.timing import Stage
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.sources.base import Source
from shardmill.loaders.sources.fetching import Shelf
from shardmill.store.storage import Storage

Pixels = NDArray[np.uint8]

_MOST_FILES_AHEAD = 8192
_RUN = 16


def decode_with_opencv(data: bytes) -> Pixels:
    import cv2

    with Stage("decode"):
        # Not imread, which returns part of a truncated JPEG.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB) if data else None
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
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._ahead: Shelf[int, bytes] = Shelf(_MOST_FILES_AHEAD)

    @abstractmethod
    def _fetch(self, index: int) -> bytes: ...

    @abstractmethod
    def _label(self, index: int) -> Any: ...

    @abstractmethod
    def _undecodable(self, index: int, error: ValueError) -> Exception: ...

    def _decode(self, data: bytes) -> Pixels:
        return decode_with_opencv(data)

    def _run_ahead(self, indices: Indices) -> None:
        if not self._storage.is_local:
            self._ahead.start(indices.tolist(), self._fetch)

    def _samples(self, indices: Indices) -> Iterator[tuple[Pixels, Any]]:
        # Read in runs: Python is several times slower just after a decode has swept the caches.
        for start in range(0, len(indices), _RUN):
            run = indices[start : start + _RUN].tolist()
            for index, data, label in [(i, self._attempt(i), self._label(i)) for i in run]:
                if isinstance(data, Exception):
                    raise data
                try:
                    image = self._decode(data)
                except ValueError as error:
                    raise self._undecodable(index, error) from error
                yield image, label

    def _attempt(self, index: int) -> bytes | Exception:
        try:
            return self._ahead.take(index, self._fetch)
        except Exception as error:  # Raised in its sample's turn, so that the right one is named.
            return error
