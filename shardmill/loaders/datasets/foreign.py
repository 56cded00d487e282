"""The `Dataset` interface for any other object with `__len__` and `__getitem__`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.datasets.listed import Listed, listed_in_any
from shardmill.loaders.order.permutation import Indices
from shardmill.store.records import digest

_PROBES = 64


class ForeignDataset(Dataset):
    """A list, an array, or another library's dataset."""

    is_deterministic = False

    def __init__(self, source: Any) -> None:
        self.source = source
        self.listed_fields = _listed_in(source)

    def __len__(self) -> int:
        return self._size

    @cached_property
    def _size(self) -> int:
        """Measured once, so that an epoch's order holds even if the source grows."""
        return len(self.source)

    def __repr__(self) -> str:
        return repr(self.source)

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        return map(self.source.__getitem__, indices.tolist())

    @property
    def fingerprint(self) -> str | None:
        """Only plain sequences are probed, because another object's samples may be random."""
        source = self.source
        if isinstance(named := getattr(source, "content_id", None), str):
            return digest(named)
        if isinstance(source, list | tuple | range | np.ndarray) and len(source):
            probes = (source[at * (len(source) - 1) // (_PROBES - 1)] for at in range(_PROBES))
            return digest([_as_json(sample) for sample in probes])
        return None


def _listed_in(source: Any) -> Listed | None:
    """Look through torch's and Paddle's subsets and concatenations, which keep their samples."""
    if isinstance(source, Dataset):
        return source.listed_fields
    if not type(source).__module__.startswith(("torch.utils.data.", "paddle.io.")):
        return None
    if type(source).__name__ == "Subset":
        return _listed_in(source.dataset)
    is_joined = type(source).__name__ == "ConcatDataset"
    return listed_in_any(map(_listed_in, source.datasets)) if is_joined else None


def _as_json(value: Any) -> Any:
    """Keep the first numbers and texts of a sample, and replace any other object with None."""
    if isinstance(value, np.ndarray | np.generic):
        return _as_json(value.reshape(-1)[:_PROBES].tolist())
    if isinstance(value, dict):
        return _as_json(list(value.items()))
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value[:_PROBES]]
    return value if isinstance(value, int | float | str) else None
