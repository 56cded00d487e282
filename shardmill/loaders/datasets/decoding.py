"""An image's first steps, which are not random: decoding, resizing, and keeping the result."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill.loaders.datasets.disk_cache import SIZE, parse_size
from shardmill.loaders.workers.timing import Stage

if TYPE_CHECKING:
    from shardmill.loaders.datasets.decoded_cache import DecodedCache

Pixels = NDArray[np.uint8]

# Raise this when these steps' pixels change, so that no cache gives the old ones.
_REVISION = 1


@dataclass(frozen=True)
class Resizing:
    name: str  # The same name means the same pixels.
    least_side: int  # A JPEG may be decoded smaller, while its shorter side stays this long.
    apply: Callable[[Pixels], Pixels]


@dataclass(frozen=True)
class Decoding:
    resizing: Resizing | None = None
    cache: "DecodedCache | None" = None

    def shrinkable_by(self, shorter_side: int) -> int:
        least = self.resizing.least_side if self.resizing else shorter_side
        return next((factor for factor in (8, 4, 2) if shorter_side >= factor * least), 1)

    def has(self, content: str) -> bool:
        return self.cache is not None and self._key(content) in self.cache

    def kept(self, content: str) -> Pixels | None:
        return self.cache.get(self._key(content)) if self.cache and content else None

    def finish(self, content: str, decoded: Pixels) -> Pixels:
        with Stage("transform"):
            image = self.resizing.apply(decoded) if self.resizing else decoded
        if self.cache and content:
            self.cache.put(self._key(content), image)
        return image

    def _key(self, content: str) -> bytes:
        text = f"{self._settings} {content}".encode(errors="backslashreplace")
        return hashlib.blake2b(text, digest_size=16).digest()

    @cached_property
    def _settings(self) -> str:
        import cv2
        import simplejpeg

        resizing = self.resizing and (self.resizing.name, self.resizing.least_side)
        return repr((_REVISION, cv2.__version__, simplejpeg.__version__, resizing))


def open_decoded_cache(asked: Any) -> "DecodedCache | None":
    """From `Loader`'s `cache_decoded`."""
    if asked is None or asked is False:
        return None
    from shardmill.loaders.datasets.decoded_cache import LEAST_LIMIT, DecodedCache

    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shardmill/decoded")
    limit: Any = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    match asked:
        case True:
            pass
        case int() | float():
            limit = asked
        case str() if SIZE.fullmatch(asked.strip().lower()):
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
