"""Colour jitter and normalisation, as one matrix and one pass over the pixels."""

import math
from operator import mul
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import inline, kernel
from shardmill.loaders.datasets.decoding import Pixels
from shardmill.loaders.transforms.deferred import DeferredArray

Floats = NDArray[np.float32]

_MEAN = np.array([0.485, 0.456, 0.406])
_STD = np.array([0.229, 0.224, 0.225])
SCALE = (1 / (255 * _STD)).astype(np.float32)
SHIFT = (-_MEAN / _STD).astype(np.float32)

_LUMA = 0.299, 0.587, 0.114

UNCHANGED = np.eye(3, 4, dtype=np.float32)


def random_jitter(image: Pixels, rng: np.random.Generator) -> Floats:
    """Draw a [3, 4] colour matrix: brightness, contrast and saturation ±0.2, hue ±0.05 turns."""
    # Plain floats: on so few numbers NumPy is several times slower, and it holds the GIL.
    *factors, turn = rng.random(4).tolist()
    brightness, contrast, saturation = (0.8 + 0.4 * factor for factor in factors)
    angle = (turn - 0.5) * 0.1 * 2 * math.pi
    # The hue is a rotation about the grey axis. Each row is the one above, shifted.
    shared, skew = (1 - math.cos(angle)) / 3, math.sin(angle) / math.sqrt(3)
    gain = brightness * contrast
    a, b, c = (gain * saturation * (shared + own) for own in (math.cos(angle), -skew, skew))
    red, green, blue = (gain * (1 - saturation) * weight for weight in _LUMA)
    lift = brightness * (1 - contrast) * sum(map(mul, _LUMA, cv2.mean(image)))
    rows = (
        (a + red, b + green, c + blue, lift),
        (c + red, a + green, b + blue, lift),
        (b + red, c + green, a + blue, lift),
    )
    return np.array(rows, np.float32)


class FinalImage(DeferredArray):
    """An image after its colour matrix. Floats are also normalised, and uint8 is not."""

    def __init__(
        self, image: Pixels, colour: Floats, dtype: np.dtype[Any], *, channels_first: bool
    ) -> None:
        height, width, _ = image.shape
        self.shape, self.dtype = (3, height, width) if channels_first else image.shape, dtype
        self._image, self._colour, self._channels_first = image, colour, channels_first

    def write(self, out: NDArray[Any]) -> None:
        if self.dtype == np.uint8:
            self._write_levels(out)
        elif self.dtype == np.float32:
            self._write_normalised(out)
        else:  # Numba has no float16 on a CPU.
            self._write_normalised(floats := np.empty(self.shape, np.float32))
            out[...] = floats

    def _write_levels(self, out: Pixels) -> None:
        is_unchanged = self._colour is UNCHANGED
        image = self._image if is_unchanged else cv2.transform(self._image, self._colour)
        if self._channels_first:
            cv2.split(image, list(out))
        else:
            out[...] = image

    def _write_normalised(self, out: Floats) -> None:
        to_layout = _to_planes if self._channels_first else _to_pixels
        to_layout(np.ascontiguousarray(self._image).reshape(-1), self._colour, out.reshape(-1))


@inline
def _level(row: Any, pixels: Pixels, at: int, channel: int) -> Any:
    value = row[0] * np.float32(pixels[3 * at]) + row[1] * np.float32(pixels[3 * at + 1])
    value += row[2] * np.float32(pixels[3 * at + 2]) + row[3]
    return min(max(value, np.float32(0)), np.float32(255)) * SCALE[channel] + SHIFT[channel]


@inline
def _row(colour: Floats, channel: int) -> Any:
    """Load a row into registers. Reading it inside the loop would prevent vectorisation."""
    return colour[channel, 0], colour[channel, 1], colour[channel, 2], colour[channel, 3]


@kernel
def _to_pixels(pixels: Pixels, colour: Floats, out: Floats) -> None:
    red, green, blue = _row(colour, 0), _row(colour, 1), _row(colour, 2)
    for at in range(len(pixels) // 3):
        levels = (
            _level(red, pixels, at, 0),
            _level(green, pixels, at, 1),
            _level(blue, pixels, at, 2),
        )
        out[3 * at], out[3 * at + 1], out[3 * at + 2] = levels


@kernel
def _to_planes(pixels: Pixels, colour: Floats, out: Floats) -> None:
    count = len(pixels) // 3
    for channel in range(3):
        row, plane = _row(colour, channel), out[channel * count :]
        for at in range(count):
            plane[at] = _level(row, pixels, at, channel)
