"""Collecting a batch's images into runs for `FusedCrops`, while the rest of it is collated."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.datasets.decoding import Pending
from shardmill.loaders.timing import Stage
from shardmill.loaders.transforms.deferred import WholeField

if TYPE_CHECKING:
    from shardmill.loaders.cache.decoded import DecodedCache
    from shardmill.loaders.transforms.pipeline import ImagePipeline

_MOST_BYTES_WAITING = 2**23


class FusedImages(WholeField):
    """One batch's images. `blame` makes the error for a row that fails."""

    def __init__(
        self,
        pipeline: "ImagePipeline",
        seeds: bytes,
        array: NDArray[Any],
        blame: Callable[[int, Exception], Exception],
    ) -> None:
        self._pipeline, self._crops, self._blame = pipeline, pipeline._fused, blame
        self._seeds, self._array = np.frombuffer(seeds, np.int64).reshape(-1, 4), array
        self._waiting: list[Pending] = []
        self._cache: DecodedCache | None = None
        self._done = self._bytes = 0

    def add(self, image: Any) -> "FusedImages":
        """Take the next row's image, and return what stands in for it."""
        if type(image) is not Pending:
            self._flush()
            self._crop_pixels(self._done, image)
            self._done += 1
            return self
        if self._bytes > _MOST_BYTES_WAITING or image.cache is not self._cache:
            self._flush()
            self._cache = image.cache
        self._waiting.append(image)
        self._bytes += len(image.data)
        return self

    def array(self) -> NDArray[Any]:
        self._flush()
        return self._array

    def _flush(self) -> None:
        if not (waiting := self._waiting):
            return
        rows = slice(self._done, self._done + len(waiting))
        self._waiting, self._bytes, self._done = [], 0, rows.stop
        run = [image.data for image in waiting], self._seeds[rows], self._array[rows]
        with Stage("transform" if self._cache else "decode"):
            crops, cache = self._crops, self._cache
            left = crops.from_cache(cache, *run) if cache else crops.from_jpegs(*run)
        for number in left:
            try:
                with Stage("read"):
                    image = waiting[number].load()
            except Exception as error:
                raise self._blame(rows.start + number, error) from error
            self._crop_pixels(rows.start + number, image)

    def _crop_pixels(self, row: int, image: Any) -> None:
        with Stage("transform"):
            pixels = self._pipeline.resize(image)
            self._crops.from_pixels(pixels, self._seeds[row : row + 1], self._array[row : row + 1])
