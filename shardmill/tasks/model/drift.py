"""What each new partition is compared with, and how large a difference chance alone can make."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import percent
from shardmill.store.manifest import read_files, row_ranges
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import Check, Table, at_most, worded
from shardmill.tasks.model.gate_results import Subject

_MOST_PARTITIONS = 14  # So that a lasting change stops being news, and the cost stays level.
_FALSE_ALARMS = 1e-4  # At most, for one check of one split, with rows drawn independently.


@dataclass(frozen=True)
class Comparison:
    """Manifest rows of one split, with their statistics."""

    split: str
    partition: str
    against: str
    new: pa.Table
    olds: Sequence[pa.Table]  # By partition, in order.
    version: Version | None = None  # Set if the old rows are an earlier version's.

    @cached_property
    def old(self) -> pa.Table:
        return pa.concat_tables(self.olds)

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
    subject: Subject


Measure = Callable[[Comparison], Iterable[Shift]]


def _robustly(measure: Measure, pair: Comparison) -> list[Shift]:
    """One bad day must not make the good ones after it look odd, so drift must outlast any one."""

    def is_steady(shifts: list[Shift]) -> bool:
        return all(item.shift <= item.limit for item in shifts)

    if is_steady(shifts := list(measure(pair))):
        return shifts
    fewer = (
        replace(pair, olds=[*pair.olds[:at], *pair.olds[at + 1 :]]) for at in range(len(pair.olds))
    )
    others = (list(measure(other)) for other in fewer if other.olds and all(other.sizes))
    return next((found for found in others if found and is_steady(found)), shifts)


def drift_check(name: str, measure: Measure, pairs: Iterable[Comparison]) -> list[Check]:
    """None where there was nothing to compare."""
    shifts = (shift for pair in pairs for shift in _robustly(measure, pair))
    worst_first = sorted(shifts, key=lambda item: -item.shift / item.limit)
    if not worst_first:
        return []
    worst = worst_first[0]
    rows = [{"at": at, "shift": s.shift, "limit": s.limit} for at, s in enumerate(worst_first)]
    check = Check(
        name,
        Table.of(name, rows),
        worded(at_most("shift", "limit"), worst.expected, worst.observed),
        lambda row: worst_first[row["at"]].problem,
        "Check how the source was made. A real change can be published as it is.",
        warning=True,
        subjects=lambda row: [worst_first[row["at"]].subject],
    )
    return [check]


def within(limit: float, expected: str) -> str:
    """Return `expected`, unless chance alone could explain any difference."""
    return expected if limit < 1 else "no limit: too few rows to judge"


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
                olds = [partitions[other] for other in others]
                found.append(Comparison(split, name, _named(others), partitions[name], olds))
            elif head:
                earlier_files = earlier_files or read_files(head, manifest.schema)
                old = earlier_files.slice(*row_ranges(earlier_files, "split").get((split,), (0, 0)))
                against = f"version {head.number}"
                found.append(Comparison(split, name, against, partitions[name], [old], head))
    return [pair for pair in found if all(pair.sizes)]


def _named(partitions: list[str]) -> str:
    first, last = (name or "(unnamed)" for name in (partitions[0], partitions[-1]))
    return f"partition {first}" if first == last else f"partitions {first} to {last}"


def _surprise(tests: int) -> float:
    return math.log(2 * tests / _FALSE_ALARMS)


def noise_in_sum(variance: Any, largest_step: float, tests: int) -> Any:
    """Bernstein's bound, which holds for rare events too, where a count of sigmas does not."""
    return np.sqrt(2 * variance * _surprise(tests)) + 2 / 3 * largest_step * _surprise(tests)


def is_too_many(count: Any, expected: Any, tests: int) -> Any:
    """Chernoff's bound on rare events, by which even a few can be too many."""
    ratio = np.maximum(count, 1e-300) / np.maximum(expected, 1e-200)
    return (count > expected) & (count * np.log(ratio) - count + expected > _surprise(tests))


def noise_in_share(share: Any, sizes: tuple[int, int], tests: int) -> Any:
    """Between two samples' shares of something that is `share` of both together."""
    return noise_in_sum(share * (1 - share) * sum(1 / n for n in sizes), 1 / min(sizes), tests)


def noise_in_distance(sizes: tuple[int, int], tests: int) -> float:
    """For a distance between two samples that one row can move by at most its share."""
    return math.sqrt(_surprise(tests) / 2 * sum(1 / n for n in sizes))
