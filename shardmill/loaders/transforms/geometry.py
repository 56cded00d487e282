"""Random crops, flips and rotations."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from shardmill.loaders.datasets.decoding import Pixels

CROP_ATTEMPTS = 10
_MOST_DEGREES = 30
IMAGENET_CROP = 0.08, (3 / 4, 4 / 3)  # The least area, and the range of width over height.
SMALLEST_CROP = math.sqrt(IMAGENET_CROP[0] * IMAGENET_CROP[1][0])  # Of the shorter side.
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}


def resize(image: Pixels, width: int, height: int) -> Pixels:
    if image.shape[:2] == (height, width):
        return image
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)


def random_box(
    width: int, height: int, least_area: float, ratio: tuple[float, float], rng: np.random.Generator
) -> tuple[int, int, int, int]:
    """Draw the left, top, width and height of a random resized crop."""
    low, high = map(math.log, ratio)
    for _ in range(CROP_ATTEMPTS):
        area, shape, across, down = rng.random(4).tolist()
        pixels = width * height * (least_area + (1 - least_area) * area)
        aspect = math.exp(low + (high - low) * shape)
        w, h = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < w <= width and 0 < h <= height:
            return int(across * (width - w + 1)), int(down * (height - h + 1)), w, h
    w, h = min(width, round(height * ratio[1])), min(height, round(width / ratio[0]))
    return (width - w) // 2, (height - h) // 2, w, h


def flip_rotate_crop(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Flip a square both ways, rotate it and crop it, each half the time, in a single warp."""
    size = len(image)
    mirror, upend, rotate, crop = (draw < 0.5 for draw in rng.random(4).tolist())
    left, top, w, h = random_box(size, size, 0.8, (0.75, 1.33), rng) if crop else (0, 0, size, size)
    if not rotate:  # Resizing is the same warp, in a third of the time.
        image = resize(image[top : top + h, left : left + w], size, size) if crop else image
        flip = _FLIP_CODES.get((mirror, upend))
        return image if flip is None else np.asarray(cv2.flip(image, flip), np.uint8)

    # From an output pixel back to the input, with both measured from the centre.
    angle = math.radians((2 * rng.random() - 1) * _MOST_DEGREES)
    cos, sin, x, y = math.cos(angle), math.sin(angle), -1 if mirror else 1, -1 if upend else 1
    rows = []
    for a, b in ((x * cos, -x * sin), (y * sin, y * cos)):
        across, down = a * w / size, b * h / size
        shift = a * (left + (w - size) / 2) + b * (top + (h - size) / 2)
        rows.append((across, down, shift + (size - 1) / 2 * (1 - across - down)))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, np.array(rows), (size, size), flags=flags), np.uint8)


def crop_and_flip(
    image: Pixels,
    size: int,
    rng: np.random.Generator,
    resize: Callable[[Pixels, int, int], Pixels] = resize,
) -> Pixels:
    left, top, w, h = random_box(image.shape[1], image.shape[0], *IMAGENET_CROP, rng)
    cropped = resize(image[top : top + h, left : left + w], size, size)
    return np.asarray(cv2.flip(cropped, 1), np.uint8) if rng.random() < 0.5 else cropped


def side_for_centre_crop(size: int) -> int:
    return round(size * 256 / 224)


def resize_for_centre_crop(image: Pixels, size: int) -> Pixels:
    scale = side_for_centre_crop(size) / min(image.shape[:2])
    return resize(image, round(image.shape[1] * scale), round(image.shape[0] * scale))


def centre_crop(image: Pixels, size: int) -> Pixels:
    top, left = ((side - size) // 2 for side in image.shape[:2])
    return image[top : top + size, left : left + size]
