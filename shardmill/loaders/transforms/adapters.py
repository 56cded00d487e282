"""Other libraries' callables as operations."""

import copy
import inspect
import random
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from shardmill.loaders.transforms.base import GrainCompatible, on_field, on_image, own_attribute


class _PerThread:
    """Gives each thread its own copy of an object that is not safe to share."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _PerThread, (self._original,)

    def get(self) -> Any:
        if not hasattr(self._local, "copy"):
            self._local.copy = copy.deepcopy(self._original)
        return self._local.copy


class AlbumentationsTransform(GrainCompatible):
    """An operation that applies an albumentations pipeline to each image, seeded for each sample.

    Args:
        transforms: Called as `transforms(image=image)["image"]`. `create_transforms` makes one.

    Example:
        Loader(data, 64, operations=[AlbumentationsTransform(A.Compose([A.Resize(224, 224)]))])
    """

    def __init__(self, transforms: Callable[..., Any]) -> None:
        self.transforms = transforms
        self._copies = _PerThread(transforms)

    @property
    def _resizing(self) -> Any:
        return own_attribute(self.transforms, "_resizing")

    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        transforms: Any = self.transforms
        if hasattr(transforms, "random_map"):
            return transforms.random_map(element, rng)
        if hasattr(transforms, "set_random_state"):
            # albumentations ignores the global seeds. Its `set_random_seed` gives every step the
            # same numbers, so that two flips of p = 0.5 always happen together.
            transforms = self._copies.get()
            transforms.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        return on_image(element, lambda image: transforms(image=image)["image"])


class CLIPAlbumentationsTransform(AlbumentationsTransform):
    """The same operation as `AlbumentationsTransform`, named for `(image, text)` samples."""

    _resizing = AlbumentationsTransform._resizing


class TokenizerMap(GrainCompatible):
    """An operation that turns `(image, text)` into `(image, token ids)`.

    Args:
        tokenizer: A Hugging Face tokenizer, or one like open_clip's that takes a list of texts.
        context_length: The number of ids that each text is padded or cut to.

    Example:
        Loader(pairs, 64, operations=[TokenizerMap(open_clip.get_tokenizer("ViT-B-32"))])
    """

    def __init__(self, tokenizer: Callable[..., Any], context_length: int = 77) -> None:
        self.tokenizer, self.context_length = tokenizer, context_length
        self._copies = _PerThread(tokenizer)
        self._is_hugging_face = hasattr(tokenizer, "model_input_names")
        self._options = {}
        with suppress(TypeError, ValueError):
            inspect.signature(tokenizer).bind([""], context_length=context_length)
            self._options = {"context_length": context_length}

    def map(self, element: Any) -> Any:
        return on_field(element, 1, ("text", "caption", "txt"), self._tokens)

    def _tokens(self, text: str) -> Any:
        if not self._is_hugging_face:
            return np.asarray(self.tokenizer([text], **self._options)[0])
        encoded = self._copies.get()(
            text, padding="max_length", truncation=True, max_length=self.context_length
        )
        return np.array(encoded["input_ids"], np.int64)
