"""From a sample's path to its pixels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shardmill._errors import SourceError
from shardmill.loaders.engine.timing import Stage
from shardmill.loaders.sources.images import Pixels, decode_with_opencv, decode_with_pillow
from shardmill.loaders.transforms.base import GrainCompatible, on_image
from shardmill.store.locations import Location, open_storage
from shardmill.store.retries import with_retries


def _load(decode: Callable[[bytes], Pixels], path: Location) -> Pixels:
    with Stage("read"):
        data = with_retries(partial(open_storage(path).read, ""))
    try:
        return decode(data)
    except ValueError as error:
        raise SourceError(f"Cannot decode {path}: {error}. Replace or remove it.") from error


class OpenCVLoadImageMap(GrainCompatible):
    """`(path or URL, anything)` to `(upright RGB uint8 array, anything)`."""

    def map(self, element: Any) -> Any:
        return on_image(element, partial(_load, decode_with_opencv))


class PILoadImageMap(GrainCompatible):
    """As `OpenCVLoadImageMap`, decoding with Pillow."""

    def map(self, element: Any) -> Any:
        return on_image(element, partial(_load, decode_with_pillow))
