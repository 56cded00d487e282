"""How a source's values become a version's."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from shardmill.store.records import Partition, Record
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.options import ClickOptions

UNLABELLED = -1
CLIPPED_TO = -2  # log(x + 3) is then 0.


class Rules(Record):
    dense_log: bool  # Whether dense values are stored as log(x + 3).
    vocab_sizes: list[int] | None = None  # None if nothing declares them.
    hotness_per_table: list[int]  # The ids that a row has in each categorical column.
    ids: Literal["source", "vocabulary", "modulo"] = "source"
    modulo: int | None = None
    dense_missing: int | None = None
    dense_add: int | None = None
    clip_dense: bool = False

    @classmethod
    def for_keys(cls, schema: Schema, options: ClickOptions, **others: Any) -> "Rules":
        """Make the rules of a source whose categorical values are hashes, not yet ids."""
        hotness = schema.lengths("categorical")
        sizes = [options.modulo] * len(hotness) if options.ids == "modulo" else None
        return cls(
            ids=options.ids,
            modulo=options.modulo,
            vocab_sizes=sizes,
            hotness_per_table=hotness,
            **others,
        )

    @classmethod
    def for_raw_rows(cls, schema: Schema, options: ClickOptions) -> "Rules":
        """Make the rules of a source that has hashes, and dense values as they were logged."""
        return cls.for_keys(
            schema,
            options,
            dense_log=True,
            dense_missing=options.dense_missing,
            dense_add=options.dense_add,
            clip_dense=options.clip_dense,
        )

    @property
    def id_width(self) -> int:
        return sum(self.hotness_per_table)


class ClickSummary(Rules):
    """What a partition's source says of itself. build.json stores it as `facts`."""

    labelled: dict[str, bool]  # By source split.


def summaries_of(partitions: Iterable[Partition]) -> dict[str, ClickSummary]:
    return {p.name: ClickSummary.model_validate(p.facts) for p in partitions}


def unlabelled_splits(partitions: Iterable[Partition], split_map: Mapping[str, str]) -> set[str]:
    found = (item for s in summaries_of(partitions).values() for item in s.labelled.items())
    return {split_map[split] for split, is_labelled in found if not is_labelled}
