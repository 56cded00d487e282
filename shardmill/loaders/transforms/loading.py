"""From a sample's path to its pixels."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from shardmill._errors import SourceError
from shardmill.loaders.datasets.decoding import Decoding, Pixels
from shardmill.loaders.datasets.images import decode_with_opencv, decode_with_pillow
from shardmill.loaders.transforms.base import GrainCompatible, on_image
from shardmill.loaders.workers.timing import Stage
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
                # A file's decoder is in the name, since these never decode at a reduced scale.
                content = f"{type(self).__name__} {storage.root}:{file.size}:{file.stamp}"
                if (image := self._decoding.kept(content)) is not None:
                    return image
            data = with_retries(partial(storage.read, ""))
        try:
            image = self._decode(data)
        except ValueError as error:
            raise SourceError(f"Cannot decode {path}: {error}. Replace or remove it.") from error
        return self._decoding.finish(content, image) if content else image


class OpenCVLoadImageMap(_LoadImage):
    """`(path or URL, anything)` to `(upright RGB uint8 array, anything)`."""

    _decode = staticmethod(decode_with_opencv)
    _with_decoding = _LoadImage._with_decoding


class PILoadImageMap(_LoadImage):
    """As `OpenCVLoadImageMap`, decoding with Pillow."""

    _decode = staticmethod(decode_with_pillow)
    _with_decoding = _LoadImage._with_decoding
