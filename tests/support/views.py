"""Telling which source rows a view gives, from the samples themselves."""

import numpy as np

from shardmill.loaders import Loader


def number_of(sample):
    """Image i is 24 + i wide, and a click carries its row."""
    return int(sample["row"]) if isinstance(sample, dict) else sample[0].shape[1] - 24


def numbers(samples):
    return np.array([*map(number_of, samples)])


def loader_of(view, batch_size=None, **options):
    if view.metadata["kind"] == "images":
        return Loader(view, batch_size or 16, collate_fn=numbers, **options)
    return Loader(view, batch_size or 4096, **options)


def joined(batches):
    return np.concatenate([batch["row"] if isinstance(batch, dict) else batch for batch in batches])


def rows_of(view, **options):
    """One epoch, as the numbers of source rows."""
    return joined(loader_of(view, **options))
