"""Operations that replace a sample's path with the decoded image."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from shardmill._errors import SourceError
from shardmill.loaders.datasets.decoding import (
    Decoding,
    Pixels,
    decode_with_opencv,
    decode_with_pillow,
)
from shardmill.loaders.timing import Stage
from shardmill.loaders.transforms.base import GrainCompatible, on_image
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.retries import with_retries


class _LoadImage(GrainCompatible):
    _decode: Callable[[bytes], Pixels]
    _decoding = Decoding()

    def map(self, element: Any) -> Any:
        return on_image(element, self._load)

    def _with_decoding(self, decoding: Decoding) -> Any:
        if decoding.cache is None:
            return self
        other = copy.copy(self)
        other._decoding = decoding
        return other

    def _load(self, path: Location) -> Pixels:
        storage, content = open_storage(path), ""
        with Stage("read"):
            file = with_retries(partial(storage.stat, "")) if self._decoding.cache else None
            if file and file.stamp:
                # The key names the decoder: unlike datasets, these always decode at full scale.
                content = f"{type(self).__name__} {storage.root}:{file.size}:{file.stamp}"
                if (image := self._decoding.cached(content)) is not None:
                    return image
            data = with_retries(partial(storage.read, ""))
        try:
            image = self._decode(data)
        except ValueError as error:
            raise SourceError(f"Cannot decode {path}: {error}. Replace or remove it.") from error
        return self._decoding.resize_and_cache(content, image) if content else image


class OpenCVLoadImageMap(_LoadImage):
    """An operation that replaces a path or URL with its image, as an upright RGB uint8 array.

    The path is the first element of a tuple, the "image" of a dict, or else the whole sample.

    Raises:
        SourceError: From `map`, if the file is not an image that OpenCV reads.

    Example:
        image, label = OpenCVLoadImageMap().map(("cat/1.jpg", 0))
    """

    _decode = staticmethod(decode_with_opencv)
    _with_decoding = _LoadImage._with_decoding


class PILoadImageMap(_LoadImage):
    """The same operation as `OpenCVLoadImageMap`, but it decodes with Pillow."""

    _decode = staticmethod(decode_with_pillow)
    _with_decoding = _LoadImage._with_decoding
