"""Colour jitter and normalisation, as one matrix and one pass over the pixels."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.formats.machine import kernel, piece
from shardmill.loaders.engine.collate import Unwritten
from shardmill.loaders.sources.decoding import Pixels

Floats = NDArray[np.float32]

_MEAN = np.array([0.485, 0.456, 0.406])
_STD = np.array([0.229, 0.224, 0.225])
_SCALE = (1 / (255 * _STD)).astype(np.float32)
_SHIFT = (-_MEAN / _STD).astype(np.float32)

_LUMA = np.array([0.299, 0.587, 0.114])
_IDENTITY = np.eye(3)
_GREY_AXIS = np.full((3, 3), 1 / 3)
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)

UNCHANGED = np.eye(3, 4, dtype=np.float32)


def random_jitter(image: Pixels, rng: np.random.Generator) -> Floats:
    """[3, 4]: brightness, contrast and saturation within 0.2, and hue within 0.05 of a turn."""
    brightness, contrast, saturation = rng.uniform(0.8, 1.2, 3).tolist()
    angle = rng.uniform(-0.05, 0.05) * 2 * math.pi
    hue = _GREY_AXIS + math.cos(angle) * (_IDENTITY - _GREY_AXIS) + math.sin(angle) * _QUARTER_TURN
    matrix = np.empty((3, 4), np.float32)
    matrix[:, :3] = (
        brightness * contrast * hue @ (saturation * _IDENTITY + (1 - saturation) * _LUMA)
    )
    matrix[:, 3] = brightness * (1 - contrast) * (_LUMA @ cv2.mean(image)[:3])
    return matrix


class Normalised(Unwritten):
    def __init__(self, image: Pixels, colour: Floats, *, channels_first: bool) -> None:
        height, width, _ = image.shape
        self.shape = (3, height, width) if channels_first else image.shape
        self._pixels, self._colour = np.ascontiguousarray(image).reshape(-1), colour
        self._kernel = _to_planes if channels_first else _to_pixels

    def write(self, out: Floats) -> None:
        self._kernel(self._pixels, self._colour, out.reshape(-1))


@piece
def _level(row: Any, pixels: Pixels, at: int, channel: int) -> Any:
    value = row[0] * np.float32(pixels[3 * at]) + row[1] * np.float32(pixels[3 * at + 1])
    value += row[2] * np.float32(pixels[3 * at + 2]) + row[3]
    return min(max(value, np.float32(0)), np.float32(255)) * _SCALE[channel] + _SHIFT[channel]


@piece
def _row(colour: Floats, channel: int) -> Any:
    """In registers: read in the loop, each store would force a reload and stop vectorising."""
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
