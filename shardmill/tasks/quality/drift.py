"""What each new partition is compared with, and how large a difference chance alone can make."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import percent
from shardmill.store.manifest import read_files, row_ranges
from shardmill.store.versions import Version
from shardmill.tasks.quality.checks import Check, Table, at_most

_MOST_PARTITIONS = 14  # So that a lasting change stops being news, and the cost stays level.
_FALSE_ALARMS = 1e-4  # At most, for one check of one split, with rows drawn independently.


@dataclass(frozen=True)
class Comparison:
    """Manifest rows of one split, with their statistics."""

    split: str
    partition: str
    against: str
    new: pa.Table
    old: pa.Table
    last_of_old: int  # Its rows that are the partition just before, if it holds others too.

    @property
    def where(self) -> str:
        return f"{self.split} of partition {self.partition}" if self.partition else self.split

    @property
    def sizes(self) -> tuple[int, int]:
        return samples(self.old), samples(self.new)


class Shift(NamedTuple):
    """One measure of one comparison. It has drifted if `shift` is over `limit`."""

    shift: float
    limit: float
    expected: str
    observed: str
    problem: str


def drift_check(name: str, shifts: Iterable[Shift]) -> list[Check]:
    """None where there was nothing to compare."""
    worst_first = sorted(shifts, key=lambda item: -item.shift / item.limit)
    if not worst_first:
        return []
    worst = worst_first[0]
    check = Check(
        name,
        Table.of(name, [item._asdict() for item in worst_first]),
        replace(at_most("shift", "limit"), values=lambda _: (worst.expected, worst.observed)),
        lambda row: str(row["problem"]),
        "Check how the source was made. If the change is real, nothing needs doing.",
        warning=True,
    )
    return [check]


def around(share: float, limit: float) -> str:
    return f"{percent(max(share - limit, 0))} to {percent(min(share + limit, 1))}"


def samples(files: pa.Table) -> int:
    return int(pc.sum(files["rows"]).as_py() or 0)


def comparisons(
    manifest: pa.Table, incoming: Collection[str], head: Version | None
) -> list[Comparison]:
    """With the partitions before it; else with kept ones after it; else with the last version."""
    by_split: dict[str, dict[str, pa.Table]] = defaultdict(dict)
    for (split, partition), rows in row_ranges(manifest, "split", "partition").items():
        by_split[split][partition] = manifest.slice(*rows)
    earlier_files = None

    found = []
    for split, partitions in by_split.items():
        names = list(partitions)
        kept = [name for name in names if name not in incoming][:_MOST_PARTITIONS]
        for at, name in enumerate(names):
            if name not in incoming:
                continue
            if others := names[max(at - _MOST_PARTITIONS, 0) : at] or kept:
                old = pa.concat_tables(partitions[other] for other in others)
                last = len(partitions[others[-1]]) if len(others) > 1 else 0
                found.append(Comparison(split, name, _named(others), partitions[name], old, last))
            elif head:
                earlier_files = earlier_files or read_files(head)
                old = earlier_files.filter(pc.field("split") == split)
                against = f"version {head.number}"
                found.append(Comparison(split, name, against, partitions[name], old, 0))
    return [pair for pair in found if all(pair.sizes)]


def _named(partitions: list[str]) -> str:
    first, last = (name or "(unnamed)" for name in (partitions[0], partitions[-1]))
    return f"partition {first}" if first == last else f"partitions {first} to {last}"


def _surprise(tests: int) -> float:
    return math.log(2 * tests / _FALSE_ALARMS)


def noise_in_sum(variance: Any, largest_step: float, tests: int) -> Any:
    """Bernstein's bound, which holds for rare events too, where a count of sigmas does not."""
    return np.sqrt(2 * variance * _surprise(tests)) + 2 / 3 * largest_step * _surprise(tests)


def noise_in_share(share: Any, sizes: tuple[int, int], tests: int) -> Any:
    """Between two samples' shares of something that is `share` of both together."""
    return noise_in_sum(share * (1 - share) * sum(1 / n for n in sizes), 1 / min(sizes), tests)


def noise_in_distance(sizes: tuple[int, int], tests: int) -> float:
    """For a distance between two samples that one row can move by at most its share."""
    return math.sqrt(_surprise(tests) / 2 * sum(1 / n for n in sizes))
