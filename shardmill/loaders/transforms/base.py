"""Helpers that shardmill's operations share."""

import sys
from collections.abc import Callable, Mapping
from typing import Any


def on_field(sample: Any, place: int, keys: tuple[str, ...], change: Callable[[Any], Any]) -> Any:
    """Change one element of a tuple or list, one value of a dict, or else the whole sample."""
    if type(sample) is tuple:
        return (*sample[:place], change(sample[place]), *sample[place + 1 :])
    if isinstance(sample, Mapping):
        key = next((key for key in keys if key in sample), None)
        if key is None:
            raise KeyError(f"The sample has {list(sample)}, but the operation needs {keys[0]!r}.")
        return {**sample, key: change(sample[key])}
    if isinstance(sample, tuple | list):
        fields = (*sample[:place], change(sample[place]), *sample[place + 1 :])
        return getattr(type(sample), "_make", type(sample))(fields)
    return change(sample)


def on_image(sample: Any, change: Callable[[Any], Any]) -> Any:
    return on_field(sample, 0, ("image",), change)


def own_attribute(operation: Any, name: str) -> Any:
    """Return an attribute only if the operation's own class defines it, and otherwise None.

    The loader finds its shortcuts this way. A subclass or a proxy does not inherit them, because
    it may do extra work that a shortcut would skip.
    """
    return getattr(operation, name) if name in vars(type(operation)) else None


class GrainCompatible:
    """Registers an operation as one of Grain's, since Grain's loader accepts no others.

    Importing Grain is slow, so this happens only if the program has already imported it.
    """

    def __new__(cls, *_: Any, **__: Any) -> Any:
        if grain := sys.modules.get("grain"):
            kinds = grain.transforms
            (kinds.RandomMap if hasattr(cls, "random_map") else kinds.Map).register(cls)
        return super().__new__(cls)
