"""Tell from their pixels whether two pictures are one, resized or encoded again.

Both are shrunk to one size, which removes most of what resampling and compression add. What is left
of that is spread over the picture, or lies on its edges. Other content stands out in some window.
"""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardmill.formats.images import STORED_FORMATS

Floats = NDArray[np.float32]

_LEAST_SIDE, _MOST_SIDE = 32, 512
_WINDOW = 4

# The gap that a window may have, in levels of 255: a base, and shares of its own contrast and of
# the gap that is usual in this pair. benchmarks/duplicates.py measures what these achieve.
_BASE, _PER_CONTRAST, _PER_USUAL = 9.0, 0.15, 2.0
_MOST_USUAL = 10.0
_MOST_COLOUR_GAP = 24.0  # JPEG keeps colour coarsely, so only a window's mean is compared.


def are_same_picture(first: bytes, second: bytes) -> bool:
    formats = [*STORED_FORMATS.values()]
    images = [Image.open(io.BytesIO(data), formats=formats) for data in (first, second)]
    is_lossless = {(image.format, image.size) for image in images} == {("PNG", images[0].size)}
    least = (min(sides) for sides in zip(*(image.size for image in images), strict=True))
    width, height = (min(max(side // 2, min(side, _LEAST_SIDE)), _MOST_SIDE) for side in least)
    a, b = (_shrunk(image, (width, height)) for image in images)

    gaps, grey = np.sqrt(_means((a[0] - b[0]) ** 2)), (a[0] + b[0]) / 2
    contrast = np.sqrt(np.maximum(_means(grey**2) - _means(grey) ** 2, 0))
    usual = 0 if is_lossless else min(np.quantile(gaps[::2, ::2], 0.75), _MOST_USUAL)
    if (gaps > _BASE + _PER_CONTRAST * contrast + _PER_USUAL * usual).any():
        return False
    return bool(np.abs(_means(a[1:] - b[1:], 2 * _WINDOW)).max() <= _MOST_COLOUR_GAP)


def _shrunk(image: Image.Image, size: tuple[int, int]) -> Floats:
    """Return [luma and two chromas, height, width]."""
    drafted = image.draft("RGB", (2 * size[0], 2 * size[1]))
    image.load()
    image.info.clear()  # Trainers see the colours under any transparency.
    small = image.convert("RGB").resize(size, Image.Resampling.BILINEAR, drafted and drafted[1])
    return np.array(small.convert("YCbCr").split(), np.float32)


def _means(values: Floats, side: int = _WINDOW) -> Floats:
    """Return the mean of every square window in the last two axes."""
    for _ in range(2):
        taken = min(side, length := values.shape[-1])
        shifted = [values[..., at : length - taken + 1 + at] for at in range(taken)]
        values = (sum(shifted[1:], shifted[0]) / np.float32(taken)).swapaxes(-1, -2)
    return values
