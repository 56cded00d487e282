"""The kind for click logs, put together from its readers, layout, checks and report sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from shardmill.features.id_columns import vocabularies
from shardmill.store.records import FORMAT_VERSION, WITH_VOCABULARIES, Partition
from shardmill.store.schema import Schema
from shardmill.store.versions import Version
from shardmill.tasks.clicks import agreement_checks, checks, columns, drift, sections, statistics
from shardmill.tasks.clicks.converter import ClickConverter
from shardmill.tasks.clicks.layouts.tfrecord import MANIFEST, TFRecords
from shardmill.tasks.clicks.numberers.base import Numbered
from shardmill.tasks.clicks.numberers.checks import (
    ids_keep_their_meaning,
    keys_are_counted_as_before,
)
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers import READERS
from shardmill.tasks.clicks.readers.base import ClickReader
from shardmill.tasks.clicks.record_features import record_columns, record_features
from shardmill.tasks.clicks.rejections import declared_remedies, remedies
from shardmill.tasks.clicks.rules import ClickSummary, summaries_of, unlabelled_splits
from shardmill.tasks.clicks.schema import schema_of
from shardmill.tasks.clicks.source import ClickProfile, ClickSource
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.kind import Draft, Extras
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.plan import KindInfo, Output, Plan
from shardmill.tasks.model.widgets import Section
from shardmill.tasks.sources.listing import FileListing

_LAYOUT = TFRecords()
_RECORDED_RULES = {"ids", "modulo", "dense_missing", "dense_add", "clip_dense", "vocabulary_from"}


@dataclass(frozen=True)
class Clicks:
    readers: Sequence[ClickReader] = READERS
    info = KindInfo(
        name="criteo",
        looks_like="Criteo click logs, Parquet or binaries",
        options=ClickOptions,
        layouts=[_LAYOUT],
        manifest=MANIFEST,
        statistics=[field.name for field in statistics.FIELDS],
        metadata_keys=[
            *("clicks", "vocab_sizes", "dense_log", "hotness_per_table", "features", "rules"),
            *("clipped_values", "columns", "schema"),
        ],
        expects_from_source=False,
        tables=["dense_columns", "id_columns", "unknown_keys"],
        stored_tables=[],
        checks=checks.CHECKS,
        warnings=checks.WARNINGS | drift.WARNINGS,
        rejections=remedies,
    )

    def open(
        self,
        reader: ClickReader,
        listing: FileListing,
        keys: Sequence[str],
        options: ClickOptions,
        sizes: PartSizes,
    ) -> ClickSource:
        groups = reader.shards(listing, keys, options, sizes)
        return ClickSource(reader, listing, groups, options, sizes, reader.notes(listing, keys))

    def outdated(self, head: Version, options: ClickOptions) -> Sequence[str]:
        return ()

    def draft(
        self,
        plan: Plan,
        profiles: Mapping[str, ClickProfile],
        options: ClickOptions,
        sizes: PartSizes,
    ) -> Draft:
        summaries, reference = summaries_of(plan.partitions), profiles.get(plan.reference.name)
        # Only a run that drops partitions has no source, and it has a parent.
        schema = reference.schema if reference else schema_of(cast(Version, plan.head))
        rules = summaries[plan.reference.name]
        if rules.declared:
            plan = replace(plan, kind=replace(plan.kind, rejections=declared_remedies))
        converter = ClickConverter(plan, profiles, schema, rules, _LAYOUT, sizes)
        describer = _Describer(plan, schema, summaries, converter)
        inspector = _Inspector(plan, summaries, converter, options)
        stamps = [plan.head.build.format_version if plan.head else FORMAT_VERSION]
        stamps += [WITH_VOCABULARIES] if rules.ids == "counted" or plan.erases_keys else []
        return Draft(plan, converter, describer, inspector, max(stamps))


@dataclass(frozen=True)
class _Describer:
    plan: Plan
    schema: Schema
    summaries: Mapping[str, ClickSummary]
    converter: ClickConverter

    def metadata(
        self, partitions: Sequence[Partition], manifest: pa.Table, stored: Mapping[str, str]
    ) -> dict[str, Any]:
        clicks, rules = totals(manifest, "clicks", "split"), self.converter.rules
        summaries = [self.summaries[partition.name] for partition in partitions]
        vocabulary = self.converter.numberer.vocabulary(self.plan.folder, stored)
        sizes = vocabulary.sizes() if vocabulary else _largest_sizes(summaries, manifest)
        recorded = rules.model_dump(include=_RECORDED_RULES, exclude_none=True)
        return {
            "clicks": {split: clicks[split,] for split in self.plan.splits_of(partitions)},
            "vocab_sizes": sizes,
            "dense_log": rules.dense_log,
            "hotness_per_table": rules.hotness_per_table,
            "rules": recorded | {"clip_dense": any(summary.clip_dense for summary in summaries)},
            "clipped_values": pc.sum(manifest["clipped_values"]).as_py() or 0,
            "features": record_features(self.schema),
            "columns": record_columns(self.schema, rules, sizes),
            **({"schema": rules.declared.as_json()} if rules.declared else {}),
        }

    def file_names(self, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        return _LAYOUT.file_names(manifest)

    def tables(self, manifest: pa.Table, metadata: Mapping[str, Any]) -> dict[str, pa.Table]:
        names = self.schema.names("categorical")
        return {
            "dense_columns": columns.dense_columns(manifest, self.schema.names("dense")),
            "id_columns": columns.id_columns(manifest, names, metadata["vocab_sizes"]),
            "unknown_keys": columns.unknown_keys(manifest, names),
        }

    def extras(self, tables: Mapping[str, pa.Table], metadata: Mapping[str, Any]) -> Extras:
        return Extras({}, [])


def _largest_sizes(summaries: Sequence[ClickSummary], manifest: pa.Table) -> list[int]:
    sizes = [summary.vocab_sizes for summary in summaries if summary.vocab_sizes]
    if len(sizes) < len(summaries):  # Some partition declares none, so its ids must tell.
        sizes.append([0] * len(summaries[0].hotness_per_table))
        sizes += [[id + 1 for id in highest] for highest in manifest["highest_ids"].to_pylist()]
    return [max(column) for column in zip(*sizes, strict=True)]


@dataclass(frozen=True)
class _Inspector:
    plan: Plan
    summaries: Mapping[str, ClickSummary]
    converter: ClickConverter
    options: ClickOptions

    def recorded_options(self) -> dict[str, JsonValue]:
        return {"drop_leaked": False}  # Format 1 has this key for every kind.

    def plan_checks(self) -> list[Check]:
        numberer = self.converter.numberer
        return [
            *agreement_checks.partition_checks(self.plan, self.summaries),
            *ids_keep_their_meaning(numberer),
            *([] if self.options.vocabulary else keys_are_counted_as_before(numberer)),
            *agreement_checks.counted_split_is_there(self.plan, self.converter.rules),
        ]

    def source_counts(self, partition: Partition) -> dict[str, Any]:
        return {}

    def output_checks(self, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        found = checks.output_checks(self.plan, output, self._unlabelled)
        rules = self.converter.rules
        if vocabularies(rules.id_columns) and not (
            rules.leaves_keys_out or self.options.vocabulary
        ):
            found += checks.every_key_has_an_id(self.plan, output)
        if self.options.check_with_tensorflow and self.plan.incoming:
            from shardmill.tasks.clicks.tensorflow_check import tensorflow_check

            parts = self.converter.parts(Numbered(output.stored, {}))
            conversions = (conversion for _, conversion in parts)
            found.append(tensorflow_check(filter(None, conversions), output))
        schema = self.converter.schema  # Statistics are by place, so other columns do not compare.
        pairs = [pair for pair in pairs if not pair.version or schema_of(pair.version) == schema]
        return [*found, *drift.drift_checks(pairs, self._unlabelled, schema)]

    def sections(self, output: Output) -> list[Section]:
        return sections.sections(output, self._unlabelled, self.converter.schema)

    @cached_property
    def _unlabelled(self) -> set[str]:
        return unlabelled_splits(self.plan.partitions, self.plan.split_map)
