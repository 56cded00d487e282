"""What a run knows of one image shard before it converts any of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.images.labels import UNLABELLED, Labels
from shardmill.tasks.images.readers.base import Columns, ImageShard


class OpenShard(NamedTuple):
    shard: ImageShard
    source_file: tuple[Storage, FileInfo]  # One of its files.
    paths: pa.Array | None  # Each image's, unless all are embedded.
    links: Mapping[str, FileInfo]  # The file that each path leads to.


@dataclass(frozen=True)
class ShardProfile:
    open: OpenShard
    labels: Labels  # If there are `label_names`, each label is an index into those.
    label_names: list[str] | None
    rows: Labels | None = None  # Where each image has a list of labels, the row of each label.

    @property
    def columns(self) -> Columns:
        return self.open.shard.columns

    def labels_between(self, start: int, stop: int) -> Labels:
        if self.rows is not None:
            start, stop = np.searchsorted(self.rows, [start, stop])
        return self.labels[start:stop]

    def numbers(self, classes: Mapping[str, int]) -> Labels:
        """Return each row's class number. `classes` has the numbers of labels that are text."""
        if self.rows is not None:  # No one class is an image's own.
            return np.full(self.open.shard.bounds()[-1], UNLABELLED)
        if self.label_names is None:
            return self.labels
        return np.array([*map(classes.__getitem__, self.label_names), UNLABELLED])[self.labels]
