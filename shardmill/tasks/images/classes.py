"""The classes of a version: those that its sources declare, and those that their labels name."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill.store.records import Partition
from shardmill.store.versions import Version
from shardmill.tasks.images.shards import MAX_CLASSES
from shardmill.tasks.model.kind import Plan

_CLASS_SCHEMA = pa.schema(
    {
        "split": "string",
        "label": "int64",
        "class_name": "string",
        "rows": "int64",
        "share": "double",
    }
)


def longest(lists: Iterable[Sequence[str] | None]) -> list[str]:
    return max((list(names) for names in lists if names), key=len, default=[])


def text_labels(partitions: Iterable[Partition]) -> set[str]:
    return {name for p in partitions for names in p.facts["name_counts"].values() for name in names}


def named_in(version: Version) -> list[str]:
    """Its class names, unless they are mere numbers."""
    partitions = version.build.partitions
    is_named = text_labels(partitions) or any(p.facts["class_names"] for p in partitions)
    return list(version.metadata["class_names"]) if is_named else []


def named_classes(plan: Plan) -> list[str] | None:
    """With labels that are text: the parent's classes, then the new ones in sorted order."""
    if not (used := text_labels(plan.partitions)):
        return None
    names = named_in(plan.head) if plan.head else []
    declared = longest(partition.facts["class_names"] for partition in plan.partitions)
    names = declared if declared[: len(names)] == names else names
    for name, copies in Counter(names).items():
        if copies > 1 and name in used:
            raise SourceError(
                f"{copies} classes are named {name!r}, so that label could be either. "
                "Write the labels as numbers."
            )
    names += sorted(used.difference(names))
    if len(names) > MAX_CLASSES:
        raise SourceError(
            f"The labels name {len(names):,} classes, over the limit of {MAX_CLASSES:,}. "
            "For captions, give --text-column."
        )
    return names


def class_numbers(plan: Plan) -> dict[str, int]:
    return {name: number for number, name in enumerate(plan.carried or ())}


def source_class_counts(plan: Plan) -> Counter[tuple[Any, ...]]:
    """Rows by published split and label, as the label pass counted them."""
    counts: Counter[tuple[Any, ...]] = Counter()
    numbers = class_numbers(plan)
    for partition in plan.partitions:
        for key, number_of in (("label_counts", int), ("name_counts", numbers.__getitem__)):
            for split, labels in partition.facts[key].items():
                counts.update({(plan.split_map[split], number_of(k)): n for k, n in labels.items()})
    return counts


def known_names(plan: Plan) -> list[str]:
    return plan.carried or longest(partition.facts["class_names"] for partition in plan.partitions)


def class_names(plan: Plan) -> list[str]:
    """Classes that have no name are named by their numbers."""
    names = known_names(plan)
    highest = max((label for _, label in source_class_counts(plan)), default=-1)
    return names + [str(label) for label in range(len(names), highest + 1)]


def nested(counts: Mapping[tuple[Any, ...], int], splits: Iterable[str]) -> dict[str, Any]:
    """As metadata.json has them: {"train": {"0": 1300}}."""
    by_split: dict[str, dict[str, int]] = {split: {} for split in splits}
    for (split, label), rows in sorted(counts.items()):
        by_split[split][str(label)] = rows
    return by_split


def class_table(metadata: Mapping[str, Any]) -> pa.Table:
    """Every class of every labelled split, the empty ones too."""
    names = pa.array(metadata["class_names"], pa.string())
    tables = [_CLASS_SCHEMA.empty_table()]
    for split, counts in metadata["class_counts"].items():
        rows = np.array([counts.get(str(label), 0) for label in range(len(names))], np.int64)
        if rows.any():
            columns = [pa.repeat(split, len(rows)), np.arange(len(rows)), names, rows]
            tables.append(pa.table([*columns, rows / rows.sum()], _CLASS_SCHEMA))
    return pa.concat_tables(tables)
