"""The rolling window: which partitions `keep_partitions` leaves out of the next version."""

from collections.abc import Collection
from dataclasses import dataclass

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.storage.names import natural_order
from shardmill.store.versions import Version
from shardmill.tasks.options import Options


@dataclass(frozen=True)
class Window:
    """What lies outside the window, oldest first. A partition can be in both tuples."""

    leaving: tuple[str, ...] = ()  # Partitions of the newest version.
    too_old: tuple[str, ...] = ()  # Partitions that this run has a source for.
    warnings: tuple[str, ...] = ()


def check_partitioned(options: Options) -> None:
    if options.keep_partitions and options.partition is None:
        raise UsageError(
            f"{option('keep_partitions')} keeps the newest partitions, but this source is not "
            f"published as one. Give {option('partition', 'KEY')}, or leave it out."
        )


def find_window(size: int | None, head: Version | None, offered: Collection[str]) -> Window:
    """Keep the last `size` names among the partitions of `head` and the `offered` ones.

    A source that a rollback holds back is not offered, so it pushes no partition out.
    """
    if size is None:
        return Window()
    stored = {partition.name for partition in head.build.partitions} if head else set()
    if head and "" in stored:
        root = head.storage.root
        first = "publish a partition without it, and then " if len(stored) == 1 else ""
        raise UsageError(
            f"{root} holds rows that were published without {option('partition')}, and "
            f"{option('keep_partitions')} cannot tell how old they are. Leave it out, or {first}"
            f"remove those rows with: shardmill drop {root} ''"
        )
    names = sorted({*stored, *offered}, key=natural_order)
    outside = names[:-size]
    too_old = tuple(name for name in outside if name in offered)
    warnings = (_warning(too_old, size, names[-size]),) if too_old else ()
    return Window(tuple(name for name in outside if name in stored), too_old, warnings)


def _warning(too_old: tuple[str, ...], size: int, oldest_kept: str) -> str:
    return (
        f"Left out {count(len(too_old), 'partition')} older than the window: {some(too_old)}. "
        f"With {option('keep_partitions', size)}, the window starts at {oldest_kept}. "
        "Raise that number to publish older partitions."
    )
