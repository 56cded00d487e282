"""The `images` kind, put together from its readers, layouts, checks and report sections."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import JsonValue

from shardmill.store.records import Partition
from shardmill.store.versions import Version
from shardmill.tasks.images import (
    checks,
    column_checks,
    corrections,
    drift,
    duplicates,
    ids,
    leaks,
    sections,
)
from shardmill.tasks.images.carried import decode_schema, unified
from shardmill.tasks.images.class_checks import class_checks
from shardmill.tasks.images.classes import Classes, names_in, nested
from shardmill.tasks.images.converter import ImageConverter
from shardmill.tasks.images.describer import ImageDescriber
from shardmill.tasks.images.layouts.base import MANIFEST, ImageLayout
from shardmill.tasks.images.layouts.packed import Packed
from shardmill.tasks.images.layouts.shared import Shared
from shardmill.tasks.images.layouts.tree import Tree
from shardmill.tasks.images.names import Names
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers import READERS
from shardmill.tasks.images.readers.base import ImageReader
from shardmill.tasks.images.reading import rejections
from shardmill.tasks.images.revision import Revision
from shardmill.tasks.images.source import ImageProfile, ImageSource
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.kind import Draft
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.plan import KindInfo, Output, Plan
from shardmill.tasks.model.reader import splits_of, with_splits
from shardmill.tasks.model.widgets import Section
from shardmill.tasks.sources.listing import FileListing

_LAYOUTS: dict[str, ImageLayout] = {layout.name: layout for layout in (Tree(), Shared(), Packed())}


class Images:
    readers = READERS
    info = KindInfo(
        name="images",
        looks_like="Parquet files, CSVs or class folders of images",
        options=ImageOptions,
        layouts=list(_LAYOUTS.values()),
        manifest=MANIFEST,
        statistics=["likeness", "scan_hash", "loses_drawing"],
        metadata_keys=["num_classes", "class_counts", "class_names", "captioned", "multi_label"],
        expects_from_source=True,
        tables=["classes", "duplicates", "images"],
        stored_tables=["duplicates"],
        checks=checks.CHECKS | ids.CHECKS | corrections.CHECKS,
        warnings={
            **checks.WARNINGS,
            **column_checks.WARNINGS,
            **corrections.WARNINGS,
            **ids.WARNINGS,
            **duplicates.WARNINGS,
            **drift.WARNINGS,
            **leaks.WARNINGS,
        },
        rejections=rejections,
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

    def outdated(self, head: Version, options: ImageOptions) -> Collection[str]:
        if options.drop_leaked and leaks.has_leaks_to_drop(head):
            return {partition.name for partition in head.build.partitions}
        return corrections.partitions_to_restore(head)

    def draft(
        self,
        plan: Plan,
        profiles: Mapping[str, ImageProfile],
        options: ImageOptions,
        sizes: PartSizes,
        inherited: Sequence[str] = (),
    ) -> Draft:
        """`inherited` has the class names that are taken already, if there is no parent version."""
        classes = Classes.of(plan, names_in(plan.head) or inherited)
        layout, is_multi_label = _LAYOUTS[plan.layout.name], classes.is_multi_label
        names = Names(
            classes.count, classes.is_captioned, sizes.captions_per_folder, is_multi_label
        )
        schemas = {
            f"partition {n!r}": decode_schema(s.carried) for n, s in classes.summaries.items()
        }
        carried = unified(schemas)
        corrected, plan_checks = corrections.corrections_of(plan, classes)
        if len(carried) and len(schemas) > 1:
            plan_checks.append(column_checks.partition_check(schemas, carried))
        revision = Revision(corrected, carried, is_multi_label, layout.is_packed)
        # A dataset that has stored WebP as PNG goes on, so that an upgrade changes no file.
        keeps_webp = (
            getattr(plan.head.build, "keeps_webp", False) if plan.head else plan.is_versioned
        )
        return Draft(
            plan,
            ImageConverter(plan, profiles, options, classes, layout, names, revision, keeps_webp),
            ImageDescriber(plan, classes, layout, names, revision),
            _Inspector(plan, classes, options, revision, plan_checks),
            build_keys={"keeps_webp": keeps_webp},
        )


@dataclass(frozen=True)
class _Inspector:
    plan: Plan
    classes: Classes
    options: ImageOptions
    revision: Revision
    more_plan_checks: Sequence[Check]

    def recorded_options(self) -> dict[str, JsonValue]:
        return {"drop_leaked": self.options.drop_leaked}

    def plan_checks(self) -> list[Check]:
        return [
            *checks.partition_checks(self.plan, self.classes),
            *class_checks(self.plan, self.classes),
            *ids.lasting_checks(self.plan),
            *self.more_plan_checks,
        ]

    def source_counts(self, partition: Partition) -> dict[str, Any]:
        counts = self.classes.source_counts([partition])
        return {"class_counts": nested(counts, self.plan.splits_of([partition]))}

    def output_checks(self, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        drops, carried = self.options.drop_leaked, self.revision.carried
        return [
            *checks.output_checks(self.plan, self.classes, output),
            *([ids.distinct_check(output)] if ids.are_from_a_column(self.plan) else []),
            *([column_checks.coordinates_check(output, carried)] if len(carried) else []),
            *corrections.restored_check(output, self.revision.corrections),
            *duplicates.duplicate_checks(
                output.tables["duplicates"],
                self.plan.splits,
                drops,
                exact_only=leaks.is_exact_only(self.plan),
            ),
            *([leaks.dropped_check(output)] if drops else []),
            *drift.class_share_checks(pairs, output.metadata["class_names"]),
        ]

    def sections(self, output: Output) -> list[Section]:
        return sections.sections(self.plan, output)
