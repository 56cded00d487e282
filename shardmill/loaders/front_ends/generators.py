"""Saving and restoring the random state that a sampler uses, so that an epoch can be replayed."""

import base64
import random
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from shardmill.loaders.order.permutation import key_of

Snapshot = dict[str, Any]


class Generator(NamedTuple):
    """Access to one piece of state, such as a random generator or a sampler's epoch."""

    get: Callable[[], Any]  # Returns a JSON value.
    set: Callable[[Any], object]
    seed: Callable[[int], object] | None = None


def as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _get_python() -> str:
    return as_text(struct.pack("<625I", *random.getstate()[1]))


def _set_python(text: str) -> None:
    random.setstate((3, struct.unpack("<625I", base64.b64decode(text)), None))


def _get_numpy() -> list[Any]:
    state: Any = np.random.get_state()
    return [as_text(state[1].tobytes()), *state[2:]]


def _set_numpy(state: list[Any]) -> None:
    words = np.frombuffer(base64.b64decode(state[0]), np.uint32)
    np.random.set_state(("MT19937", words, state[1], state[2], state[3]))


GLOBALS = {
    "python": Generator(_get_python, _set_python, random.seed),
    "numpy": Generator(_get_numpy, _set_numpy, np.random.seed),
}


def snapshot(generators: Mapping[str, Generator]) -> Snapshot:
    return {name: generator.get() for name, generator in generators.items()}


def restore(generators: Mapping[str, Generator], saved: Snapshot) -> None:
    for name, generator in generators.items():
        generator.set(saved[name])


def seeded(generators: Mapping[str, Generator], key: int) -> Snapshot:
    """Return the state that seeding with `key` would give, leaving the generators unchanged."""
    private = snapshot(generators)
    with drawing_from(generators, private):
        for name, generator in generators.items():
            if generator.seed:
                generator.seed(key_of(name, key) >> 32)
    return private


@contextmanager
def drawing_from(generators: Mapping[str, Generator], private: Snapshot | None) -> Iterator[None]:
    """Draw from the `private` state inside the block, then restore the trainer's own state."""
    if private is None:
        yield
        return
    trainers = snapshot(generators)
    python_state = random.getstate()
    restore(generators, private)
    try:
        yield
    finally:
        private.update(snapshot(generators))
        restore(generators, trainers)
        random.setstate(python_state)  # A snapshot leaves out the value that `gauss` keeps.
