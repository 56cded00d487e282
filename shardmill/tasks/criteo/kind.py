"""The `criteo` kind."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardmill.store.records import Layout, Shard
from shardmill.tasks.criteo import binaries, checks
from shardmill.tasks.criteo.schema import REJECTIONS, SCHEMA
from shardmill.tasks.kind import Output, Part, PartRows, Plan, Survey
from shardmill.tasks.metadata import totals
from shardmill.tasks.options import Options
from shardmill.tasks.quality.checks import Check
from shardmill.tasks.source import Source, SourceShard

PART_ROWS = 1_150_000  # At most; records are 155 to 220 bytes.
_ALWAYS_LISTED = 100


class Criteo:
    name = "criteo"
    looks_like = "Criteo binaries (label.bin, dense.bin, category.bin)"
    schema = SCHEMA
    layouts: tuple[Layout, ...] = ("shared",)
    expects_from_source = False
    metadata_keys: tuple[str, ...] = ("clicks", "vocab_sizes", "dense_log", "features")
    warnings: tuple[str, ...] = checks.WARNINGS
    rejections = REJECTIONS

    def recognises(self, source: Source) -> bool:
        return bool(binaries.binary_folders(source))

    def settings(self, options: Options) -> dict[str, Any]:
        options.refuse_for(self.name, "resize", "validate", "image_column", "label_column")
        return {}

    def find_shards(self, source: Source) -> list[SourceShard]:
        return binaries.find_shards(source)

    def survey(self, source: Source, shards: list[SourceShard], options: Options) -> Survey:
        ordered = sorted(shards, key=lambda shard: shard.split != "train")
        splits = {shard.name: binaries.open_binaries(source.storage, shard) for shard in ordered}
        return Survey(
            bounds={name: _even_bounds(split.rows) for name, split in splits.items()},
            facts=splits[ordered[0].name].declared.model_dump(),
            checks=checks.source_checks(splits),
            details=splits,
        )

    def plan_checks(self, plan: Plan) -> list[Check]:
        return checks.partition_checks(plan)

    def parts(self, plan: Plan, earlier: Callable[[Shard], PartRows | None]) -> list[Part]:
        # Numba loads slowly, and neither images nor a publish with nothing to do needs it.
        from shardmill.tasks.criteo.part import CriteoPart, load_kernels

        load_kernels()
        allowed = {name: plan.rejections_allowed(name) for name in plan.incoming}
        return [
            CriteoPart(
                span,
                plan.dataset,
                f"{plan.shared_folder(span)}/part-{span.index:05d}.tfrecord",
                plan.details(span.partition, span.shard),
                max(allowed.get(span.partition, 0), _ALWAYS_LISTED),
            )
            for placed in plan.shards
            for span in placed.spans()
        ]

    def file_names(self, plan: Plan, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        taken: Counter[str] = Counter()
        names = []
        for split in manifest["split"].to_pylist():
            names.append(f"{split}/part-{taken[split]:05d}.tfrecord")
            taken[split] += 1
        return pa.array(names, pa.string())

    def empty_folders(self, metadata: dict[str, Any]) -> list[str]:
        return []

    def describe(self, plan: Plan, manifest: pa.Table) -> dict[str, Any]:
        clicks = totals(manifest, "clicks", "split")
        vocabularies = (partition.facts["vocab_sizes"] for partition in plan.partitions)
        return {
            "clicks": {split: clicks[split,] for split in plan.splits},
            "vocab_sizes": [max(sizes) for sizes in zip(*vocabularies, strict=True)],
            "dense_log": plan.reference.facts["dense_log"],
            "features": {
                "den_fea": {"dtype": "float32", "length": 13},
                "spa_fea": {"dtype": "int64", "length": 26},
                "label": {"dtype": "float32", "length": 1},
            },
        }

    def source_counts(self, plan: Plan) -> dict[str, Any]:
        return {}

    def output_checks(self, plan: Plan, output: Output) -> list[Check]:
        found = checks.output_checks(plan, output)
        if plan.options.check_with_tensorflow and plan.incoming:
            from shardmill.tasks.criteo.tensorflow_check import tensorflow_check

            found.append(tensorflow_check(plan, output))
        return found


def _even_bounds(rows: int) -> list[int]:
    parts = -(-rows // PART_ROWS)
    return [0, *(rows * (index + 1) // parts for index in range(parts))]
