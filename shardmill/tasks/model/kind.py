"""What a kind of dataset provides. The pipeline is written once, over these protocols.

Each stage hands the pipeline the next:

    Kind.open -> Source -> Source.profile -> SourceProfile -> Kind.draft -> Draft

A `Draft` holds the `Converter`, `Describer` and `Inspector` of one version.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import pyarrow as pa
from pydantic import JsonValue

from shardmill.storage.base import Storage
from shardmill.store.records import FORMAT_VERSION, Build, Partition, Record
from shardmill.store.schema import Schema
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.libraries import libraries
from shardmill.tasks.model.parts import Earlier, Part, PartRows, PartSizes, RunTasks, Span, Task
from shardmill.tasks.model.plan import KindInfo, Output, PlacedShard, Plan
from shardmill.tasks.model.reader import OptionsT_contra, Reader, SourceShard
from shardmill.tasks.model.widgets import Section
from shardmill.tasks.sources.listing import FileListing

EarlierRows = Callable[[PlacedShard], PartRows | None]  # A shard's rows in the newest version.
ScanResults = Mapping[str, Sequence[list[int]]]  # By shard name, in the order of its scans.


@dataclass(frozen=True)
class SourceProfile:
    """What a source says of itself before any row is converted: the gate's expected side.

    Each kind subclasses this to keep what its converter needs.
    """

    bounds: Mapping[str, list[int]]  # By shard name: the first row of each part, and the end.
    summary: Record  # Stored with the partition, for the gates of later versions.
    checks: Sequence[Check]
    notes: Sequence[str]
    readings: Mapping[str, str]  # By shard name, where other shards decide how it is read.
    is_one_whole: bool = field(default=False, kw_only=True)  # Whether all shards decide that.


ProfileT = TypeVar("ProfileT", bound=SourceProfile)
ProfileT_co = TypeVar("ProfileT_co", bound=SourceProfile, covariant=True)


class Scan(Task[list[int]], Protocol):
    """A first pass over some rows of a shard that must be read before it can be planned."""

    @property
    def key(self) -> str | None:
        """Where the scan stores what is too large to return."""


class Source(Protocol[ProfileT_co]):
    """A listing, as one reader of one kind understands it."""

    @property
    def shards(self) -> Sequence[SourceShard[object]]: ...

    @property
    def settings(self) -> dict[str, JsonValue]:
        """The options that change the converted files."""

    def only(self, names: Collection[str]) -> Self:
        """Return the same source with just these shards."""

    def scans(self, shard: str, content: str, dataset: Storage) -> Sequence[Scan]: ...

    def profile(self, scanned: ScanResults) -> ProfileT_co: ...

    def release(self) -> None:
        """Free the memory that its scans kept for the conversion. The run has ended."""


@dataclass(frozen=True)
class Prepared:
    """The parts of a version, ready to be converted or reused."""

    parts: Sequence[Part]  # One for each span of `Plan.shards`, in order.
    stored: Mapping[str, str]  # The hash of each document that the parts needed first.
    # The parts whose earlier rows the kind has brought up to date. None means none can be used.
    revised: Mapping[Span, Earlier | None]
    scratch: Sequence[str] = ()  # Files that are of no use after the commit.
    notes: Sequence[str] = ()  # What the user should be told of the work.


class Converter(Protocol):
    def prepare(self, earlier: EarlierRows, run: RunTasks) -> Prepared:
        """Do the work that spans all parts, such as numbering ids. A dry run stores nothing."""


class Extras(NamedTuple):
    """What a version's folder holds beside its data files and the usual documents."""

    documents: Mapping[str, bytes]
    empty_folders: Sequence[str]


class Describer(Protocol):
    @property
    def schema(self) -> Schema: ...

    def metadata(
        self, partitions: Sequence[Partition], manifest: pa.Table, stored: Mapping[str, str]
    ) -> dict[str, Any]:
        """Return the kind's keys of metadata.json, for these partitions and their manifest."""

    def file_names(self, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        """Return each file's path in an exported folder."""

    def tables(self, manifest: pa.Table, metadata: Mapping[str, Any]) -> dict[str, pa.Table]:
        """Analyse the whole version, for its checks, its report and users' suites."""

    def extras(self, tables: Mapping[str, pa.Table], metadata: Mapping[str, Any]) -> Extras:
        """`tables` has the kind's own, and the manifest."""


class Inspector(Protocol):
    def recorded_options(self) -> dict[str, JsonValue]:
        """Return the kind's options that quality.json records."""

    def plan_checks(self) -> list[Check]:
        """Check that the partitions fit together."""

    def source_counts(self, partition: Partition) -> dict[str, Any]:
        """Return the keys of metadata.json that rejected rows lower, as the source has them."""

    def output_checks(self, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        """Check the written files, and their drift from the earlier rows in `pairs`."""

    def sections(self, output: Output) -> list[Section]:
        """Return what the report shows of the data."""


@dataclass(frozen=True)
class Draft:
    """A plan, with its kind's means to build and check it."""

    plan: Plan
    converter: Converter
    describer: Describer
    inspector: Inspector
    format_version: int = FORMAT_VERSION  # The lowest that can read it, unless its metadata says.
    build_keys: Mapping[str, JsonValue] = field(default_factory=dict)  # The kind's, in build.json.

    def as_build(self, empty_folders: Sequence[str], hashes: Mapping[str, str]) -> Build:
        """Return the content of build.json."""
        return Build(
            format_version=self.format_version,
            kind=self.plan.kind.name,
            layout=self.plan.layout.name,
            columns=list(self.describer.schema.columns),
            split_map=self.plan.split_map,
            partitions=list(self.plan.partitions),
            empty_folders=list(empty_folders),
            libraries=libraries(),
            sha256=dict(hashes),
            **self.build_keys,
        )


ReaderT = TypeVar("ReaderT", bound=Reader[Any, object])


class Kind(Protocol[OptionsT_contra, ReaderT, ProfileT]):
    """A kind of dataset. `tasks/kinds.py` lists them."""

    @property
    def info(self) -> KindInfo: ...

    @property
    def readers(self) -> Sequence[ReaderT]: ...

    def open(
        self,
        reader: ReaderT,
        listing: FileListing,
        keys: Sequence[str],
        options: OptionsT_contra,
        sizes: PartSizes,
    ) -> Source[ProfileT]:
        """Find the shards and splits among the files that `reader` claimed."""

    def outdated(self, head: Version, options: OptionsT_contra) -> Collection[str]:
        """Name the partitions that a publish would change even if their source had not."""

    def draft(
        self,
        plan: Plan,
        profiles: Mapping[str, ProfileT],
        options: OptionsT_contra,
        sizes: PartSizes,
    ) -> Draft:
        """`profiles` has the profile of each incoming partition, by name."""
