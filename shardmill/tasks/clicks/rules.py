"""How a source's values become a version's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.features.id_columns import IdColumn, id_columns, vocabularies
from shardmill.features.schema import Categorical, ClickSchema
from shardmill.store.records import Partition, Record
from shardmill.store.schema import Column, Schema
from shardmill.tasks.clicks.options import WHOLE_HASHES, ClickOptions

UNLABELLED = -1


class Rules(Record):
    dense_log: bool  # Whether dense values are stored as log(x + 3).
    vocab_sizes: list[int] | None = None  # None if nothing declares them.
    hotness_per_table: list[int]  # The ids that a row has in each categorical column.
    ids: Literal["source", "vocabulary", "modulo", "counted"] = "source"
    modulo: int | None = None
    dense_missing: int | None = None
    dense_add: int | None = None
    clip_dense: bool = False
    id_columns: list[IdColumn] = []  # Only where the ids are counted.
    vocabulary_from: str | None = None
    declared: ClickSchema | None = None

    @classmethod
    def for_keys(cls, schema: Schema, options: ClickOptions, **others: Any) -> "Rules":
        """Make the rules of a source whose categorical values are hashes, not yet ids."""
        hotness = schema.lengths("categorical")
        if options.is_counted:
            entries = [Categorical(name=name) for name in schema.names("categorical")]
            modulo = options.modulo if "modulo" in options.changed() else WHOLE_HASHES
            return cls._counted(entries, options, modulo=modulo, **others)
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

    @classmethod
    def for_schema(cls, declared: ClickSchema, options: ClickOptions) -> "Rules":
        return cls._counted(declared.categorical, options, dense_log=False, declared=declared)

    @classmethod
    def _counted(
        cls, entries: Sequence[Categorical], options: ClickOptions, **others: Any
    ) -> "Rules":
        counts = options.min_counts
        columns = id_columns(entries, counts.pop("", 1), counts)
        for name in sorted(counts.keys() - {*vocabularies(columns)}):
            raise UsageError(
                f"{option('min_count')} names {name!r}, which has no vocabulary of its own. "
                f"These have: {some(vocabularies(columns), shown=50)}."
            )
        return cls(
            ids="counted",
            hotness_per_table=[column.length for column in columns],
            id_columns=columns,
            vocabulary_from=options.vocabulary_from,
            **others,
        )

    @property
    def leaves_keys_out(self) -> bool:
        """Whether a key of the source may get no id, for its count or for its split."""
        return bool(self.vocabulary_from) or any(c.min_count > 1 for c in self.id_columns)

    @property
    def id_width(self) -> int:
        return sum(self.hotness_per_table)


class ClickSummary(Rules):
    """What a partition's source says of itself. build.json stores it as `facts`."""

    labelled: dict[str, bool]  # By source split.
    types: dict[str, tuple[str, str]] = {}  # By column: its sort of values, and a file with them.
    carried: list[Column] = []


def summaries_of(partitions: Iterable[Partition]) -> dict[str, ClickSummary]:
    return {p.name: ClickSummary.model_validate(p.facts) for p in partitions}


def unlabelled_splits(partitions: Iterable[Partition], split_map: Mapping[str, str]) -> set[str]:
    found = (item for s in summaries_of(partitions).values() for item in s.labelled.items())
    return {split_map[split] for split, is_labelled in found if not is_labelled}
