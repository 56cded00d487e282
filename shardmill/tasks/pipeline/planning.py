"""The third stage: decide what the next version holds, given the dataset's newest one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from shardmill._errors import DatasetError, SourceError, UsageError
from shardmill._spelling import option
from shardmill.storage.base import Storage
from shardmill.storage.names import natural_order
from shardmill.store.log import CommitLog
from shardmill.store.records import DatasetState, Partition, digest
from shardmill.store.versions import Version
from shardmill.tasks.model.libraries import libraries
from shardmill.tasks.model.plan import Edit, Incoming, KindInfo, Plan
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.snapshot import SourceSnapshot
from shardmill.tasks.sources.split_names import standard_name
from shardmill.tasks.sources.splits import map_splits


def check_fits(snapshot: SourceSnapshot, head: Version) -> None:
    """Raise if the source cannot follow `head` at all."""
    kind, root = snapshot.kind.info, head.storage.root
    if head.build.kind != kind.name:
        raise DatasetError(
            f"{root} is a dataset of kind {head.build.kind}, but {snapshot.listing.location} is of "
            f"kind {kind.name}. Publish it to another location."
        )
    named = [partition.name for partition in head.build.partitions if partition.name]
    if named and not snapshot.name:
        raise UsageError(
            f"{root} has named partitions (the last is {named[-1]}), and a publish without "
            f"{option('partition')} would drop them. Give {option('partition', 'KEY')}."
        )


def split_map_for(found: Iterable[str], options: Options, head: Version | None) -> dict[str, str]:
    stored = head.build.split_map if head else {}
    if options.as_split:  # Otherwise a lone validation split would become test.
        name = standard_name(options.as_split)
        stored = {name: name} | stored
    return map_splits({*found}, stored, options.split)


@dataclass(frozen=True)
class Parent:
    """The log record that a plan builds on."""

    number: int = 0
    state: DatasetState = field(default_factory=lambda: DatasetState(versions=[]))
    head: Version | None = None
    last_sweep: int | None = None  # Known once the run is about to write.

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

    def current(self, snapshot: SourceSnapshot, split_map: dict[str, str]) -> Partition | None:
        """Return the head's partition if publishing would give the same data again."""
        if self.head is None or snapshot.options.rebuild:
            return None
        build, wanted = self.head.build, (snapshot.name, snapshot.content)
        if not build.split_map.items() <= split_map.items():
            return None
        if snapshot.options.layout not in (None, build.layout):
            return None
        return next((p for p in build.partitions if (p.name, p.content) == wanted), None)


def make_plan(
    kind: KindInfo,
    incoming: Mapping[str, Incoming],
    options: Options,
    dataset: Storage,
    parent: Parent,
    *,
    dropped: Collection[str] = (),
    leaving: Collection[str] = (),
    test_days: Sequence[str] = (),
    erases_keys: bool = False,
    edit: Edit | None = None,
    build: str | None = None,
    is_versioned: bool = True,
) -> Plan:
    """Plan a version without the partitions that are `dropped`, or are `leaving` the window.

    `build` names a version that exists already.
    """
    head, fresh = parent.head, [item.partition for item in incoming.values()]
    splits = (shard.source_split for partition in fresh for shard in partition.shards)
    split_map = split_map_for(splits, options, head)
    layout = kind.layout(name := options.layout or (head.build.layout if head else None))
    if layout is None:
        raise DatasetError(f"{dataset.root} has the layout {name!r}. Upgrade shardmill.")
    stored, gone = head.build.partitions if head else [], {*incoming, *dropped, *leaving}
    kept = [p for p in stored if p.name not in gone]
    fence = parent.state.vacuum_fence
    salt = digest(fence and fence.isoformat(), libraries())
    # A rerun gets the same id and finds its files in place. Gate options stay out of it, so
    # that loosening one after a failure copies nothing.
    build = build or digest(
        head and (head.number, head.entry.build),
        [partition.model_dump(exclude={"gate"}) for partition in fresh],
        sorted([*dropped, *leaving]),
        split_map,
        layout.name,
        salt,
        *(["erase keys"] if erases_keys else []),
        *([edit.digest] if edit else []),
    )
    return Plan(
        kind=kind,
        options=options,
        dataset=dataset,
        head=head,
        undone=[Version(dataset, entry) for entry in parent.state.undone],
        build=build,
        layout=layout,
        salt=salt,
        incoming=incoming,
        partitions=sorted([*kept, *fresh], key=lambda p: natural_order(p.name)),
        split_map=split_map,
        is_versioned=is_versioned,
        leaving=[p for p in stored if p.name in leaving],
        test_days=test_days,
        erases_keys=erases_keys,
        edit=edit,
    )


def check_one_kind(snapshots: Sequence[SourceSnapshot]) -> None:
    for first, other in pairwise(snapshots):
        if other.kind is not first.kind:
            raise SourceError(
                f"{other.listing.location} holds {other.kind.info.looks_like}, but "
                f"{first.listing.location} holds {first.kind.info.looks_like}. Backfill them apart."
            )
