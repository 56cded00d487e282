"""The classes of a version: those that its sources declare, and those that their labels name."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.store.records import Partition, Record
from shardmill.store.versions import Version
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.images.options import MAX_CLASSES
from shardmill.tasks.model.plan import Plan

_CLASS_SCHEMA = pa.schema(
    {
        "split": "string",
        "label": "int64",
        "class_name": "string",
        "rows": "int64",
        "share": "double",
    }
)


class ImageSummary(Record):
    """What a partition's source says of its labels. build.json stores it as `facts`."""

    class_names: list[str]  # Those that the source declares for its numbers.
    label_counts: dict[str, dict[str, int]]  # Rows by source split and by number.
    name_counts: dict[str, dict[str, int]]  # The same for labels that are text.
    captioned: bool
    multi_label: bool = False
    labelled_too: bool = False  # Whether it has captions beside its labels.
    carried: str = ""  # The Arrow schema of its carried columns, in base64.

    @property
    def text_labels(self) -> set[str]:
        return {name for names in self.name_counts.values() for name in names}

    @property
    def highest_label(self) -> int:
        labels = (int(label) for split in self.label_counts.values() for label in split)
        return max(labels, default=UNLABELLED)


@dataclass(frozen=True)
class Classes:
    """The labels of all the partitions of one version."""

    summaries: Mapping[str, ImageSummary]  # By partition name.
    split_map: Mapping[str, str]
    is_captioned: bool
    named: Sequence[str]  # If any label is text, every class in the order of its number.
    asked: Mapping[str, int]  # Each partition's `num_classes` option, or 0.

    @classmethod
    def of(cls, plan: Plan, inherited: Sequence[str]) -> "Classes":
        """Text labels keep the numbers that they have in `inherited`, and new ones follow."""
        summaries = {p.name: ImageSummary.model_validate(p.facts) for p in plan.partitions}
        is_captioned = summaries[plan.reference.name].captioned
        named = _number(summaries.values(), inherited)
        asked = {p.name: p.settings.get("num_classes", 0) for p in plan.partitions}
        return cls(summaries, plan.split_map, is_captioned, named, asked)

    @cached_property
    def is_multi_label(self) -> bool:
        return any(summary.multi_label for summary in self.summaries.values())

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.named)}

    def source_counts(self, partitions: Iterable[Partition]) -> Counter[tuple[str, int]]:
        """Count the source's rows by published split and label."""
        counts: Counter[tuple[str, int]] = Counter()
        for summary in (self.summaries[partition.name] for partition in partitions):
            for split, labels in summary.label_counts.items():
                counts.update({(self.split_map[split], int(k)): n for k, n in labels.items()})
            for split, names in summary.name_counts.items():
                counts.update(
                    {(self.split_map[split], self.numbers[k]): n for k, n in names.items()}
                )
        return counts

    def names(self, partitions: Iterable[Partition]) -> list[str]:
        """Return every class's name. A class that has none is named by its number."""
        own = [partition.name for partition in partitions]
        names = self._known_names(map(self.summaries.__getitem__, own))
        return names + [str(label) for label in range(len(names), self._numbered(own))]

    @property
    def known_names(self) -> list[str]:
        return self._known_names(self.summaries.values())

    @property
    def count(self) -> int:
        """Unlike `names`, this is safe before the gate has refused a label of a trillion."""
        return max(len(self.known_names), self._numbered(self.summaries))

    def _numbered(self, partitions: Iterable[str]) -> int:
        return max(max(self.summaries[p].highest_label + 1, self.asked[p]) for p in partitions)

    def _known_names(self, summaries: Iterable[ImageSummary]) -> list[str]:
        return list(self.named) or longest(summary.class_names for summary in summaries)


def names_in(version: Version | None) -> list[str]:
    """Return a version's class names, unless they are mere numbers."""
    if version is None:
        return []
    summaries = (ImageSummary.model_validate(p.facts) for p in version.build.partitions)
    is_named = any(summary.text_labels or summary.class_names for summary in summaries)
    return list(version.metadata["class_names"]) if is_named else []


def _number(summaries: Collection[ImageSummary], inherited: Sequence[str]) -> list[str]:
    if not (used := {name for summary in summaries for name in summary.text_labels}):
        return []
    names, declared = list(inherited), longest(summary.class_names for summary in summaries)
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
            f"For captions, give {option('text_column')}."
        )
    return names


def longest(lists: Iterable[Sequence[str] | None]) -> list[str]:
    return max((list(names) for names in lists if names), key=len, default=[])


def nested(counts: Mapping[tuple[Any, ...], int], splits: Iterable[str]) -> dict[str, Any]:
    """Arrange counts as metadata.json has them: {"train": {"0": 1300}}."""
    by_split: dict[str, dict[str, int]] = {split: {} for split in splits}
    for (split, label), rows in sorted(counts.items()):
        by_split[split][str(label)] = rows
    return by_split


def class_table(metadata: Mapping[str, Any]) -> pa.Table:
    """List every class of every labelled split, the empty ones too."""
    names = pa.array(metadata["class_names"], pa.string())
    tables = [_CLASS_SCHEMA.empty_table()]
    for split, counts in metadata["class_counts"].items():
        rows = np.array([counts.get(str(label), 0) for label in range(len(names))], np.int64)
        if rows.any():
            columns = [pa.repeat(split, len(rows)), np.arange(len(rows)), names, rows]
            tables.append(pa.table([*columns, rows / rows.sum()], _CLASS_SCHEMA))
    return pa.concat_tables(tables)
