"""`create_transforms`. It is apart from pipeline.py, which is slow to import."""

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
    """Make an operation that turns an RGB uint8 image into a normalised float32 square.

    Args:
        target_size: The square's side, in pixels.
        is_training: Whether to augment at random.
        recipe: "default" resizes to the square. For training it then flips both ways, rotates,
            jitters the colours and crops, each half the time. "imagenet" takes a random resized
            crop and flips it for training, and otherwise resizes and takes the centre. Both
            normalise with ImageNet's mean and std.
        channels_first: Give `[3, size, size]` instead of `[size, size, 3]`.

    Returns:
        An operation. It can also be called like an albumentations pipeline:
        `transforms(image=image)["image"]`.

    Raises:
        UsageError: The size is not a positive whole number, or the recipe is unknown.

    Example:
        Loader(data, 256, shuffle=True, operations=[create_transforms(224, recipe="imagenet")])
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
