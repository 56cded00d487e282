"""From sources and the dataset's newest version to the plan of the next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from shardmill._errors import DatasetError, SourceError, UsageError
from shardmill._threads import ordered_map
from shardmill.store.fingerprints import fingerprints
from shardmill.store.locations import open_storage
from shardmill.store.log import CommitLog
from shardmill.store.names import natural_order
from shardmill.store.records import DatasetState, Hold, Partition, Shard, SourceFile, digest
from shardmill.store.storage import Storage
from shardmill.store.versions import Version
from shardmill.tasks.kind import Incoming, Kind, Plan, Survey
from shardmill.tasks.libraries import libraries
from shardmill.tasks.options import Options
from shardmill.tasks.quality.common import USUAL_SPLITS, WARNINGS
from shardmill.tasks.quality.expect import Expected, read_expected
from shardmill.tasks.source import Source, SourceShard, list_source
from shardmill.tasks.splits import map_splits

# Raise this when a converter's bytes change, so that old and new bytes never share a key.
_OUTPUT_REVISION = 1


@dataclass(frozen=True)
class Intake:
    """A fingerprinted source: all that planning needs, whichever version it lands on."""

    name: str  # Of its partition.
    kind: Kind
    options: Options
    source: Source
    shards: list[SourceShard]
    fingerprints: dict[str, str]
    expected: Expected | None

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
            sorted({*options.fail_on} - {USUAL_SPLITS}),  # That one asks if a day is whole yet.
            options.check_with_tensorflow,
        )

    @cached_property
    def survey(self) -> Survey:
        return self.kind.survey(self.source, self.shards, self.options)

    @cached_property
    def partition(self) -> Partition:
        return Partition(
            name=self.name,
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


def take_in(
    kind: Kind, source: Source, shards: list[SourceShard], options: Options, name: str = ""
) -> Intake:
    kind.settings(options)  # Wrong usage should not wait for the hashing.
    check_options(options, [kind])
    expected = read_expected(kind, source, options.expect)
    files = list({file.key: file for shard in shards for file in shard.files}.values())
    prints = fingerprints(source.storage, files)
    return Intake(name, kind, options, source, shards, prints, expected)


def check_options(options: Options, kinds: Sequence[Kind]) -> None:
    """What `Options` cannot check alone: that they suit one of `kinds`."""
    known = sorted({*WARNINGS, *(name for kind in kinds for name in kind.warnings)})
    for name in set(options.fail_on).difference(known):
        raise UsageError(f"--fail-on names {name!r}. Give one of: {', '.join(known)}.")
    if options.layout and not any(options.layout in kind.layouts for kind in kinds):
        raise UsageError(
            f"--layout {options.layout} does not apply to a dataset of kind {kinds[0].name}. "
            "Leave it out."
        )


def check_unchanged(intake: Intake, dataset: Storage) -> None:
    """Reads are pinned, but a shard may be replaced after its last read, or be added."""
    source = intake.source
    try:
        shards = intake.kind.find_shards(list_source(open_storage(source.location), dataset))
    except SourceError as error:
        raise source.storage.changed_while_read("") from error
    before, after = (
        {f for shard in found for f in shard.files} for found in (intake.shards, shards)
    )
    if changed := sorted(file.key for file in before ^ after):
        raise source.storage.changed_while_read(changed[0])


def check_fits(intake: Intake, head: Version) -> None:
    kind, root = intake.kind, head.storage.root
    if head.build.kind != kind.name:
        raise DatasetError(
            f"{root} is a dataset of kind {head.build.kind}, but {intake.source.location} is of "
            f"kind {kind.name}. Publish it to another location."
        )
    named = [partition.name for partition in head.build.partitions if partition.name]
    if named and not intake.name:
        raise UsageError(
            f"{root} has named partitions (the last is {named[-1]}), and a publish without "
            "--partition would drop them. Give --partition KEY."
        )


def split_map_for(
    intakes: Sequence[Intake], options: Options, head: Version | None
) -> dict[str, str]:
    found = {shard.split for intake in intakes for shard in intake.shards}
    return map_splits(found, head.build.split_map if head else {}, options.split)


@dataclass(frozen=True)
class Parent:
    """The log record that a plan builds on."""

    number: int
    state: DatasetState
    head: Version | None

    @classmethod
    def read(cls, log: CommitLog[DatasetState], dataset: Storage) -> "Parent":
        number, state = log.head()
        state = state or DatasetState(versions=[])
        return cls(number, state, Version(dataset, state.versions[-1]) if state.versions else None)

    def current(self, intake: Intake, split_map: dict[str, str]) -> Partition | None:
        """The head's partition, if publishing would give the same data again."""
        if self.head is None or intake.options.rebuild:
            return None
        build, wanted = self.head.build, (intake.name, intake.content)
        if not build.split_map.items() <= split_map.items():
            return None
        if intake.options.layout not in (None, build.layout):
            return None
        return next((p for p in build.partitions if (p.name, p.content) == wanted), None)

    def hold(self, intake: Intake, split_map: dict[str, str]) -> Hold | None:
        """The rollback that removed this very data."""
        splits = {shard.split: split_map[shard.split] for shard in intake.shards}
        wanted = None if intake.options.rebuild else (intake.name, intake.content, splits)
        return next(
            (h for h in self.state.holds if (h.partition, h.content, h.splits) == wanted), None
        )


def make_plan(
    kind: Kind,
    intakes: Sequence[Intake],
    options: Options,
    dataset: Storage,
    parent: Parent | None = None,
    dropped: Collection[str] = (),
) -> Plan:
    head = parent.head if parent else None
    split_map = split_map_for(intakes, options, head)
    layout = options.layout or (head.build.layout if head else kind.layouts[0])
    threads = intakes[0].source.storage.concurrency if len(intakes) > 1 else 1
    arrived = ordered_map(lambda i: Incoming(i.partition, i.source, i.survey), intakes, threads)
    incoming = {item.partition.name: item for item in arrived}
    fresh = [item.partition for item in incoming.values()]
    gone = {*incoming, *dropped}
    kept = [p for p in head.build.partitions if p.name not in gone] if head else []
    fence = parent and parent.state.vacuum_fence
    salt = digest(fence and fence.isoformat(), libraries())
    # A rerun gets the same id and finds its files in place. Gate options stay out of it, so
    # that loosening one after a failure copies nothing.
    build = digest(
        head and (head.number, head.entry.build),
        [partition.model_dump(exclude={"gate"}) for partition in fresh],
        sorted(dropped),
        split_map,
        layout,
        salt,
    )
    return Plan(
        kind=kind,
        options=options,
        dataset=dataset,
        build=build,
        layout=layout,
        salt=salt,
        incoming=incoming,
        partitions=sorted([*kept, *fresh], key=lambda p: natural_order(p.name)),
        split_map=split_map,
    )
