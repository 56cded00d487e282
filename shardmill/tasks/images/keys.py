"""Where a part's images are stored, in each layout."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.images.tree import Names
from shardmill.tasks.model.kind import Span


@dataclass(frozen=True)
class TreeKeys:
    folder: str
    span: Span
    names: Names
    numbers: NDArray[np.int64]  # Each row's number within its class.

    def of(self, row: int, label: int, sha256: str, extension: str) -> str:
        number = int(self.numbers[row - self.span.start])
        return f"{self.folder}/{self.names.of(self.span.split, label, number, extension)}"


@dataclass(frozen=True)
class SharedKeys:
    folder: str

    def of(self, row: int, label: int, sha256: str, extension: str) -> str:
        # With the hash in it, no later run can put other bytes at a key that a version uses.
        return f"{self.folder}/{row:07d}-{sha256[:12]}.{extension}"
