"""From sources and the dataset's newest version to the plan of the next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from shardmill._errors import DatasetError, UsageError
from shardmill._threads import ordered_map
from shardmill.storage.base import Storage
from shardmill.storage.names import natural_order
from shardmill.store.log import CommitLog
from shardmill.store.records import DatasetState, Hold, Partition, digest
from shardmill.store.versions import Version
from shardmill.tasks.model.kind import Incoming, Kind, Plan
from shardmill.tasks.model.libraries import libraries
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.snapshot import Intake
from shardmill.tasks.sources.splits import map_splits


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

    @property
    def before_head(self) -> Version | None:
        """The version that the head was built on, if it is kept."""
        builds = [entry.build for entry in self.state.versions]
        at = builds.index(builds[-1]) if builds else 0
        return Version(self.head.storage, self.state.versions[at - 1]) if self.head and at else None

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
    arrived = ordered_map(
        lambda i: Incoming(i.partition, i.source, i.survey, i.scan_keys), intakes, threads
    )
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
    plan = Plan(
        kind=kind,
        options=options,
        dataset=dataset,
        build=build,
        layout=layout,
        salt=salt,
        incoming=incoming,
        partitions=sorted([*kept, *fresh], key=lambda p: natural_order(p.name)),
        split_map=split_map,
        head=head,
    )
    return replace(plan, carried=kind.carry(plan))
