"""The `shared` layout: a shard's images are stored once, and later versions refer to them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from shardmill.storage.base import Storage
from shardmill.tasks.images.layouts.base import Entry, FilePerImage, ImageTarget, ShardToStore
from shardmill.tasks.images.names import Names
from shardmill.tasks.model.plan import Plan


class Shared:
    name = "shared"
    is_shared = True
    is_packed = False

    def targets(
        self, plan: Plan, names: Names, shards: Iterable[ShardToStore]
    ) -> Iterator[ImageTarget]:
        for shard in shards:
            for span in shard.placed.spans():
                folder = plan.shared_folder(span, shard.variant)
                yield _Target(plan.dataset, f"{folder}/{span.index:05d}")

    def file_names(
        self, plan: Plan, names: Names, manifest: pa.Table, rejected: pa.Table
    ) -> pa.Array:
        return names.of_all(manifest, rejected, [placed.place for placed in plan.shards])


@dataclass(frozen=True)
class _Target(FilePerImage):
    dataset: Storage
    folder: str

    def key(self, entry: Entry, extension: str) -> str:
        # With the hash in the key, no later run can put other bytes where a version has its own.
        return f"{self.folder}/{entry['row']:07d}-{entry['sha256'][:12]}.{extension}"
