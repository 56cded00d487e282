"""Seeding random generators from a 64-bit key: the global ones, and one for each sample."""

import hashlib
import random
import sys
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence


def seed_globals(key: int) -> None:
    """Seed the global generators. Only a process may: threads share them with the trainer."""
    random.seed(key)
    # All three are Mersenne twisters, and one seed would give them related streams.
    np.random.seed((key >> 32, key & 0xFFFFFFFF, 1))
    if torch := sys.modules.get("torch"):
        # `initial_seed()` must fit an int64. The generator uses only the low 32 bits.
        torch.default_generator.manual_seed(key % 2**63)
    if paddle := sys.modules.get("paddle"):
        paddle.base.core.default_cpu_generator().manual_seed(key >> 1)


def seed_bytes(key: int, size: int = 32) -> bytes:
    """Return what `generator_for` starts from."""
    return hashlib.shake_128(key.to_bytes(8)).digest(size)


class _Keyed(ISpawnableSeedSequence):
    """A seed sequence that skips NumPy's slow mixing, because a key is already a hash."""

    def __init__(self, key: int) -> None:
        self._key = key
        self._spawner: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        size = n_words * np.dtype(dtype).itemsize
        return np.frombuffer(seed_bytes(self._key, size), dtype)

    def spawn(self, n_children: int) -> Any:
        self._spawner = self._spawner or np.random.SeedSequence(self._key)
        return self._spawner.spawn(n_children)


def generator_for(key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_Keyed(key)))  # type: ignore[arg-type]
