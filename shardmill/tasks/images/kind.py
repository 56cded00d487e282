"""The `images` kind."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._threads import ordered_map, usable_cores
from shardmill.formats.images import load_decoders
from shardmill.store.records import Layout, Shard
from shardmill.tasks.images import checks, classes, files, tree
from shardmill.tasks.images.keys import SharedKeys, TreeKeys
from shardmill.tasks.images.parquet import survey_shard
from shardmill.tasks.images.part import IMAGES_DECODE, SCHEMA, ImagePart
from shardmill.tasks.kind import Output, Part, PartRows, Plan, Survey
from shardmill.tasks.metadata import totals
from shardmill.tasks.options import Options
from shardmill.tasks.quality.checks import Check
from shardmill.tasks.source import Source, SourceShard


class Images:
    name = "images"
    looks_like = "Parquet files"
    schema = SCHEMA
    layouts: tuple[Layout, ...] = ("tree", "shared")
    expects_from_source = True
    metadata_keys: tuple[str, ...] = ("num_classes", "class_counts", "class_names")
    warnings: tuple[str, ...] = checks.WARNINGS
    rejections: Mapping[str, str] = {IMAGES_DECODE: "Replace those images in the source."}

    def recognises(self, source: Source) -> bool:
        return bool(files.parquet_keys(source))

    def settings(self, options: Options) -> dict[str, Any]:
        options.refuse_for(self.name, "check_with_tensorflow")
        names = ("resize", "validate", "image_column", "label_column")
        return {name: getattr(options, name) for name in names}

    def find_shards(self, source: Source) -> list[SourceShard]:
        return files.find_shards(source)

    def survey(self, source: Source, shards: list[SourceShard], options: Options) -> Survey:
        surveys = ordered_map(
            lambda shard: survey_shard(source.storage, shard.files[0], options),
            shards,
            source.storage.concurrency,
        )
        found = {shard.name: survey for shard, survey in zip(shards, surveys, strict=True)}
        counts: Counter[tuple[Any, ...]] = Counter()
        for shard in shards:
            counts.update((shard.split, label) for label in found[shard.name].labels.tolist())
        return Survey(
            bounds={name: survey.bounds for name, survey in found.items()},
            facts={
                "class_names": classes.longest(survey.class_names for survey in found.values()),
                "label_counts": classes.nested(counts, (shard.split for shard in shards)),
            },
            checks=[*files.series_checks(source, found), *checks.label_checks(source, found)],
            details=found,
        )

    def plan_checks(self, plan: Plan) -> list[Check]:
        return checks.partition_checks(plan)

    def parts(self, plan: Plan, earlier: Callable[[Shard], PartRows | None]) -> list[Part]:
        if plan.options.validate == "decode":
            load_decoders()
        num_classes = len(classes.class_names(plan))
        source_parts = sum(len(p.shard.bounds) - 1 for p in plan.shards if plan.is_from_source(p))
        cores = min(plan.options.workers or usable_cores(), usable_cores())
        taken: dict[str, Counter[int]] = defaultdict(Counter)
        parts: list[Part] = []
        for placed in plan.shards:
            survey = plan.details(placed.partition, placed.shard.name)
            if plan.layout == "tree":
                labels = survey.labels if survey else _stored_labels(placed.shard, earlier)
                numbers = tree.number_rows(labels, taken[placed.split])
            parts += [
                ImagePart(
                    span=span,
                    dataset=plan.dataset,
                    keys=(
                        TreeKeys(plan.folder, span, num_classes, numbers[span.start : span.stop])
                        if plan.layout == "tree"
                        else SharedKeys(f"{plan.shared_folder(span)}/{span.index:05d}")
                    ),
                    shard=survey.file if survey else None,
                    decode=plan.options.validate == "decode",
                    resize=plan.options.resize,
                    decoders=-(-cores // max(source_parts, 1)),
                )
                for span in placed.spans()
            ]
        return parts

    def file_names(self, plan: Plan, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        if plan.layout == "tree":
            return pc.utf8_slice_codeunits(manifest["path"], len(plan.folder) + 1)
        shards = [(placed.partition, placed.shard.name) for placed in plan.shards]
        return tree.file_names(manifest, rejected, shards, len(classes.class_names(plan)))

    def empty_folders(self, metadata: dict[str, Any]) -> list[str]:
        return tree.empty_folders(metadata["class_counts"], metadata["num_classes"])

    def describe(self, plan: Plan, manifest: pa.Table) -> dict[str, Any]:
        names = classes.class_names(plan)
        return {
            "num_classes": len(names),
            "class_counts": classes.nested(totals(manifest, "rows", "split", "label"), plan.splits),
            "class_names": names,
        }

    def source_counts(self, plan: Plan) -> dict[str, Any]:
        return {"class_counts": classes.nested(classes.source_class_counts(plan), plan.splits)}

    def output_checks(self, plan: Plan, output: Output) -> list[Check]:
        return checks.output_checks(plan, output)


def _stored_labels(shard: Shard, earlier: Callable[[Shard], PartRows | None]) -> NDArray[np.int64]:
    rows = earlier(shard)
    assert rows is not None, "A kept shard is in the version that it is kept from."
    labels = np.empty(shard.rows, np.int64)
    labels[rows.files["row"].to_numpy()] = rows.files["label"].to_numpy()
    labels[[item.row for item in rows.rejected]] = np.array([item.label for item in rows.rejected])
    return labels
