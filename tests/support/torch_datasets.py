"""Datasets and DataLoader arguments for the tests of the torch front end."""

import random

import numpy as np
import torch
from torch.utils import data

from tests.support.datasets import Numbers

RECORDS = [
    {
        "x": torch.full((9000,), float(i)),
        "half": torch.tensor(i, dtype=torch.bfloat16).float(),
        "y": (i, np.float32(i)),
        "name": f"n{i}",
    }
    for i in range(11)
]


class Stream(data.IterableDataset):
    """Shards itself by worker, unevenly."""

    def __init__(self, trouble=None):
        self.trouble = trouble

    def __iter__(self):
        info = data.get_worker_info()
        for number in range(20 * info.id, 20 * info.id + 3 + 5 * info.id) if info else range(11):
            if self.trouble:
                self.trouble(number)
            yield number


class Augmented(Numbers):
    def __getitem__(self, index):
        return index, random.random(), np.random.random(), torch.rand(())


ARGUMENTS = {
    "defaults": lambda: {},
    "batches": lambda: {"batch_size": 4},
    "drop_last": lambda: {"batch_size": 4, "drop_last": True, "shuffle": True},
    "unbatched": lambda: {"batch_size": None},
    "generator": lambda: {
        "batch_size": 3,
        "shuffle": True,
        "generator": torch.Generator().manual_seed(5),
    },
    "weighted": lambda: {"batch_size": 3, "sampler": data.WeightedRandomSampler(range(1, 12), 7)},
    "distributed": lambda: {"batch_size": 2, "sampler": data.DistributedSampler(RECORDS, 2, 1)},
    "batch_sampler": lambda: {"batch_sampler": [[3, 1], [0], [2, 2, 5]]},
    "collate_fn": lambda: {"batch_size": 5, "collate_fn": len},
}


class ShuffledStream(data.IterableDataset):
    """Shuffles lazily from a global generator, with a seed that its workers share."""

    def __iter__(self):
        info = data.get_worker_info()
        if info:
            random.seed(7)
        for start in range(0, 100, 20):
            shard = random.sample(range(start, start + 20), 20)
            yield from shard[info.id :: info.num_workers] if info else shard
