"""Resizing and cropping as torchvision does it: through Pillow, and with its rounding of sizes."""

import numpy as np

from shardmill.loaders.datasets.decoding import Pixels


def resize(image: Pixels, width: int, height: int, interpolation: str) -> Pixels:
    if image.shape[:2] == (height, width):
        return image
    from PIL import Image

    resample = Image.Resampling[interpolation.upper()]
    return np.asarray(Image.fromarray(image).resize((width, height), resample))


def resize_shorter_side(image: Pixels, side: int, interpolation: str) -> Pixels:
    height, width = (int(side * length / min(image.shape[:2])) for length in image.shape[:2])
    return resize(image, width, height, interpolation)


def centre_crop(image: Pixels, size: int) -> Pixels:
    top, left = (round((side - size) / 2) for side in image.shape[:2])
    return image[top : top + size, left : left + size]
