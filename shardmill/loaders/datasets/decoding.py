"""Decoding images, resizing them and caching the result. None of these steps is random."""

import hashlib
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill._threads import usable_memory
from shardmill.loaders.cache.sizes import bytes_in, parse_size
from shardmill.loaders.timing import Stage
from shardmill.storage.locations import cache_folder

if TYPE_CHECKING:
    from shardmill.loaders.cache.decoded import DecodedCache

Pixels = NDArray[np.uint8]

# Raise this when decoded or resized pixels change, so that no cache returns the old pixels.
_REVISION = 1


@dataclass(frozen=True)
class Resizing:
    """The resize that the operations begin with."""

    name: str  # Part of the cache key: equal names must give equal pixels.
    least_side: int  # A JPEG may be decoded smaller, while its shorter side stays this long.
    apply: Callable[[Pixels], Pixels]


class Pending(NamedTuple):
    """An image that is left for the operation to decode, or to take from the cache."""

    data: bytes  # An intact, upright JPEG, or else a key of `cache`.
    cache: "DecodedCache | None"
    load: Callable[[], Pixels]  # The usual way, in case that fails.


@dataclass(frozen=True)
class Decoding:
    """How to resize and cache images as they are decoded.

    A `content` argument is text that changes whenever the image file's bytes do. If it is empty,
    the image is not cached.
    """

    resizing: Resizing | None = None
    cache: "DecodedCache | None" = None
    defers: bool = False  # Whether a sample may hold a `Pending` image.

    def at_full_size(self) -> "Decoding":
        """Drop the resize, for code that must see each image as indexing gives it."""
        return Decoding(cache=self.cache)

    def shrinkable_by(self, shorter_side: int) -> int:
        """Return the largest JPEG scale factor that leaves enough pixels for the resize."""
        least = self.resizing.least_side if self.resizing else shorter_side
        return next((factor for factor in (8, 4, 2) if shorter_side >= factor * least), 1)

    def is_cached(self, content: str) -> bool:
        return self.cache is not None and self.key(content) in self.cache

    def cached(self, content: str) -> Pixels | None:
        return self.cache.get(self.key(content)) if self.cache and content else None

    def resize_and_cache(self, content: str, decoded: Pixels) -> Pixels:
        with Stage("transform"):
            image = self.resizing.apply(decoded) if self.resizing else decoded
        if self.cache and content:
            self.cache.put(self.key(content), image)
        return image

    def key(self, content: str) -> bytes:
        text = f"{self._settings} {content}".encode(errors="backslashreplace")
        return hashlib.blake2b(text, digest_size=16).digest()

    @cached_property
    def _settings(self) -> str:
        import cv2
        import simplejpeg

        resizing = self.resizing and (self.resizing.name, self.resizing.least_side)
        return repr((_REVISION, cv2.__version__, simplejpeg.__version__, resizing))


def decode_with_opencv(data: bytes, shrunk_by: int = 1) -> Pixels:
    import cv2

    # The GRAYSCALE flags hold only the scale's bits, so they combine with RGB.
    scale = getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{shrunk_by}") if shrunk_by > 1 else 0
    flags = cv2.IMREAD_COLOR_RGB | scale
    with Stage("decode"):
        # Not imread, which returns part of a truncated JPEG.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        raise ValueError("it is truncated, or is not an image that OpenCV reads")
    return np.asarray(image, np.uint8)


def decode_with_pillow(data: bytes) -> Pixels:
    from PIL import Image

    from shardmill.formats import exif, png

    with Stage("decode"):
        try:
            # Apply the EXIF rotation, as OpenCV does.
            image = exif.upright(Image.open(io.BytesIO(png.without_large_metadata(data))))
            if image.mode.startswith("I;16"):  # `convert` would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
        except (OSError, SyntaxError) as error:
            raise ValueError("it is truncated, or is not an image that Pillow reads") from error


def open_decoded_cache(asked: Any) -> "DecodedCache | None":
    """Open the cache that `Loader`'s `cache_decoded` argument asks for, if any."""
    if asked is None or asked is False:
        return None
    from shardmill.loaders.cache.decoded import LEAST_LIMIT, DecodedCache

    folder = cache_folder("decoded")
    limit: Any = usable_memory() // 2
    match asked:
        case True:
            pass
        case int() | float():
            limit = asked
        case str() if bytes_in(asked) is not None:
            limit = asked
        case str() | os.PathLike() if asked and "://" not in os.fspath(asked):
            folder = Path(asked)
        case (str() | os.PathLike() as place, int() | float() | str() as size) if "://" not in str(
            place
        ):
            folder, limit = Path(place), size
        case _:
            raise UsageError(
                f'cache_decoded is {asked!r}. Give True, a limit such as "50GB", a local folder, '
                "or (folder, limit)."
            )
    if (size := parse_size(limit, "The limit of cache_decoded")) < LEAST_LIMIT:
        raise UsageError(f'cache_decoded is limited to {size:,} bytes. Give more, such as "50GB".')
    return DecodedCache(folder.expanduser().absolute(), size)
