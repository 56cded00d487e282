"""Number a click version's ids, and give each of its parts a target and a conversion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from shardmill.store.schema import Schema
from shardmill.tasks.clicks.layouts.tfrecord import TFRecords
from shardmill.tasks.clicks.numberers.base import Numbered, Numberer
from shardmill.tasks.clicks.numberers.counted import CountedNumberer
from shardmill.tasks.clicks.numberers.plain import PlainNumberer
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.source import ClickProfile
from shardmill.tasks.model.kind import EarlierRows, Prepared
from shardmill.tasks.model.parts import Part, PartSizes, RunTasks
from shardmill.tasks.model.plan import Plan

if TYPE_CHECKING:  # It loads Numba, which a publish with nothing to do should not wait for.
    from shardmill.tasks.clicks.part import ClickConversion

_ALWAYS_LISTED = 100


@dataclass(frozen=True)
class ClickConverter:
    plan: Plan
    profiles: Mapping[str, ClickProfile]
    schema: Schema
    rules: Rules
    layout: TFRecords
    sizes: PartSizes

    @cached_property
    def numberer(self) -> Numberer:
        if self.rules.ids == "counted":
            return CountedNumberer(self.plan, self.rules, self.profiles, self.sizes)
        return (PlainNumberer if self.rules.ids == "vocabulary" else Numberer)(
            self.plan, self.rules
        )

    def prepare(self, earlier: EarlierRows, run: RunTasks) -> Prepared:
        from shardmill.tasks.clicks.part import load_kernels

        numbered = self.numberer.prepare(run)
        load_kernels(self.schema)
        parts = [part for part, _ in self.parts(numbered)]
        return Prepared(parts, numbered.stored, {}, numbered.scratch, numbered.notes)

    def parts(self, numbered: Numbered) -> Iterator[tuple[Part, "ClickConversion | None"]]:
        from shardmill.tasks.clicks.part import ClickConversion

        plan, variants = self.plan, numbered.variants
        vocabulary = self.numberer.vocabulary(plan.folder, numbered.stored)
        allowed = {
            name: max(plan.rejections_allowed(name), _ALWAYS_LISTED) for name in self.profiles
        }
        for placed in plan.shards:
            variant, profile = (
                variants.get(placed.partition, ""),
                self.profiles.get(placed.partition),
            )
            for span in (span for span in placed.spans() if span.start < span.stop):
                target, conversion = self.layout.target(plan, span, variant, self.sizes), None
                if profile:
                    shard, pieces = profile.shards[span.shard]
                    lines = sum(piece.lines for piece in pieces[: span.index])
                    conversion = ClickConversion(
                        shard,
                        pieces[span.index],
                        span,
                        lines,
                        vocabulary,
                        target,
                        allowed[span.partition],
                    )
                yield Part(span, variant, target, conversion), conversion
