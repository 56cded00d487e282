"""`create_transforms`, apart from the pipeline so that importing it loads no OpenCV or Numba."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from shardmill._errors import UsageError

if TYPE_CHECKING:
    from shardmill.loaders.transforms.pipeline import ImagePipeline


def create_transforms(
    target_size: int,
    *,
    is_training: bool = True,
    recipe: Literal["default", "imagenet"] = "default",
    channels_first: bool = False,
) -> "ImagePipeline":
    """An operation that makes an RGB uint8 image a normalised float32 square.

    "default" resizes to the square, and for training then flips both ways, rotates, jitters the
    colours and crops, each half the time. "imagenet" takes a random resized crop and flips it for
    training, and otherwise resizes and takes the centre. Both use ImageNet's mean and std.

    It can also be called as albumentations' pipelines are: `transforms(image=image)["image"]`.
    """
    from shardmill.loaders.transforms.pipeline import ImagePipeline

    if not isinstance(target_size, int | np.integer) or target_size < 1:
        raise UsageError(f"target_size is {target_size!r}. Give the square's side in pixels.")
    if recipe not in ("default", "imagenet"):
        raise UsageError(f'recipe is {recipe!r}. Give "default" or "imagenet".')
    pipeline = ImagePipeline(int(target_size), is_training, recipe, channels_first)
    # Load the kernel now, so that forked workers inherit it.
    pipeline.random_map(np.zeros((8, 8, 3), np.uint8), np.random.default_rng(0))
    return pipeline
