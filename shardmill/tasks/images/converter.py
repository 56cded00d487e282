"""Give each part of an image version its target in the layout, and its conversion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from shardmill._threads import usable_cores
from shardmill.formats.images import load_decoders
from shardmill.store.records import digest
from shardmill.tasks.images import leaks
from shardmill.tasks.images.classes import Classes
from shardmill.tasks.images.labels import Labels
from shardmill.tasks.images.layouts.base import ImageLayout, ShardToStore
from shardmill.tasks.images.names import Names
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.part import ImageConversion, Reading
from shardmill.tasks.images.shards import ShardProfile
from shardmill.tasks.images.source import ImageProfile
from shardmill.tasks.model.kind import Dropped, EarlierRows, Prepared
from shardmill.tasks.model.parts import Part, RunTasks
from shardmill.tasks.model.plan import PlacedShard, Plan


@dataclass(frozen=True)
class ImageConverter:
    plan: Plan
    profiles: Mapping[str, ImageProfile]
    options: ImageOptions
    classes: Classes
    layout: ImageLayout
    names: Names

    def prepare(self, earlier: EarlierRows, run: RunTasks) -> Prepared:
        plan, options = self.plan, self.options
        if options.validate == "decode":
            load_decoders()
        dropped = leaks.dropped_before(plan, earlier)
        if options.drop_leaked and not options.dry_run:
            found = self._parts(earlier, {})
            conversions = {part.span: conversion for part, conversion in found if conversion}
            dropped = leaks.to_drop(plan, conversions, earlier, run)
        return Prepared([part for part, _ in self._parts(earlier, dropped)], {}, dropped)

    def _parts(
        self, earlier: EarlierRows, dropped: Dropped
    ) -> Iterator[tuple[Part, ImageConversion | None]]:
        plan, options, classes = self.plan, self.options, self.classes
        shards = [
            ShardToStore(
                placed,
                partial(self._labels, placed, earlier),
                digest(dropped[placed.place]) if placed.place in dropped else "",
            )
            for placed in plan.shards
        ]
        spans = ((shard, span) for shard in shards for span in shard.placed.spans())
        targets = self.layout.targets(plan, self.names, shards)
        numbering = digest(classes.named) if classes.named else ""
        source_parts = sum(len(p.shard.bounds) - 1 for p in plan.shards if plan.is_from_source(p))
        cores = min(options.workers or usable_cores(), usable_cores())
        for (shard, span), target in zip(spans, targets, strict=True):
            conversion = None
            if found := self._profile(shard.placed):
                conversion = ImageConversion(
                    Reading.of(found, span, classes.numbers),
                    target,
                    decode=options.validate == "decode",
                    resize=options.resize,
                    background=options.background,
                    decoders=-(-cores // source_parts),
                    dropped={item.row: item for item in span.among(dropped.get(span.place, ()))},
                )
            yield Part(span, numbering + shard.variant, target, conversion), conversion

    def _profile(self, placed: PlacedShard) -> ShardProfile | None:
        profile = self.profiles.get(placed.partition)
        return profile.shards[placed.shard.name] if profile else None

    def _labels(self, placed: PlacedShard, earlier: EarlierRows) -> Labels:
        if found := self._profile(placed):
            return found.numbers(self.classes.numbers)
        rows = earlier(placed)
        assert rows is not None, "A kept shard is in the version that it is kept from."
        labels = np.empty(placed.shard.rows, np.int64)
        labels[rows.files["row"].to_numpy()] = rows.files["label"].to_numpy()
        labels[[item.row for item in rows.rejected]] = np.array(
            [item.label for item in rows.rejected]
        )
        return labels
