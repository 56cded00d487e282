"""Filling and inspecting the loader's caches."""

import random
from pathlib import Path

import numpy as np

from shardmill.loaders.cache.decoded import DecodedCache


def cached_files(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "usage"]


def entry(number):
    generator = np.random.default_rng(number)
    return generator.bytes(16), generator.integers(0, 256, (30 + number % 20, 41, 3), np.uint8)


def hits(cache, numbers):
    found = 0
    for key, image in map(entry, numbers):
        if (kept := cache.get(key)) is None:
            cache.put(key, image)
        else:
            np.testing.assert_array_equal(kept, image)
            found += 1
    return found


def compete(folder, seed):
    return sum(
        hits(DecodedCache(folder, 200_000), random.Random(seed + n).choices(range(80), k=40))
        for n in range(40)
    )
