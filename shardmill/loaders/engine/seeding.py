"""The global generators that existing datasets draw from."""

import random
import sys

import numpy as np


def seed_globals(key: int) -> None:
    """Only for a worker process: threads share these generators with the trainer."""
    random.seed(key)
    # All three are Mersenne twisters, and one seed would give them related streams.
    np.random.seed((key >> 32, key & 0xFFFFFFFF, 1))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)
    if paddle := sys.modules.get("paddle"):
        paddle.base.core.default_cpu_generator().manual_seed(key >> 1)
