"""torchvision's and timm's transforms as operations. Neither library is imported here."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.loaders.transforms.base import on_image

_LIBRARIES = ("torchvision.", "timm.")
_RANDOM_WORDS = ("Rand", "Aug", "Jitter", "GaussianBlur", "GaussianNoise", "Elastic")


def adapted(operation: Any) -> Any:
    """Make one of these transforms take a sample. Return any other operation as it is."""
    first = _steps(operation)[0]
    if not _is_theirs(first) or type(first).__name__ == "Lambda":  # That may expect anything.
        return operation
    is_v2 = all(".v2." in _module(step) for step in (operation, first))
    return _OnImages(operation, type(first).__name__ != "ToPILImage", takes_sample=is_v2)


def warn_if_random(operations: Iterable[Any]) -> None:
    steps = (step for operation in operations for step in _steps(operation, through="Compose"))
    names = (type(step).__name__ for step in steps if _is_theirs(step))
    if name := next((n for n in names if any(word in n for word in _RANDOM_WORDS)), None):
        warnings.warn(
            f"{name} draws from the global generators, which threads share with the trainer. So "
            "its draws will differ between runs, and after a resume. To repeat them, give the "
            "Loader processes=N.",
            stacklevel=3,
        )


@dataclass(frozen=True)
class _OnImages:
    transform: Any
    needs_pillow: bool
    takes_sample: bool  # A v2 transform also moves a sample's boxes and masks.

    def map(self, sample: Any) -> Any:
        if self.takes_sample:
            return self.transform(self._with_pillow(sample))
        return on_image(sample, lambda image: self.transform(self._as_pillow(image)))

    def _with_pillow(self, sample: Any) -> Any:
        if isinstance(sample, dict) and "image" not in sample:
            return sample
        return on_image(sample, self._as_pillow)

    def _as_pillow(self, image: Any) -> Any:
        is_rgb = isinstance(image, np.ndarray) and (image.dtype, image.shape[2:]) == (
            np.uint8,
            (3,),
        )
        if not (is_rgb and self.needs_pillow):
            return image
        from PIL import Image

        return Image.fromarray(image)


def _steps(operation: Any, through: str = "") -> list[Any]:
    """Flatten the containers whose class name ends with `through`."""
    inner = getattr(operation, "transforms", None)
    is_opened = _is_theirs(operation) and type(operation).__name__.endswith(through)
    if not (is_opened and isinstance(inner, Iterable)):
        return [operation]
    return [step for each in inner for step in _steps(each, through)] or [operation]


def _is_theirs(operation: Any) -> bool:
    return bool(_module(operation))


def _module(operation: Any) -> str:
    """Return the module of the operation's class or base class, if it is in these libraries."""
    modules = (f"{base.__module__}." for base in type(operation).__mro__)
    return next((module for module in modules if module.startswith(_LIBRARIES)), "")
