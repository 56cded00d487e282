"""The classes of a version, from what its partitions' sources declared."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardmill.tasks.kind import Plan


def longest(lists: Iterable[Sequence[str] | None]) -> list[str]:
    return max((list(names) for names in lists if names), key=len, default=[])


def source_class_counts(plan: Plan) -> Counter[tuple[Any, ...]]:
    """Rows by published split and label, as the label pass counted them."""
    counts: Counter[tuple[Any, ...]] = Counter()
    for partition in plan.partitions:
        for split, labels in partition.facts["label_counts"].items():
            counts.update({(plan.split_map[split], int(k)): n for k, n in labels.items()})
    return counts


def class_names(plan: Plan) -> list[str]:
    """The declared names. Classes that have none are named by their numbers."""
    names = longest(partition.facts["class_names"] for partition in plan.partitions)
    highest = max((label for _, label in source_class_counts(plan)), default=-1)
    return names + [str(label) for label in range(len(names), highest + 1)]


def nested(counts: Mapping[tuple[Any, ...], int], splits: Iterable[str]) -> dict[str, Any]:
    """As metadata.json has them: {"train": {"0": 1300}}."""
    by_split: dict[str, dict[str, int]] = {split: {} for split in splits}
    for (split, label), rows in sorted(counts.items()):
        by_split[split][str(label)] = rows
    return by_split
