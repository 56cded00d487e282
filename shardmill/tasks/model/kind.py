"""What a kind of dataset provides. Publishing is written once, over these protocols."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from shardmill.storage.base import FileInfo, Storage
from shardmill.store.filenames import SHARDS, version_folder
from shardmill.store.manifest import DROPPED
from shardmill.store.records import Build, Layout, Partition, Shard, digest
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.libraries import libraries
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.executors import Task
from shardmill.tasks.report.widgets import Section
from shardmill.tasks.sources.listing import Source, SourceShard
from shardmill.tasks.sources.splits import split_order


class Rejection(NamedTuple):
    row: int
    label: int | None
    check: str
    reason: str


@dataclass(frozen=True)
class PartRows:
    """What a range of source rows became."""

    files: pa.Table  # The kind's manifest columns, in row order.
    rejected: Sequence[Rejection] = ()
    unlisted: Mapping[str, int] = field(default_factory=dict)  # Further rejections, by check.
    sound: bool = True  # False if the output is known to be wrong.

    @property
    def reusable(self) -> bool:
        return self.sound and not self.unlisted

    def between(self, start: int, stop: int) -> "PartRows":
        first, last = np.searchsorted(self.files["row"].to_numpy(), [start, stop])
        rejected = [item for item in self.rejected if start <= item.row < stop]
        return PartRows(self.files.slice(first, last - first), rejected)

    @property
    def dropped(self) -> list[Rejection]:
        return [item for item in self.rejected if item.check == DROPPED]

    def dropping(self, dropped: Sequence[Rejection]) -> "PartRows | None":
        """With just these rows dropped; None if it has no file for one that is now wanted."""
        rows = {item.row for item in dropped}
        if any(item.row not in rows for item in self.dropped):
            return None
        if not rows:
            return self
        files = self.files.filter(~np.isin(self.files["row"].to_numpy(), list(rows)))
        others = [item for item in self.rejected if item.check != DROPPED]
        return PartRows(files, sorted([*others, *dropped]))

    def __getstate__(self) -> dict[str, Any]:
        # A pickled slice would carry the whole manifest that it was cut from.
        return vars(self) | {"files": self.files.take(np.arange(len(self.files)))}


@dataclass(frozen=True)
class Span:
    """The source rows of one part."""

    split: str
    partition: str
    shard: str
    key: str
    index: int
    start: int
    stop: int

    def task_name(self, verb: str) -> str:
        shard = f"{self.partition} {self.shard}".strip()
        return f"{verb} {shard} rows {self.start}-{self.stop - 1}"


@dataclass(frozen=True)
class PlacedShard:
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


Earlier = Callable[[PlacedShard], PartRows | None]  # A shard's rows in the newest version.
Dropped = Mapping[tuple[str, str], Sequence[Rejection]]  # By partition and shard.
RunTasks = Callable[[Sequence[Task]], list[Any]]


@dataclass(frozen=True)
class Survey:
    """What the source says of itself, read without converting it: the gate's expected side."""

    bounds: dict[str, list[int]]  # By shard name.
    facts: dict[str, Any]  # JSON, stored with the partition.
    checks: list[Check]
    details: dict[str, Any]  # By shard name, for the kind's own use in this run.
    notes: Sequence[str] = ()
    # By shard name, where how a shard is read depends on the others too.
    readings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Incoming:
    """A partition that this run takes from its source."""

    partition: Partition
    source: Source
    survey: Survey
    scan_keys: Sequence[str]  # Where this run's scans left what they found.


@dataclass(frozen=True)
class Plan:
    """A version to build: some partitions from their sources, and the others as they are."""

    kind: "Kind"
    options: Options
    dataset: Storage
    build: str
    layout: Layout
    salt: str  # In the name of every new shared folder, so that an expired one is never reused.
    incoming: Mapping[str, Incoming]  # By partition name.
    partitions: Sequence[Partition]
    split_map: dict[str, str]
    head: Version | None
    carried: Any = None  # What `Kind.carry` gave.
    documents: Mapping[str, str] = field(default_factory=dict)  # What `Kind.prepare` gave.
    dropped: Dropped = field(default_factory=dict)  # What `Kind.drop` gave.
    is_versioned: bool = True  # False where `convert` builds it, for a plain tree.

    @property
    def folder(self) -> str:
        return version_folder(self.build)

    def shared_folder(self, span: Span, variant: str = "") -> str:
        return f"{SHARDS}/{digest(span.key, variant, self.salt)}"

    @property
    def reference(self) -> Partition:
        """The one that the others are compared with."""
        return next((item.partition for item in self.incoming.values()), self.partitions[-1])

    @cached_property
    def shards(self) -> list[PlacedShard]:
        """In the version's order: by split, partition and name."""
        placed = (
            PlacedShard(self.split_map[shard.source_split], partition.name, shard)
            for partition in self.partitions
            for shard in partition.shards
        )
        return sorted(placed, key=lambda item: split_order(item.split))

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(placed.split for placed in self.shards))

    def rejections_allowed(self, partition: str) -> int:
        shards = self.incoming[partition].partition.shards
        return self.options.rejections_allowed(sum(shard.rows for shard in shards))

    def as_build(self, empty_folders: Sequence[str], hashes: Mapping[str, str]) -> Build:
        return Build(
            kind=self.kind.name,
            layout=self.layout,
            split_map=self.split_map,
            partitions=list(self.partitions),
            empty_folders=list(empty_folders),
            libraries=libraries(),
            sha256=dict(hashes),
        )

    def dropped_from(self, span: Span) -> list[Rejection]:
        of_shard = self.dropped.get((span.partition, span.shard), ())
        return [item for item in of_shard if span.start <= item.row < span.stop]

    def is_from_source(self, item: PlacedShard | Span) -> bool:
        return item.partition in self.incoming

    def details(self, partition: str, shard: str) -> Any:
        """What the survey found of a shard; None in a partition that is only kept."""
        incoming = self.incoming.get(partition)
        return incoming and incoming.survey.details[shard]


@dataclass(frozen=True)
class Output:
    """A built version, before the gate."""

    manifest: pa.Table  # With the statistics.
    rejected: pa.Table
    rejected_counts: Counter[tuple[str, str, str]]  # By partition, shard and check.
    metadata: dict[str, Any]
    empty_folders: Sequence[str]
    documents: Mapping[str, bytes]
    tables: Mapping[str, pa.Table]  # Those that `Kind.study` gave.


class Cost(NamedTuple):
    """Of converting one part. The writes are those that an object store gets."""

    read_requests: int
    read_bytes: int
    write_requests: int
    written_bytes: int


class Part(Protocol):
    @property
    def span(self) -> Span: ...

    @property
    def source_file(self) -> tuple[Storage, FileInfo] | None:
        """One that `convert` reads; None in a partition that is only kept."""

    @property
    def variant(self) -> str:
        """Names what its rows depend on beyond its shard: the class numbers, or the vocabulary."""

    def convert(self) -> PartRows:
        """Write the part's files from the source."""

    def adopt(self, earlier: PartRows) -> PartRows | None:
        """Put files made from the same rows and settings at its own keys; None if they are gone."""

    def is_in_place(self, earlier: PartRows) -> bool:
        """Whether `adopt` would copy nothing."""

    def cost(self) -> Cost:
        """An estimate, made without reading the rows."""


class Scan(Task, Protocol):
    """Its result is JSON."""

    @property
    def key(self) -> str | None:
        """Of what it stores beside that."""


class Kind(Protocol):
    """A kind that subclasses this may leave out the methods that have a body."""

    name: str
    looks_like: str  # Its source, for messages.
    schema: pa.Schema  # Of `PartRows.files`.
    statistics: tuple[str, ...]  # Its columns that readers do not need, which are stored apart.
    tables: tuple[str, ...]  # The names of those that `study` gives.
    layouts: tuple[Layout, ...]  # The first is the default.
    metadata_keys: tuple[str, ...]  # Of `describe`.
    warnings: tuple[str, ...]
    expects_from_source: bool  # Whether SOURCE/metadata.json is the default for --expect.
    rejections: Mapping[str, str]  # The checks that can reject a row, each with its remedy.

    def data_keys(self, source: Source, options: Options) -> list[str]:
        """The files that make its shards; none if the source is not of this kind."""

    def explain_absence(self, source: Source) -> None:
        """No kind has any. Raise if it can say why better than a list of what was looked for."""
        return

    def settings(self, options: Options) -> dict[str, Any]:
        """The options that change the output."""

    def find_shards(self, source: Source, options: Options) -> list[SourceShard]: ...

    def scans(
        self, source: Source, shard: SourceShard, content: str, dataset: Storage, options: Options
    ) -> Sequence[Scan]:
        """A first pass, for a shard that must be read whole before it can be planned."""
        return []

    def survey(
        self,
        source: Source,
        shards: list[SourceShard],
        options: Options,
        scanned: Mapping[str, list[Any]],
    ) -> Survey:
        """`scanned` has the results of each shard's scans, by its name."""

    def carry(self, plan: Plan) -> Any:
        """What the version takes over from its parent, such as the numbers of classes."""
        return None

    def prepare(self, plan: Plan) -> dict[str, str]:
        """Store the documents that its parts need in the version's folder; return their hashes."""
        return {}

    def plan_checks(self, plan: Plan) -> list[Check]:
        """That the partitions fit together."""

    def is_outdated(self, head: Version, options: Options) -> bool:
        """Whether these options would change the version, even with no source changed."""
        return False

    def drop(self, plan: Plan, earlier: Earlier, run: RunTasks) -> Dropped:
        """The sound rows that the version leaves out, found before any file is written."""
        return {}

    def parts(self, plan: Plan, earlier: Earlier) -> list[Part]:
        """One for each span of `plan.shards`, in order."""

    def file_names(self, plan: Plan, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        """Each file's place in an exported folder."""

    def empty_folders(self, metadata: dict[str, Any]) -> list[str]:
        """Those that belong in the version's tree."""
        return []

    def documents(self, plan: Plan, manifest: pa.Table) -> dict[str, bytes]:
        """Further files for the version's folder, by name."""
        return {}

    def describe(self, plan: Plan, manifest: pa.Table) -> dict[str, Any]:
        """Its keys of metadata.json."""

    def source_counts(self, plan: Plan) -> dict[str, Any]:
        """Those of its keys that rejected rows would lower, as the source has them."""
        return {}

    def study(
        self, plan: Plan, manifest: pa.Table, metadata: dict[str, Any]
    ) -> dict[str, pa.Table]:
        """Tables of the whole version: for its checks, its report and the user's suites."""
        return {}

    def output_checks(self, plan: Plan, output: Output) -> list[Check]: ...

    def drift_checks(self, plan: Plan, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        return []

    def sections(self, plan: Plan, output: Output) -> list[Section]:
        """What the report shows of the data."""
        return []
