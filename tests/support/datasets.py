"""Sources and operations for loader tests. Importable, so that spawned workers can have them."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np


class Noise:
    def random_map(self, sample, rng):
        return sample, rng.random()


class Numbers:
    """Sample i is i, after `trouble(i)`."""

    def __init__(self, size, trouble=None):
        self.size, self.trouble = size, trouble

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index >= self.size:
            raise IndexError(index)
        if self.trouble:
            self.trouble(index)
        return index


class GloballyRandom(Numbers):
    def __getitem__(self, index):
        return index, random.random(), np.random.random()


def raises_at(bad, error):
    def trouble(index):
        if index == bad:
            raise error

    return trouble


def hangs_at(bad):
    return lambda index: time.sleep(120 * (index == bad))


def dies_at(bad, folder, times):
    def trouble(index):
        deaths = len(os.listdir(folder))
        if index == bad and deaths < times:
            Path(folder, str(deaths)).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return trouble


def plain(value):
    """Arrays and tensors of any framework as nested lists."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, str | bytes) else np.asarray(value).tolist()


def described(value):
    """`plain`, with every container's type and array's dtype."""
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [described(item) for item in value]
    return type(value).__name__, str(np.asarray(value).dtype), plain(value)
