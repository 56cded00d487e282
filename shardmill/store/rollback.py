"""Making an earlier version's content the newest again."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from shardmill._errors import DatasetError, UsageError
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.log import CommitLog, log_single_writer_warnings
from shardmill.store.records import ROLLBACK, DatasetState, Hold, Partition, now
from shardmill.store.versions import (
    Version,
    find_kept_version,
    open_for_writing,
    published,
    split_ref,
)


@dataclass(frozen=True, kw_only=True)
class RollbackResult:
    """What `rollback` did.

    Attributes:
        version: The newest version, which now has the content of `restored`.
        restored: The version whose content was brought back.
        changed: False if the newest version already had that content, so none was made.
        path: The folder of the version.
        held: The partitions that were removed or replaced. The unnamed partition is "".
        undone: The ids of the images whose relabelling or removal the rollback took back.
    """

    version: int
    restored: int
    changed: bool
    path: str
    held: tuple[str, ...]
    undone: tuple[str, ...] = ()


def rollback(dataset: Location) -> RollbackResult:
    """Make `DATASET@REF` the newest version again, and hold each shard that this removes."""
    location, ref = split_ref(dataset)
    storage = open_for_writing(location)
    if ref is None:
        raise UsageError(f"Name the version to go back to, such as {storage.root}@3.")
    results: list[RollbackResult] = []

    def edit(found: DatasetState | None) -> DatasetState | None:
        state = published(storage, found)
        # After a lost race, a tag or `latest` still means the version that it meant at first.
        target = find_kept_version(storage, state, str(results[0].restored) if results else ref)
        head = Version(storage, state.versions[-1])
        changed = target.entry.build != head.entry.build
        number = state.next_version if changed else head.number
        holds = with_retries(lambda: _holds(state, head, target)) if changed else []
        results.append(
            RollbackResult(
                version=number,
                restored=target.number,
                changed=changed,
                path=target.url,
                held=tuple(hold.partition for hold in holds if hold.version == number),
                undone=with_retries(lambda: _undone(head, target)) if changed else (),
            )
        )
        if not changed:
            return None
        entry = target.entry.model_copy(
            update={
                "version": number,
                "created_at": now().replace(microsecond=0),
                "change": f"{ROLLBACK} {target.number}",
            }
        )
        return state.model_copy(update={"versions": [*state.versions, entry], "holds": holds})

    CommitLog(storage, DatasetState).amend(edit)
    log_single_writer_warnings(storage)
    return results[-1]


def _undone(head: Version, target: Version) -> tuple[str, ...]:
    from shardmill.store.corrections import Corrections  # It loads pyarrow.

    with suppress(DatasetError):  # A damaged head must not block the rollback that repairs it.
        return tuple(sorted(Corrections.of(head).missing_from(Corrections.of(target))))
    return ()


def _holds(state: DatasetState, head: Version, target: Version) -> list[Hold]:
    for name in filenames.DOCUMENTS:  # Refuse to make a damaged version the newest.
        target.document(name)
    number = state.next_version
    restored = [hold.data for hold in as_holds(target.build.partitions, target.build.split_map)]
    try:
        removed = as_holds(head.build.partitions, head.build.split_map)
    except DatasetError:  # A damaged head must not block the rollback that repairs it.
        removed = []
    return [
        *(hold for hold in state.holds if hold.data not in restored),
        *(
            h.model_copy(
                update={"version": number, "shards": removed_shards(h.partition, head, target)}
            )
            for h in removed
            if h.data not in restored
        ),
    ]


def removed_shards(partition: str, before: Version, after: Version) -> list[str]:
    return sorted(shard_marks(before, partition) - shard_marks(after, partition))


def shard_marks(version: Version, partition: str) -> set[str]:
    own = (p for p in version.build.partitions if p.name == partition)
    return {mark for p in own for mark in p.marks(version.build.split_map)}


def as_holds(partitions: Iterable[Partition], split_map: dict[str, str]) -> list[Hold]:
    return [
        Hold(partition=p.name, content=p.content, splits=p.splits(split_map), version=0)
        for p in partitions
    ]
