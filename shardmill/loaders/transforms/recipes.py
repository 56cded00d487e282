"""`create_transforms`. It is apart from pipeline.py, which is slow to import."""

from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from shardmill._errors import UsageError

if TYPE_CHECKING:
    from shardmill.loaders.transforms.pipeline import ImagePipeline

Recipe = Literal["default", "imagenet", "torchvision"]
Dtype = Literal["float32", "float16", "uint8"]
Interpolation = Literal["bilinear", "bicubic"]


def create_transforms(
    target_size: int,
    *,
    is_training: bool = True,
    recipe: Recipe = "default",
    channels_first: bool = False,
    dtype: Dtype = "float32",
    resize_size: int | None = None,
    interpolation: Interpolation = "bilinear",
) -> "ImagePipeline":
    """Make an operation that turns an RGB uint8 image into a square that a model takes.

    Args:
        target_size: The square's side, in pixels.
        is_training: Whether to augment at random.
        recipe: "default" resizes to the square. For training it then flips both ways, rotates,
            jitters the colours and crops, each half the time. "imagenet" takes a random resized
            crop and flips it for training, and otherwise resizes and takes the centre.
            "torchvision" takes the same steps more slowly, with torchvision's antialiasing and
            rounding. Use it to evaluate a model that was trained with torchvision or timm.
        channels_first: Give `[3, size, size]` instead of `[size, size, 3]`.
        dtype: Floats are normalised with ImageNet's mean and std. "uint8" keeps the levels 0 to
            255, for a trainer that normalises on its accelerator.
        resize_size: For "torchvision" evaluation, the shorter side before the crop. The default is
            256/224 of `target_size`.
        interpolation: For "torchvision", how to resize.

    Returns:
        An operation. It can also be called like an albumentations pipeline:
        `transforms(image=image)["image"]`.

    Raises:
        UsageError: A size is too small, a choice is unknown, or the recipe has no such argument.

    Example:
        Loader(data, 256, shuffle=True, operations=[create_transforms(224, recipe="imagenet")])
    """
    from shardmill.loaders.transforms.geometry import side_for_centre_crop
    from shardmill.loaders.transforms.pipeline import ImagePipeline

    if not isinstance(target_size, int | np.integer) or target_size < 1:
        raise UsageError(f"target_size is {target_size!r}. Give the square's side in pixels.")
    _check_choice("recipe", recipe, Recipe)
    _check_choice("dtype", dtype, Dtype)
    _check_choice("interpolation", interpolation, Interpolation)
    if recipe != "torchvision" and (resize_size is not None or interpolation != "bilinear"):
        raise UsageError('resize_size and interpolation need recipe="torchvision".')
    side = side_for_centre_crop(target_size) if resize_size is None else resize_size
    if not isinstance(side, int | np.integer) or side < target_size:
        raise UsageError(f"resize_size is {side!r}. Give at least target_size, {target_size}.")
    pipeline = ImagePipeline(
        int(target_size), is_training, recipe, channels_first, dtype, int(side), interpolation
    )
    # Load the kernel now, so that forked workers inherit it.
    pipeline.random_map(np.zeros((8, 8, 3), np.uint8), np.random.default_rng(0))
    return pipeline


def _check_choice(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in get_args(choices):
        *others, last = (f'"{choice}"' for choice in get_args(choices))
        raise UsageError(f"{name} is {value!r}. Give {', '.join(others)} or {last}.")
