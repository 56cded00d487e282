"""Keep the data that a rollback removed out of later versions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from shardmill._errors import DatasetError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.store.records import Hold, shard_mark
from shardmill.store.rollback import as_holds, removed_shards, shard_marks
from shardmill.store.versions import Version, find_version
from shardmill.tasks.model.plan import Plan
from shardmill.tasks.pipeline.planning import Parent
from shardmill.tasks.pipeline.snapshot import SourceSnapshot


@dataclass(frozen=True)
class Held:
    """The part of one source that is kept out."""

    partition: str
    version: int  # The rollback's.
    shards: Mapping[str, Hold]  # By name. Each hold has just that shard.
    rest: SourceSnapshot | None  # What can be published without them.

    @property
    def warning(self) -> str:
        what = f"Partition {self.partition}" if self.partition else "The source"
        if self.rest:
            problem = f"was published without {some([*self.shards])}"
        else:
            problem = "was not published"
            problem += f", because it has {some([*self.shards])}" if self.shards else ""
        return (
            f"{what} {problem}: the rollback in version {self.version} removed this very data. "
            f"Correct the source, or give {option('rebuild', True)} to publish it as it is."
        )


def find_held(
    parent: Parent, snapshot: SourceSnapshot, split_map: Mapping[str, str], *, in_any_split: bool
) -> Held | None:
    """With `in_any_split`, a test day that was rolled back stays out when it is due for train."""
    name, head = snapshot.name, parent.head
    holds = [hold for hold in parent.state.holds if hold.partition == name]
    if head is None or not holds or snapshot.options.rebuild:
        return None
    splits = {shard.split: split_map[shard.split] for shard in snapshot.shards}
    for hold in (hold for hold in holds if hold.data == (name, snapshot.content, splits)):
        return Held(name, hold.version, {}, None)

    published = shard_marks(head, name)
    by_mark = {
        mark: hold.model_copy(update={"content": "", "shards": [mark]})
        for hold in holds
        for mark in {*_marks_of(hold, parent, head)} - published
    }

    def mark_of(content: str, split: str) -> str:
        others = [shard_mark(content, other) for other in split_map.values() if in_any_split]
        # Data that the version still has in some split was moved by the rollback, not removed.
        removed = (mark for mark in others if mark in by_mark and published.isdisjoint(others))
        return next(removed, shard_mark(content, split))

    marks = {s.name: mark_of(snapshot.contents[s.name], splits[s.split]) for s in snapshot.shards}
    if not (held := {shard: by_mark[mark] for shard, mark in marks.items() if mark in by_mark}):
        return None
    rest = {shard: snapshot.contents[shard] for shard in marks if shard not in held}
    # A held shard may have replaced one that the rollback restored, and the source lacks that.
    stored, contents = (p for p in head.build.partitions if p.name == name), {*rest.values()}
    is_safe = all(s.name in rest or s.content in contents for p in stored for s in p.shards)
    narrowed = replace(snapshot, source=snapshot.source.only(rest)) if rest and is_safe else None
    return Held(name, max(hold.version for hold in held.values()), held, narrowed)


def _marks_of(hold: Hold, parent: Parent, head: Version) -> list[str]:
    """A hold that lists no shards has those that differ between the versions around it."""
    if hold.shards is None:
        with suppress(DatasetError):
            numbers = map(str, (hold.version - 1, hold.version))
            before, after = (find_version(head.storage, parent.state, ref) for ref in numbers)
            return removed_shards(hold.partition, before, after)
    return hold.shards or []


def holds_after(parent: Parent, plan: Plan, held: Sequence[Held]) -> list[Hold]:
    """Once a partition is published anew, only the shards that were left out of it stay held."""
    head = parent.head
    before = as_holds(head.build.partitions, head.build.split_map) if head else []
    after = as_holds([item.partition for item in plan.incoming.values()], plan.split_map)
    anew = {item.partition for item in after if item not in before}
    return [
        *(hold for hold in parent.state.holds if hold.partition not in anew),
        *(hold for item in held if item.partition in anew for hold in item.shards.values()),
    ]
