"""Number a click version's ids, and give each of its parts a target and a conversion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from shardmill._errors import DatasetError
from shardmill.store import filenames
from shardmill.store.records import digest
from shardmill.store.schema import Schema
from shardmill.store.versions import Version
from shardmill.tasks.clicks.layouts.tfrecord import TFRecords
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.source import ClickProfile
from shardmill.tasks.model.kind import EarlierRows, Prepared
from shardmill.tasks.model.parts import Part, PartSizes, RunTasks
from shardmill.tasks.model.plan import Plan

if TYPE_CHECKING:  # These load Numba, which a publish with nothing to do should not wait for.
    from shardmill.tasks.clicks.part import ClickConversion
    from shardmill.tasks.clicks.vocabulary import Vocabulary

_ALWAYS_LISTED = 100


class Inherited(NamedTuple):
    vocabulary: "Vocabulary | None"
    lost: Version | None = None  # A rolled-back version whose ids cannot be kept.


@dataclass(frozen=True)
class ClickConverter:
    plan: Plan
    profiles: Mapping[str, ClickProfile]
    schema: Schema
    rules: Rules
    layout: TFRecords
    sizes: PartSizes

    def prepare(self, earlier: EarlierRows, run: RunTasks) -> Prepared:
        from shardmill.tasks.clicks.part import load_kernels
        from shardmill.tasks.clicks.vocabulary import extend

        plan, rules, stored = self.plan, self.rules, {}
        if rules.ids == "vocabulary" and not plan.options.dry_run:
            scans = [item.scan_keys for item in plan.incoming.values()]
            shape = rules.modulo or 0, len(rules.hotness_per_table)
            stored[filenames.VOCABULARY] = extend(
                self.inherited.vocabulary, scans, plan.dataset, plan.folder, *shape
            )
        load_kernels(self.schema)
        return Prepared([part for part, _ in self.parts(stored)], stored, {})

    def parts(self, stored: Mapping[str, str]) -> Iterator[tuple[Part, "ClickConversion | None"]]:
        from shardmill.tasks.clicks.part import ClickConversion

        plan, variants = self.plan, self._variants()
        vocabulary = self.vocabulary(plan.folder, stored)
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

    def vocabulary(self, folder: str, stored: Mapping[str, str]) -> "Vocabulary | None":
        """Return the vocabulary of the version whose documents in `folder` have these hashes."""
        if filenames.VOCABULARY not in stored:
            return None
        from shardmill.tasks.clicks.vocabulary import Vocabulary

        shape = self.rules.modulo or 0, len(self.rules.hotness_per_table)
        return Vocabulary(self.plan.dataset, folder, stored[filenames.VOCABULARY], *shape)

    @cached_property
    def inherited(self) -> Inherited:
        """Find the newest vocabulary of this modulo, which a rollback may have gone back over."""
        own = self._vocabulary_of(self.plan.head) if self.plan.head else None
        for version in self.plan.undone if self.rules.ids == "vocabulary" else ():
            try:
                if (other := self._vocabulary_of(version)) is None:
                    continue
                if other.extends(own or other):
                    return Inherited(other)
                return Inherited(own, None if own and own.extends(other) else version)
            except DatasetError:  # The rollback may have been the remedy for that.
                return Inherited(own, version)
        return Inherited(own)

    def _vocabulary_of(self, version: Version) -> "Vocabulary | None":
        if version.metadata["rules"].get("modulo") != self.rules.modulo:
            return None
        return self.vocabulary(version.folder, version.build.sha256)

    def _variants(self) -> dict[str, str]:
        """A partition's ids follow from the parent's vocabulary and the partitions up to it."""
        if self.rules.ids != "vocabulary":
            return {}
        plan, parent = self.plan, self.inherited.vocabulary
        first = parent.sha256 if parent else ""
        contents = (item.partition.content for item in plan.incoming.values())
        _, *chained = accumulate(contents, digest, initial=first)
        kept = {partition.name: digest(first, partition.content) for partition in plan.partitions}
        return kept | dict(zip(plan.incoming, chained, strict=True))
