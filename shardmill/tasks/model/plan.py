"""The plan of a version, and what building it gives."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import pyarrow as pa

from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.records import Partition, Shard, digest
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.gaps import Gaps
from shardmill.tasks.model.options import CommonOptions
from shardmill.tasks.model.parts import Span
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.splits import split_order


class Layout(Protocol):
    """How samples become stored files. Each kind adds the methods that write them."""

    @property
    def name(self) -> str: ...

    @property
    def is_shared(self) -> bool:
        """Whether later versions refer to these files, instead of holding copies."""


@dataclass(frozen=True)
class KindInfo:
    """What the pipeline and the gate need to know about a kind of dataset."""

    name: str  # As build.json stores it.
    looks_like: str  # Its sources, in a few words for messages.
    options: type[CommonOptions]
    layouts: Sequence[Layout]  # The first is the default.
    manifest: pa.Schema  # The columns of `PartRows.files`.
    statistics: Sequence[str]  # Those of them that only the gate needs, which are stored apart.
    metadata_keys: Sequence[str]  # The keys that it adds to metadata.json.
    expects_from_source: bool  # Whether a metadata.json in the source holds expected figures.
    tables: Sequence[str]  # The names of the tables that it offers to users' suites.
    stored_tables: Sequence[str]  # Those of them that are stored as NAME.parquet, unless empty.
    checks: Mapping[str, str]  # The description of each check that can fail a run, by name.
    warnings: Mapping[str, str]  # The same for the checks that only warn.
    rejections: Callable[[], Mapping[str, str]]  # The remedy of each check that rejects rows.

    def layout(self, name: str | None) -> Layout | None:
        return next((layout for layout in self.layouts if name in (None, layout.name)), None)


@dataclass(frozen=True)
class PlacedShard:
    """A shard, with the split and the partition that it has in the version."""

    split: str
    partition: str
    shard: Shard

    @property
    def place(self) -> tuple[str, str]:
        return self.partition, self.shard.name

    def spans(self) -> list[Span]:
        return [
            Span(self.split, self.partition, self.shard.name, self.shard.key, index, start, stop)
            for index, (start, stop) in enumerate(pairwise(self.shard.bounds))
        ]


@dataclass(frozen=True)
class Incoming:
    """A partition that this run takes from its source."""

    partition: Partition
    listing: FileListing
    checks: Sequence[Check]  # Those that need no row to be converted.
    notes: Sequence[str]  # Remarks on how the source was read.
    scan_keys: Sequence[str]  # Where this run's scans stored what they found.


class Edit(Protocol):
    """A change to the newest version that needs no source. Only its kind knows what it holds."""

    @property
    def change(self) -> str:
        """Its line in the list of versions."""

    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Plan:
    """A version to build: the incoming partitions from their sources, and the kept ones as is."""

    kind: KindInfo
    options: CommonOptions
    dataset: Storage
    head: Version | None  # The newest version, which this one follows.
    undone: Sequence[Version]  # If that is a rollback, those that it went back over, newest first.
    build: str  # Names the version's folder.
    layout: Layout
    salt: str  # Part of every new shared folder's name, so that an expired one is never reused.
    incoming: Mapping[str, Incoming]  # By partition name.
    partitions: Sequence[Partition]  # The incoming and the kept, in order.
    split_map: dict[str, str]
    is_versioned: bool  # False for the plain tree that `convert` writes.
    leaving: Sequence[Partition] = ()  # The head's partitions that the window pushes out, in order.
    test_days: Sequence[str] = ()  # The partitions that a backfill publishes whole as test.
    erases_keys: bool = False  # Whether the keys that no kept row has leave the vocabulary.
    edit: Edit | None = None
    gaps: Gaps | None = None  # Only a backfill has them.
    # The incoming partitions that keep the tolerance that they passed under: their rejected rows.
    accepted: Mapping[str, int] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return filenames.version_folder(self.build)

    def shared_folder(self, span: Span, variant: str = "") -> str:
        return f"{filenames.SHARDS}/{digest(span.key, variant, self.salt)}"

    @property
    def reference(self) -> Partition:
        """The partition that the others must agree with."""
        return next((item.partition for item in self.incoming.values()), self.partitions[-1])

    @cached_property
    def shards(self) -> list[PlacedShard]:
        """Every shard in the version's order: by split, then by partition."""
        placed = (
            PlacedShard(self.split_map[shard.source_split], partition.name, shard)
            for partition in self.partitions
            for shard in partition.shards
        )
        return sorted(placed, key=lambda item: split_order(item.split))

    @property
    def splits(self) -> list[str]:
        return self.splits_of(self.partitions)

    def splits_of(self, partitions: Iterable[Partition]) -> list[str]:
        found = {split for p in partitions for split in p.splits(self.split_map).values()}
        return sorted(found, key=split_order)

    def rejections_allowed(self, partition: str) -> int:
        shards = self.incoming[partition].partition.shards
        allowed = self.options.rejections_allowed(sum(shard.rows for shard in shards))
        return max(allowed, self.accepted.get(partition, 0))

    def is_from_source(self, item: PlacedShard | Span) -> bool:
        return item.partition in self.incoming


@dataclass(frozen=True)
class Output:
    """A version whose data files are written, and which the gate has yet to check."""

    manifest: pa.Table  # With the statistics columns.
    rejected: pa.Table
    rejected_counts: Counter[tuple[str, str, str]]  # By partition, shard and check.
    metadata: dict[str, Any]  # The content of metadata.json.
    empty_folders: Sequence[str]
    stored: Mapping[str, str]  # The hash of each document that is in the folder already.
    documents: Mapping[str, bytes]  # The kind's documents that the commit will write.
    tables: Mapping[str, pa.Table]  # The tables that `KindInfo.tables` names.
