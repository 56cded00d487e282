"""The `images` kind, put together from its readers, layouts, checks and report sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic import JsonValue

from shardmill.store.records import Partition
from shardmill.store.schema import Column, Role, Schema
from shardmill.store.versions import Version
from shardmill.tasks.images import checks, drift, duplicates, leaks, sections
from shardmill.tasks.images.captions import caption_files
from shardmill.tasks.images.class_checks import class_checks
from shardmill.tasks.images.classes import Classes, class_table, names_in, nested
from shardmill.tasks.images.converter import ImageConverter
from shardmill.tasks.images.layouts.base import MANIFEST, ImageLayout
from shardmill.tasks.images.layouts.shared import Shared
from shardmill.tasks.images.layouts.tree import Tree
from shardmill.tasks.images.names import Names, empty_folders
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.part import REJECTIONS
from shardmill.tasks.images.readers import READERS
from shardmill.tasks.images.readers.base import ImageReader
from shardmill.tasks.images.source import ImageProfile, ImageSource
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.kind import Draft, Extras
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.plan import KindInfo, Output, Plan
from shardmill.tasks.model.reader import splits_of, with_splits
from shardmill.tasks.model.widgets import Section
from shardmill.tasks.sources.listing import FileListing

_LAYOUTS: dict[str, ImageLayout] = {layout.name: layout for layout in (Tree(), Shared())}


class Images:
    readers = READERS
    info = KindInfo(
        name="images",
        looks_like="Parquet files, CSVs or class folders of images",
        options=ImageOptions,
        layouts=list(_LAYOUTS.values()),
        manifest=MANIFEST,
        statistics=["likeness", "scan_hash", "loses_drawing"],
        metadata_keys=["num_classes", "class_counts", "class_names", "captioned"],
        expects_from_source=True,
        tables=["classes", "duplicates"],
        stored_tables=["duplicates"],
        checks=checks.CHECKS,
        warnings=checks.WARNINGS | duplicates.WARNINGS | drift.WARNINGS | leaks.WARNINGS,
        rejections=lambda: REJECTIONS,
    )

    def open(
        self,
        reader: ImageReader,
        listing: FileListing,
        keys: Sequence[str],
        options: ImageOptions,
        sizes: PartSizes,
    ) -> ImageSource:
        find = partial(reader.shards, listing, keys, sizes=sizes)
        groups = find(options)
        splits, notes = splits_of(listing, groups, options, options.label_column)
        notes += reader.notes(listing, keys)
        return ImageSource(listing, with_splits(listing, groups, splits), options, notes, find)

    def is_outdated(self, head: Version, options: ImageOptions) -> bool:
        return options.drop_leaked and leaks.has_leaks_to_drop(head)

    def draft(
        self,
        plan: Plan,
        profiles: Mapping[str, ImageProfile],
        options: ImageOptions,
        sizes: PartSizes,
        inherited: Sequence[str] = (),
    ) -> Draft:
        """`inherited` has the class names that are taken already, if there is no parent version."""
        classes, layout = (
            Classes.of(plan, names_in(plan.head) or inherited),
            _LAYOUTS[plan.layout.name],
        )
        names = Names(classes.count, classes.is_captioned, sizes.captions_per_folder)
        return Draft(
            plan,
            ImageConverter(plan, profiles, options, classes, layout, names),
            _Describer(plan, classes, layout, names),
            _Inspector(plan, classes, options),
        )


@dataclass(frozen=True)
class _Describer:
    plan: Plan
    classes: Classes
    layout: ImageLayout
    names: Names

    @property
    def schema(self) -> Schema:
        role: Role = "caption" if self.classes.is_captioned else "label"
        return Schema(columns=(Column(name="image", role="image"), Column(name=role, role=role)))

    def metadata(
        self, partitions: Sequence[Partition], manifest: pa.Table, stored: Mapping[str, str]
    ) -> dict[str, Any]:
        names, rows = self.classes.names(partitions), totals(manifest, "rows", "split", "label")
        return {
            "num_classes": len(names),
            "class_counts": nested(rows, self.plan.splits_of(partitions)),
            "class_names": names,
            "captioned": self.classes.is_captioned,
        }

    def file_names(self, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        return self.layout.file_names(self.plan, self.names, manifest, rejected)

    def tables(self, manifest: pa.Table, metadata: Mapping[str, Any]) -> dict[str, pa.Table]:
        return {
            "classes": class_table(metadata),
            "duplicates": duplicates.find_duplicates(
                manifest, self.plan.dataset, exact_only=leaks.is_exact_only(self.plan)
            ),
        }

    def extras(self, manifest: pa.Table, metadata: Mapping[str, Any]) -> Extras:
        return Extras(
            caption_files(manifest) if self.classes.is_captioned else {},
            empty_folders(metadata["class_counts"], metadata["num_classes"]),
        )


@dataclass(frozen=True)
class _Inspector:
    plan: Plan
    classes: Classes
    options: ImageOptions

    def recorded_options(self) -> dict[str, JsonValue]:
        return {"drop_leaked": self.options.drop_leaked}

    def plan_checks(self) -> list[Check]:
        return [
            *checks.partition_checks(self.plan, self.classes),
            *class_checks(self.plan, self.classes),
        ]

    def source_counts(self, partition: Partition) -> dict[str, Any]:
        counts = self.classes.source_counts([partition])
        return {"class_counts": nested(counts, self.plan.splits_of([partition]))}

    def output_checks(self, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        drops = self.options.drop_leaked
        return [
            *checks.output_checks(self.plan, self.classes, output),
            *duplicates.duplicate_checks(output.tables["duplicates"], self.plan.splits, drops),
            *([leaks.dropped_check(output)] if drops else []),
            *drift.class_share_checks(pairs, output.metadata["class_names"]),
        ]

    def sections(self, output: Output) -> list[Section]:
        return sections.sections(self.plan, output)
