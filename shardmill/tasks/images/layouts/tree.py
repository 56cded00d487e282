"""The `tree` layout: each version's folder is a whole ImageFolder, which other tools can open."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.storage.base import Storage
from shardmill.tasks.images.layouts.base import Entry, FilePerImage, ImageTarget, ShardToStore
from shardmill.tasks.images.names import Names, number_rows
from shardmill.tasks.model.parts import Span
from shardmill.tasks.model.plan import Plan


class Tree:
    name = "tree"
    is_shared = False
    is_packed = False

    def targets(
        self, plan: Plan, names: Names, shards: Iterable[ShardToStore]
    ) -> Iterator[ImageTarget]:
        taken: dict[str, Counter[int]] = defaultdict(Counter)
        for shard in shards:
            numbers = number_rows(shard.labels(), taken[shard.placed.split])
            for span in shard.placed.spans():
                yield _Target(
                    plan.dataset, plan.folder, span, names, numbers[span.start : span.stop]
                )

    def file_names(
        self, plan: Plan, names: Names, manifest: pa.Table, rejected: pa.Table
    ) -> pa.Array:
        return pc.utf8_slice_codeunits(manifest["path"], len(plan.folder) + 1)


@dataclass(frozen=True)
class _Target(FilePerImage):
    dataset: Storage
    folder: str
    span: Span
    names: Names
    numbers: NDArray[np.int64]  # Each row's number within its class.

    def key(self, entry: Entry, extension: str) -> str:
        number, was = int(self.numbers[entry["row"] - self.span.start]), entry["source_labels"]
        was = was[0] if was and self.names.has_class_folders else None
        name = self.names.of(self.span.split, entry["label"], number, extension, was)
        return f"{self.folder}/{name}"
