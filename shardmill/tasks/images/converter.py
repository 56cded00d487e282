"""Give each part of an image version its target in the layout, and its conversion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from shardmill._threads import usable_cores
from shardmill.formats.images import load_decoders
from shardmill.store.records import digest
from shardmill.tasks.images import leaks
from shardmill.tasks.images.carried import encode_schema
from shardmill.tasks.images.classes import Classes
from shardmill.tasks.images.column_checks import left_out_text
from shardmill.tasks.images.corrections import Correction
from shardmill.tasks.images.ids import OldIds
from shardmill.tasks.images.labels import Labels, source_labels
from shardmill.tasks.images.layouts.base import ImageLayout, ShardToStore
from shardmill.tasks.images.names import Names
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.part import Handling, ImageConversion
from shardmill.tasks.images.reading import Reading
from shardmill.tasks.images.revision import Revision
from shardmill.tasks.images.shards import ShardProfile
from shardmill.tasks.images.source import ImageProfile
from shardmill.tasks.model.kind import EarlierRows, Prepared
from shardmill.tasks.model.parts import Earlier, Part, PartRows, Rejection, RunTasks, Span
from shardmill.tasks.model.plan import PlacedShard, Plan


@dataclass(frozen=True)
class ImageConverter:
    plan: Plan
    profiles: Mapping[str, ImageProfile]
    options: ImageOptions
    classes: Classes
    layout: ImageLayout
    names: Names
    revision: Revision
    keeps_webp: bool

    def prepare(self, earlier: EarlierRows, run: RunTasks) -> Prepared:
        plan, options = self.plan, self.options
        if options.validate == "decode":
            load_decoders()
        dropped = leaks.dropped_before(plan, earlier)
        if options.drop_leaked and not options.dry_run:
            found = self._parts(earlier, {}, {})
            conversions = {part.span: conversion for part, conversion in found if conversion}
            dropped = leaks.to_drop(plan, conversions, earlier, self.revision, run)
        revised = {
            span: rows
            for placed in plan.shards
            for span, rows in self._revised(placed, earlier(placed), dropped.get(placed.place, ()))
        }
        parts = [part for part, _ in self._parts(earlier, dropped, revised)]
        left_out = [*dict.fromkeys(n for p in self.profiles.values() for n in p.left_out)]
        notes = [left_out_text(left_out)] if left_out and options.columns else []
        return Prepared(parts, {}, revised, notes=notes)

    def _revised(
        self, placed: PlacedShard, rows: PartRows | None, dropped: Sequence[Rejection]
    ) -> Iterator[tuple[Span, Earlier | None]]:
        spans = placed.spans()
        parts = [
            self._revised_part(placed, span, rows, span.among(dropped)) if rows else None
            for span in spans
        ]
        # A shared folder holds just the files of its shard, so one change needs another folder.
        if not self.layout.is_packed and not all(part and part.has_same_files for part in parts):
            parts = [part and Earlier(part.rows, has_same_files=False) for part in parts]
        return zip(spans, parts, strict=True)

    def _revised_part(
        self, placed: PlacedShard, span: Span, rows: PartRows, dropped: Sequence[Rejection]
    ) -> Earlier | None:
        revision, edit = self.revision, self.plan.edit
        newest = revision.of(span, rows, dropped)
        if newest is None or not revision.lacks_images(newest.rows):
            return newest
        if self.plan.is_from_source(span):
            return None
        for older in edit.older(placed) if isinstance(edit, Correction) else ():
            found = revision.of(span, older, dropped)
            if found and not revision.lacks_images(found.rows):
                return Earlier(found.rows, has_same_files=False)  # A vacuum may take those.
        return newest

    def _parts(
        self, earlier: EarlierRows, dropped: leaks.Dropped, revised: Mapping[Span, Earlier | None]
    ) -> Iterator[tuple[Part, ImageConversion | None]]:
        plan, options, classes, revision = self.plan, self.options, self.classes, self.revision
        shards = [
            ShardToStore(
                placed,
                partial(self._labels, placed, earlier),
                self._variant(placed, dropped.get(placed.place, ()), revised),
            )
            for placed in plan.shards
        ]
        spans = ((shard, span) for shard in shards for span in shard.placed.spans())
        targets = self.layout.targets(plan, self.names, shards)
        common = digest(
            *(classes.named, classes.is_multi_label, self.keeps_webp),
            *(revision.corrections.digest, encode_schema(revision.carried)),
        )
        handling = Handling(
            options.validate == "decode", options.resize, options.background, self.keeps_webp
        )
        source_parts = sum(len(p.shard.bounds) - 1 for p in plan.shards if plan.is_from_source(p))
        cores = min(options.workers or usable_cores(), usable_cores())
        for (shard, span), target in zip(spans, targets, strict=True):
            conversion = None
            if found := self._profile(shard.placed):
                conversion = ImageConversion(
                    Reading.of(found, span, classes.numbers, revision.carried),
                    target,
                    handling,
                    revision,
                    self._old_ids,
                    decoders=-(-cores // source_parts),
                    dropped={item.row: item for item in span.among(dropped.get(span.place, ()))},
                )
            yield Part(span, common + shard.variant, target, conversion), conversion

    def _variant(
        self,
        placed: PlacedShard,
        dropped: Sequence[Rejection],
        revised: Mapping[Span, Earlier | None],
    ) -> str:
        """Return a digest of which of the shard's sound rows are left out."""
        if self.plan.is_from_source(placed):  # Its ids are not known before it is read.
            removed: object = self._removed_digest
        else:
            parts = filter(None, map(revised.get, placed.spans()))
            removed = [item.row for part in parts for item in part.rows.rejected if item.id]
        return digest([item.row for item in dropped], removed) if dropped or removed else ""

    @cached_property
    def _removed_digest(self) -> str:
        removed = self.revision.corrections.removed
        return digest(sorted(removed)) if removed else ""

    @cached_property
    def _old_ids(self) -> OldIds:
        # Only a dataset that began before ids does not keep WebP.
        return OldIds.of(None if self.keeps_webp else self.plan.head)

    def _profile(self, placed: PlacedShard) -> ShardProfile | None:
        profile = self.profiles.get(placed.partition)
        return profile.shards[placed.shard.name] if profile else None

    def _labels(self, placed: PlacedShard, earlier: EarlierRows) -> Labels:
        if found := self._profile(placed):
            return found.numbers(self.classes.numbers)
        rows = earlier(placed)
        assert rows is not None, "A kept shard is in the version that it is kept from."
        labels = np.empty(placed.shard.rows, np.int64)
        labels[rows.files["row"].to_numpy()] = source_labels(rows.files, self.names.is_multi_label)
        labels[[item.row for item in rows.rejected]] = np.array(
            [item.label for item in rows.rejected]
        )
        return labels
