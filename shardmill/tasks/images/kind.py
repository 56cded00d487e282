"""The `images` kind."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._threads import usable_cores
from shardmill.formats.images import load_decoders
from shardmill.store.records import Layout, digest
from shardmill.store.versions import Version
from shardmill.tasks.images import (
    captions,
    checks,
    classes,
    drift,
    duplicates,
    files,
    leaks,
    sections,
    survey,
    tree,
)
from shardmill.tasks.images.keys import SharedKeys, TreeKeys
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.part import REJECTIONS, SCHEMA, ImagePart, Reading
from shardmill.tasks.images.shards import Labels
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.kind import (
    Dropped,
    Earlier,
    Kind,
    Output,
    Part,
    PlacedShard,
    Plan,
    RunTasks,
    Survey,
)
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.options import Options
from shardmill.tasks.report.widgets import Section
from shardmill.tasks.sources.listing import Source, SourceShard


class Images(Kind):
    name = "images"
    looks_like = "Parquet files or CSVs of images"
    schema = SCHEMA
    statistics: tuple[str, ...] = ("likeness",)
    tables: tuple[str, ...] = ("classes", "duplicates")
    layouts: tuple[Layout, ...] = ("tree", "shared")
    expects_from_source = True
    metadata_keys: tuple[str, ...] = ("num_classes", "class_counts", "class_names", "captioned")
    warnings: tuple[str, ...] = (
        *checks.WARNINGS,
        *duplicates.WARNINGS,
        *drift.WARNINGS,
        *leaks.WARNINGS,
    )
    rejections = REJECTIONS

    def data_keys(self, source: Source, options: Options) -> list[str]:
        return files.shard_keys(source, options)

    def settings(self, options: Options) -> dict[str, Any]:
        options.refuse_others(ImageOptions, f"a dataset of kind {self.name}")
        return options.settings(ImageOptions)

    def find_shards(self, source: Source, options: Options) -> list[SourceShard]:
        return survey.with_links(source, files.find_shards(source, options), options)

    def survey(
        self,
        source: Source,
        shards: list[SourceShard],
        options: Options,
        scanned: Mapping[str, list[Any]],
    ) -> Survey:
        return survey.survey(source, shards, options)

    def carry(self, plan: Plan) -> list[str] | None:
        return classes.named_classes(plan)

    def plan_checks(self, plan: Plan) -> list[Check]:
        return checks.partition_checks(plan)

    def is_outdated(self, head: Version, options: Options) -> bool:
        return options.drop_leaked and leaks.has_leaks_to_drop(head)

    def drop(self, plan: Plan, earlier: Earlier, run: RunTasks) -> Dropped:
        if not plan.options.drop_leaked or plan.options.dry_run:
            return leaks.dropped_before(plan, earlier)
        return leaks.to_drop(plan, self._parts(plan, earlier), earlier, run)

    def parts(self, plan: Plan, earlier: Earlier) -> list[Part]:
        return list(self._parts(plan, earlier))

    def _parts(self, plan: Plan, earlier: Earlier) -> list[ImagePart]:
        if plan.options.validate == "decode":
            load_decoders()
        names, numbers_by_name = _tree_names(plan), classes.class_numbers(plan)
        variant = digest(plan.carried) if plan.carried else ""
        source_parts = sum(len(p.shard.bounds) - 1 for p in plan.shards if plan.is_from_source(p))
        cores = min(plan.options.workers or usable_cores(), usable_cores())
        taken: dict[str, Counter[int]] = defaultdict(Counter)
        parts: list[ImagePart] = []
        for placed in plan.shards:
            found = plan.details(placed.partition, placed.shard.name)
            drops = digest(plan.dropped[placed.place]) if placed.place in plan.dropped else ""
            if plan.layout == "tree":
                labels = (
                    found.numbers(numbers_by_name) if found else _stored_labels(placed, earlier)
                )
                numbers = tree.number_rows(labels, taken[placed.split])
            parts += [
                ImagePart(
                    span=span,
                    dataset=plan.dataset,
                    keys=(
                        TreeKeys(plan.folder, span, names, numbers[span.start : span.stop])
                        if plan.layout == "tree"
                        else SharedKeys(f"{plan.shared_folder(span, drops)}/{span.index:05d}")
                    ),
                    variant=variant + drops,
                    reading=Reading.of(found, span, numbers_by_name) if found else None,
                    decode=plan.options.validate == "decode",
                    resize=plan.options.resize,
                    decoders=-(-cores // max(source_parts, 1)),
                    dropped={item.row: item for item in plan.dropped_from(span)},
                )
                for span in placed.spans()
            ]
        return parts

    def file_names(self, plan: Plan, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        if plan.layout == "tree":
            return pc.utf8_slice_codeunits(manifest["path"], len(plan.folder) + 1)
        shards = [placed.place for placed in plan.shards]
        return _tree_names(plan).of_all(manifest, rejected, shards)

    def documents(self, plan: Plan, manifest: pa.Table) -> dict[str, bytes]:
        return captions.caption_files(manifest) if plan.reference.facts["captioned"] else {}

    def empty_folders(self, metadata: dict[str, Any]) -> list[str]:
        return tree.empty_folders(metadata["class_counts"], metadata["num_classes"])

    def describe(self, plan: Plan, manifest: pa.Table) -> dict[str, Any]:
        names = classes.class_names(plan)
        return {
            "num_classes": len(names),
            "class_counts": classes.nested(totals(manifest, "rows", "split", "label"), plan.splits),
            "class_names": names,
            "captioned": plan.reference.facts["captioned"],
        }

    def source_counts(self, plan: Plan) -> dict[str, Any]:
        return {"class_counts": classes.nested(classes.source_class_counts(plan), plan.splits)}

    def study(
        self, plan: Plan, manifest: pa.Table, metadata: dict[str, Any]
    ) -> dict[str, pa.Table]:
        return {
            "classes": classes.class_table(metadata),
            "duplicates": duplicates.find_duplicates(manifest),
        }

    def output_checks(self, plan: Plan, output: Output) -> list[Check]:
        return [
            *checks.output_checks(plan, output),
            *duplicates.duplicate_checks(output.tables["duplicates"], plan),
            *leaks.dropped_check(plan, output),
        ]

    def drift_checks(self, plan: Plan, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        return drift.class_share_checks(pairs, output.metadata["class_names"])

    def sections(self, plan: Plan, output: Output) -> list[Section]:
        return sections.sections(plan, output)


def _tree_names(plan: Plan) -> tree.Names:
    return tree.Names(len(classes.class_names(plan)), plan.reference.facts["captioned"])


def _stored_labels(placed: PlacedShard, earlier: Earlier) -> Labels:
    rows = earlier(placed)
    assert rows is not None, "A kept shard is in the version that it is kept from."
    labels = np.empty(placed.shard.rows, np.int64)
    labels[rows.files["row"].to_numpy()] = rows.files["label"].to_numpy()
    labels[[item.row for item in rows.rejected]] = np.array([item.label for item in rows.rejected])
    return labels
