"""The usual augmentations, in few passes over the pixels."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.loaders.datasets.decoding import Pixels, Resizing
from shardmill.loaders.transforms import antialiased, colour, geometry
from shardmill.loaders.transforms.base import GrainCompatible, on_image
from shardmill.loaders.transforms.bilinear import LEAST_SIZE

if TYPE_CHECKING:
    from shardmill.loaders.transforms.fused import FusedCrops

_FULL_SCALE = 2**31  # No image has so long a side, so none is decoded at a smaller scale.


@dataclass(frozen=True)
class ImagePipeline(GrainCompatible):
    """The operation that `create_transforms` returns."""

    size: int
    is_training: bool
    recipe: str
    channels_first: bool
    dtype: str = "float32"
    resize_size: int = 0  # These two belong to the "torchvision" recipe.
    interpolation: str = "bilinear"

    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        return on_image(element, lambda image: self._augment(self.resize(image), rng).array())

    def _random_map_for_collating(self, element: Any, rng: np.random.Generator) -> Any:
        return on_image(element, lambda image: self._augment(self.resize(image), rng))

    @property
    def _resizing(self) -> Resizing:
        if self.recipe == "default":
            return Resizing(f"square {self.size}", self.size, self.resize)
        if self.recipe == "torchvision":
            name = f"Pillow {version('pillow')} {self.interpolation} {self.resize_size}"
            return Resizing("none" if self.is_training else name, _FULL_SCALE, self.resize)
        if self.is_training:
            return Resizing("none", math.ceil(self.size / geometry.SMALLEST_CROP), self.resize)
        side = geometry.side_for_centre_crop(self.size)
        return Resizing(f"shorter side {side}", side, self.resize)

    @property
    def _can_fuse(self) -> bool:
        return self.recipe == "imagenet" and self.is_training and self.size >= LEAST_SIZE

    @cached_property
    def _fused(self) -> "FusedCrops":
        from shardmill.loaders.transforms.fused import FusedCrops

        return FusedCrops(self.size, self.channels_first, self.dtype, self._resizing.least_side)

    def __call__(self, *, image: Any, **others: Any) -> dict[str, Any]:
        """Transform one image as albumentations would, drawing from NumPy's global generator."""
        rng = np.random.default_rng(np.random.randint(2**62))
        return {**others, "image": self.random_map(image, rng)}

    def resize(self, image: Any) -> Pixels:
        """Apply the first step, which is not random. Its result can replace the original image."""
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise ValueError(
                f"create_transforms takes RGB uint8 [height, width, 3], not {pixels.dtype} "
                f"{list(pixels.shape)}. If the sample has a path, put OpenCVLoadImageMap() first."
            )
        if not pixels.size:
            raise ValueError(f"The image has no pixels: its shape is {list(pixels.shape)}.")
        if self.recipe == "default":
            return geometry.resize(pixels, self.size, self.size)
        if self.is_training:
            return pixels
        if self.recipe == "torchvision":
            return antialiased.resize_shorter_side(pixels, self.resize_size, self.interpolation)
        return geometry.resize_for_centre_crop(pixels, self.size)

    def _augment(self, image: Pixels, rng: np.random.Generator) -> colour.FinalImage:
        matrix = colour.UNCHANGED
        if self.recipe == "torchvision" and self.is_training:
            resize = partial(antialiased.resize, interpolation=self.interpolation)
            image = geometry.crop_and_flip(image, self.size, rng, resize)
        elif self.recipe == "torchvision":
            image = antialiased.centre_crop(image, self.size)
        elif not self.is_training:
            image = geometry.centre_crop(image, self.size)
        elif self.recipe == "imagenet":
            image = geometry.crop_and_flip(image, self.size, rng)
        else:
            image = geometry.flip_rotate_crop(image, rng)
            if rng.random() < 0.5:
                matrix = colour.random_jitter(image, rng)
        return colour.FinalImage(
            image, matrix, np.dtype(self.dtype), channels_first=self.channels_first
        )
