"""Saving and restoring the random state that a sampler uses, so that an epoch can be replayed."""

import base64
import random
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardmill.loaders.order.permutation import key_of
from shardmill.store.records import digest

Snapshot = dict[str, Any]
Drawing = Callable[[], AbstractContextManager[None]]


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


def digests(states: Snapshot) -> dict[str, str]:
    return {name: digest(state) for name, state in states.items()}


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


def for_epoch(shared: Mapping[str, Generator], own: Mapping[str, Generator], epoch: Any) -> Drawing:
    """Reseed `own`, and return private copies of `shared`, from their states and the epoch."""
    key = key_of("epoch", digest(snapshot(shared), snapshot(own), epoch))
    restore(own, seeded(own, key))
    return partial(drawing_from, shared, seeded(shared, key))


@contextmanager
def drawing_from(generators: Mapping[str, Generator], private: Snapshot | None) -> Iterator[None]:
    """Draw from the `private` state inside the block, then restore the trainer's own state."""
    if private is None or not generators:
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


@dataclass
class StandIn:
    """After a resume, private copies of the global generators, which go on as in the saved run.

    A copy gives way once the trainer restores, reseeds or draws from the real generator. Each is
    judged alone: a library that draws from `random` must not change the shuffles of torch's.
    """

    private: Snapshot = field(default_factory=dict)
    untouched: dict[str, str] = field(default_factory=dict)  # The real ones' digests on loading.

    def give_way(
        self, generators: Mapping[str, Generator], when_saved: Any, *, to_draws: bool
    ) -> None:
        """Drop the copies whose real generators are as when saved or, `to_draws`, have changed."""
        if not self.untouched:
            return
        states = snapshot(generators)
        now = digests(states)
        if not isinstance(when_saved, list):  # Older states have one digest of them all.
            when_saved = [*now.values()] if when_saved == digest(states) else []
        self.untouched = {
            name: loaded
            for name, loaded in self.untouched.items()
            if (now[name] == loaded or not to_draws) and now[name] not in when_saved
        }

    def states(self) -> Snapshot:
        return {name: self.private[name] for name in self.untouched}

    def drawing(self, generators: Mapping[str, Generator], everything: bool) -> Drawing:
        """Return what a sampler draws under. Repeating the saved epoch takes `everything`."""
        names = generators if everything else self.untouched
        return partial(drawing_from, {name: generators[name] for name in names}, self.private)
