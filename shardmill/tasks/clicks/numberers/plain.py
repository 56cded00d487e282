"""What a version that numbers Criteo's keys from 0 inherits, and how it extends that."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from shardmill._errors import DatasetError
from shardmill.store import filenames
from shardmill.store.records import digest
from shardmill.store.versions import Version
from shardmill.tasks.clicks.numberers.base import Numbered, Numberer
from shardmill.tasks.model.parts import RunTasks

if TYPE_CHECKING:  # It loads Numba, which a publish with nothing to do should not wait for.
    from shardmill.tasks.clicks.vocabulary import Vocabulary


class _Inherited(NamedTuple):
    vocabulary: "Vocabulary | None"
    lost: Version | None = None


@dataclass(frozen=True)
class PlainNumberer(Numberer):
    def prepare(self, run: RunTasks) -> Numbered:
        from shardmill.tasks.clicks.vocabulary import extend

        plan, parent, notes = self.plan, self._inherited.vocabulary, list[str]()
        if plan.options.dry_run:
            return Numbered({}, self._variants())
        if plan.erases_keys and parent:
            from shardmill.tasks.clicks.numberers.erasure import erase_plain

            content, notes = erase_plain(parent, plan)
        else:
            scans = [item.scan_keys for item in plan.incoming.values()]
            content = extend(parent, scans, plan.dataset, plan.folder, *self._shape)
        return Numbered({filenames.VOCABULARY: content}, self._variants(), notes=notes)

    def vocabulary(self, folder: str, stored: Mapping[str, str]) -> "Vocabulary | None":
        if filenames.VOCABULARY not in stored:
            return None
        from shardmill.tasks.clicks.vocabulary import Vocabulary

        return Vocabulary(self.plan.dataset, folder, stored[filenames.VOCABULARY], *self._shape)

    @property
    def lost(self) -> Version | None:
        return self._inherited.lost

    @property
    def _shape(self) -> tuple[int, int]:
        return self.rules.modulo or 0, len(self.rules.hotness_per_table)

    @cached_property
    def _inherited(self) -> _Inherited:
        """Find the newest vocabulary of this modulo, which a rollback may have gone back over."""
        own = self._vocabulary_of(self.plan.head) if self.plan.head else None
        for version in self.plan.undone:
            try:
                if (other := self._vocabulary_of(version)) is None:
                    continue
                if other.extends(own or other):
                    return _Inherited(other)
                return _Inherited(own, None if own and own.extends(other) else version)
            except DatasetError:  # The rollback may have been the remedy for that.
                return _Inherited(own, version)
        return _Inherited(own)

    def _vocabulary_of(self, version: Version) -> "Vocabulary | None":
        if version.metadata["rules"].get("modulo") != self.rules.modulo:
            return None
        return self.vocabulary(version.folder, version.build.sha256)

    def _variants(self) -> dict[str, str]:
        """A partition's ids follow from the parent's vocabulary and the partitions up to it."""
        plan, parent = self.plan, self._inherited.vocabulary
        first = parent.sha256 if parent else ""
        contents = (item.partition.content for item in plan.incoming.values())
        _, *chained = accumulate(contents, digest, initial=first)
        kept = {partition.name: digest(first, partition.content) for partition in plan.partitions}
        return kept | dict(zip(plan.incoming, chained, strict=True))
