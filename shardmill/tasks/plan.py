"""From a source and the dataset's newest version to the plan of the next."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, version

from shardmill import __version__
from shardmill._errors import DatasetError, UsageError
from shardmill._threads import usable_cores
from shardmill.store.fingerprints import fingerprints
from shardmill.store.names import natural_order
from shardmill.store.records import Partition, Shard, SourceFile, digest
from shardmill.store.storage import Storage
from shardmill.store.versions import Version
from shardmill.tasks.kind import Kind, Plan, Survey
from shardmill.tasks.options import Options
from shardmill.tasks.quality.common import WARNINGS
from shardmill.tasks.quality.expect import Expected, read_expected
from shardmill.tasks.source import Source, SourceShard
from shardmill.tasks.splits import map_splits

# Raise this when a converter's bytes change, so that old and new bytes never share a key.
_OUTPUT_REVISION = 1


@dataclass(frozen=True)
class Intake:
    """A fingerprinted source: all that planning needs, whichever version it lands on."""

    kind: Kind
    options: Options
    source: Source
    shards: list[SourceShard]
    fingerprints: dict[str, str]
    expected: Expected | None

    @property
    def partition_name(self) -> str:
        return self.options.partition or ""

    @cached_property
    def content(self) -> str:
        shards = [(shard.name, shard.split, self._prints(shard)) for shard in self.shards]
        return digest(shards, self.kind.settings(self.options))

    @cached_property
    def gate(self) -> str:
        options = self.options
        return digest(
            self.expected and self.expected.fields,
            str(options.max_rejected),
            sorted(options.fail_on),
            options.check_with_tensorflow,
        )

    @cached_property
    def survey(self) -> Survey:
        return self.kind.survey(self.source, self.shards, self.options)

    @cached_property
    def partition(self) -> Partition:
        return Partition(
            name=self.partition_name,
            source=self.source.url(),
            settings=self.kind.settings(self.options),
            content=self.content,
            gate=self.gate,
            shards=[self._record(shard) for shard in self.shards],
            facts=self.survey.facts,
        )

    def _prints(self, shard: SourceShard) -> list[str]:
        return [self.fingerprints[file.key] for file in shard.files]

    def _record(self, shard: SourceShard) -> Shard:
        bounds, settings = self.survey.bounds[shard.name], self.kind.settings(self.options)
        return Shard(
            name=shard.name,
            source_split=shard.split,
            files=[
                SourceFile(name=file.key, size=file.size, fingerprint=self.fingerprints[file.key])
                for file in shard.files
            ],
            # No name goes in: adding a shard to a series renames all of them.
            key=digest(self.kind.name, _OUTPUT_REVISION, self._prints(shard), settings, bounds),
            bounds=bounds,
        )


def take_in(kind: Kind, source: Source, shards: list[SourceShard], options: Options) -> Intake:
    kind.settings(options)  # Wrong usage should not wait for the hashing.
    known = sorted({*WARNINGS, *kind.warnings})
    for name in set(options.fail_on).difference(known):
        raise UsageError(f"--fail-on names {name!r}. Give one of: {', '.join(known)}.")
    expected = read_expected(kind, source, options.expect)
    files = list({file.key: file for shard in shards for file in shard.files}.values())
    return Intake(kind, options, source, shards, fingerprints(source.storage, files), expected)


def check_fits(intake: Intake, head: Version) -> None:
    kind, options, root = intake.kind, intake.options, head.storage.root
    if head.build.kind != kind.name:
        raise DatasetError(
            f"{root} is a dataset of kind {head.build.kind}, but the source is of kind "
            f"{kind.name}. Publish it to another location."
        )
    named = [partition.name for partition in head.build.partitions if partition.name]
    if named and options.partition is None:
        raise UsageError(
            f"{root} has named partitions (the last is {named[-1]}), and a publish without "
            "--partition would drop them. Give --partition KEY."
        )


def split_map_for(intake: Intake, head: Version | None) -> dict[str, str]:
    found = {shard.split for shard in intake.shards}
    return map_splits(found, head.build.split_map if head else {}, intake.options.split)


def current_partition(intake: Intake, head: Version | None) -> Partition | None:
    """The head's partition, if publishing would give the same data again."""
    if head is None or intake.options.rebuild:
        return None
    if split_map_for(intake, head) != head.build.split_map:
        return None
    wanted = (intake.partition_name, intake.content)
    return next((p for p in head.build.partitions if (p.name, p.content) == wanted), None)


def make_plan(intake: Intake, dataset: Storage, head: Version | None) -> Plan:
    split_map = split_map_for(intake, head)
    partition = intake.partition
    kept = [p for p in head.build.partitions if p.name != partition.name] if head else []
    # A rerun gets the same id and finds its files in place. Gate options stay out of it, so
    # that loosening one after a failure copies nothing.
    build = digest(
        head and (head.number, head.entry.build),
        partition.model_dump(exclude={"gate"}),
        split_map,
        libraries(),
    )
    return Plan(
        kind=intake.kind,
        options=intake.options,
        source=intake.source,
        survey=intake.survey,
        dataset=dataset,
        build=build,
        partition=partition,
        partitions=sorted([*kept, partition], key=lambda p: natural_order(p.name)),
        split_map=split_map,
        workers=intake.options.workers or default_workers(),
    )


def default_workers() -> int:
    # More than the cores, since each part also waits for storage.
    return usable_cores() + min(usable_cores(), 8)


@cache
def libraries() -> dict[str, str]:
    """The versions that the output's bytes can depend on."""
    found = {"shardmill": __version__}
    for name in ("pillow", "pyarrow", "simplejpeg"):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "unknown"
    return found
