"""The `criteo` kind."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._threads import ordered_map
from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.records import Layout, Partition, digest
from shardmill.tasks.clicks import checks, columns, drift, files, sections, source_checks
from shardmill.tasks.clicks.logs import Log
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.rules import (
    DENSE_COLUMNS,
    ID_COLUMNS,
    Piece,
    Reader,
    Rules,
    unlabelled_splits,
)
from shardmill.tasks.clicks.scan import Scan, result_key
from shardmill.tasks.clicks.schema import REJECTIONS, SCHEMA
from shardmill.tasks.clicks.source_checks import sizes_fit
from shardmill.tasks.clicks.statistics import FIELDS
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison
from shardmill.tasks.model.kind import Earlier, Kind, Output, Part, Plan, Survey
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.options import Options
from shardmill.tasks.report.widgets import Section
from shardmill.tasks.sources.listing import Source, SourceShard

if TYPE_CHECKING:
    from shardmill.tasks.clicks.part import CriteoPart
    from shardmill.tasks.clicks.vocabulary import Vocabulary

_ALWAYS_LISTED = 100
_RECORDED_RULES = ("ids", "modulo", "dense_missing", "dense_add", "clip_dense")


@dataclass(frozen=True)
class _Surveyed:
    reader: Reader
    pieces: list[Piece]


class Criteo(Kind):
    name = "criteo"
    looks_like = "Criteo click logs or binaries"
    schema = SCHEMA
    statistics: tuple[str, ...] = tuple(field.name for field in FIELDS)
    tables: tuple[str, ...] = ("dense_columns", "id_columns")
    layouts: tuple[Layout, ...] = ("shared",)
    expects_from_source = False
    metadata_keys: tuple[str, ...] = (
        *("clicks", "vocab_sizes", "dense_log", "hotness_per_table", "features", "rules"),
        "clipped_values",
    )
    warnings: tuple[str, ...] = (*checks.WARNINGS, *source_checks.WARNINGS, *drift.WARNINGS)
    rejections = REJECTIONS

    def data_keys(self, source: Source, options: Options) -> list[str]:
        return [key for keys in files.keys_by_form(source).values() for key in keys]

    def explain_absence(self, source: Source) -> None:
        files.explain_text(source)

    def settings(self, options: Options) -> dict[str, Any]:
        options.refuse_others(ClickOptions, f"a dataset of kind {self.name}")
        return options.settings(ClickOptions)

    def find_shards(self, source: Source, options: Options) -> list[SourceShard]:
        return files.find_shards(source, options)

    def scans(
        self, source: Source, shard: SourceShard, content: str, dataset: Storage, options: Options
    ) -> list[Scan]:
        if shard.details not in (files.LOGS, files.ARRAYS):
            return []
        reader = shard.details.open(source.storage, shard, options)
        if not (isinstance(reader, Log) or (options.ids == "vocabulary" and sizes_fit(reader))):
            return []
        where = f"{options.partition or ''} {shard.name}".strip()
        return [
            Scan(
                f"scan {where} piece {number}",
                *(reader, start, stop, dataset),
                None if options.dry_run else result_key(content, start, stop),
            )
            for number, (start, stop) in enumerate(reader.ranges())
        ]

    def survey(
        self,
        source: Source,
        shards: list[SourceShard],
        options: Options,
        scanned: Mapping[str, list[Any]],
    ) -> Survey:
        def look(shard: SourceShard) -> _Surveyed:
            reader = shard.details.open(source.storage, shard, options)
            found = scanned.get(shard.name) or [(a, b, b - a, 0) for a, b in reader.ranges()]
            return _Surveyed(reader, [Piece(*piece) for piece in found])

        ordered = sorted(shards, key=lambda shard: shard.split != "train")
        found = ordered_map(look, ordered, source.storage.concurrency)
        details = {shard.name: item for shard, item in zip(ordered, found, strict=True)}
        readers = [(shard, details[shard.name].reader) for shard in ordered]
        return Survey(
            bounds={n: [0, *accumulate(p.rows for p in d.pieces)] for n, d in details.items()},
            facts=readers[0][1].rules.model_dump()
            | {"labelled": {s.split: r.is_labelled for s, r in readers}},
            checks=source_checks.of(source, readers, options),
            details=details,
            notes=[*source_checks.notes(readers), *files.notes(source, shards, options)],
        )

    def plan_checks(self, plan: Plan) -> list[Check]:
        return [*checks.partition_checks(plan), *checks.ids_keep_their_meaning(plan)]

    def prepare(self, plan: Plan) -> dict[str, str]:
        rules = _rules(plan.reference)
        if rules.ids != "vocabulary":
            return {}
        from shardmill.tasks.clicks.vocabulary import extend

        scans = [item.scan_keys for item in plan.incoming.values()]
        content = extend(_inherited(plan), scans, plan.dataset, plan.folder, rules.modulo or 0)
        return {filenames.VOCABULARY: content}

    def parts(self, plan: Plan, earlier: Earlier) -> list[Part]:
        return list(_parts(plan))

    def file_names(self, plan: Plan, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        taken: Counter[str] = Counter()
        names = []
        for split in manifest["split"].to_pylist():
            names.append(f"{split}/part-{taken[split]:05d}.tfrecord")
            taken[split] += 1
        return pa.array(names, pa.string())

    def describe(self, plan: Plan, manifest: pa.Table) -> dict[str, Any]:
        clicks, rules = totals(manifest, "clicks", "split"), _rules(plan.reference)
        recorded = rules.model_dump(include={*_RECORDED_RULES}, exclude_none=True)
        return {
            "clicks": {split: clicks[split,] for split in plan.splits},
            "vocab_sizes": _vocab_sizes(plan, manifest),
            "dense_log": rules.dense_log,
            "hotness_per_table": rules.hotness_per_table,
            "rules": recorded | {"clip_dense": any(p.facts["clip_dense"] for p in plan.partitions)},
            "clipped_values": pc.sum(manifest["clipped_values"]).as_py() or 0,
            "features": {
                "den_fea": {"dtype": "float32", "length": DENSE_COLUMNS},
                "spa_fea": {"dtype": "int64", "length": rules.id_width},
                "label": {"dtype": "float32", "length": 1},
            },
        }

    def study(
        self, plan: Plan, manifest: pa.Table, metadata: dict[str, Any]
    ) -> dict[str, pa.Table]:
        return {
            "dense_columns": columns.dense_columns(manifest),
            "id_columns": columns.id_columns(manifest, metadata["vocab_sizes"]),
        }

    def drift_checks(self, plan: Plan, output: Output, pairs: Sequence[Comparison]) -> list[Check]:
        return drift.drift_checks(pairs, unlabelled_splits(plan.partitions, plan.split_map))

    def sections(self, plan: Plan, output: Output) -> list[Section]:
        return sections.sections(output, unlabelled_splits(plan.partitions, plan.split_map))

    def output_checks(self, plan: Plan, output: Output) -> list[Check]:
        found = checks.output_checks(plan, output)
        if plan.options.check_with_tensorflow and plan.incoming:
            from shardmill.tasks.clicks.tensorflow_check import tensorflow_check

            found.append(tensorflow_check(_parts(plan), output))
        return found


def _rules(partition: Partition) -> Rules:
    return Rules(**partition.facts)


def _vocabulary(plan: Plan, folder: str, documents: Mapping[str, str]) -> "Vocabulary | None":
    if filenames.VOCABULARY not in documents:
        return None
    from shardmill.tasks.clicks.vocabulary import Vocabulary

    modulo = plan.reference.facts["modulo"]
    return Vocabulary(plan.dataset, folder, documents[filenames.VOCABULARY], modulo)


def _inherited(plan: Plan) -> "Vocabulary | None":
    """The parent's, unless its keys were taken modulo another number."""
    head = plan.head
    if head is None or head.metadata["rules"].get("modulo") != plan.reference.facts["modulo"]:
        return None
    return _vocabulary(plan, head.folder, head.build.sha256)


def _vocab_sizes(plan: Plan, manifest: pa.Table) -> list[int]:
    if vocabulary := _vocabulary(plan, plan.folder, plan.documents):
        return vocabulary.sizes()
    sizes = [p.facts["vocab_sizes"] for p in plan.partitions if p.facts["vocab_sizes"]]
    if len(sizes) < len(plan.partitions):  # Nothing declares some, so their ids must tell.
        sizes += [[0] * ID_COLUMNS, *(np.add(h, 1) for h in manifest["highest_ids"].to_pylist())]
    return [int(max(column)) for column in zip(*sizes, strict=True)]


def _variants(plan: Plan) -> dict[str, str]:
    """A partition's ids follow from the parent's vocabulary and the partitions up to it."""
    if plan.reference.facts["ids"] != "vocabulary":
        return {}
    parent = _inherited(plan)
    first = parent.sha256 if parent else ""
    chain = accumulate((i.partition.content for i in plan.incoming.values()), digest, initial=first)
    kept = {partition.name: digest(first, partition.content) for partition in plan.partitions}
    return kept | dict(zip(plan.incoming, list(chain)[1:], strict=True))


def _parts(plan: Plan) -> list["CriteoPart"]:
    # Numba loads slowly, and neither images nor a publish with nothing to do needs it.
    from shardmill.tasks.clicks.part import CriteoPart, Reading, load_kernels

    load_kernels()
    allowed = {name: plan.rejections_allowed(name) for name in plan.incoming}
    vocabulary, variants = _vocabulary(plan, plan.folder, plan.documents), _variants(plan)
    parts = []
    for placed in plan.shards:
        found, lines = plan.details(placed.partition, placed.shard.name), 0
        variant = variants.get(placed.partition, "")
        most_listed = max(allowed.get(placed.partition, 0), _ALWAYS_LISTED)
        for span in placed.spans():
            reading = None
            if found:
                piece, before = found.pieces[span.index], Piece(0, 0, span.start, lines)
                reading, lines = (
                    Reading(found.reader, piece, before, vocabulary),
                    lines + piece.lines,
                )
            if span.start < span.stop:
                folder = plan.shared_folder(span, variant)
                parts.append(CriteoPart(span, plan.dataset, folder, variant, reading, most_listed))
    return parts
