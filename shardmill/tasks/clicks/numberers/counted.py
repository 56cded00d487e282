"""What a version with counted vocabularies inherits, and how it makes its own vocabulary.json."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from shardmill._errors import DatasetError
from shardmill.features.id_columns import FIRST_ID, vocabularies
from shardmill.store import filenames
from shardmill.store.records import WITH_VOCABULARIES, sha256
from shardmill.store.versions import Version
from shardmill.store.vocabularies import Vocabularies, vocabularies_of
from shardmill.tasks.clicks.counted.frozen import Frozen
from shardmill.tasks.clicks.numberers.base import Numbered, Numberer
from shardmill.tasks.clicks.source import ClickProfile
from shardmill.tasks.model.parts import PartSizes, RunTasks

if TYPE_CHECKING:
    from shardmill.tasks.clicks.counted.lookup import CountedVocabulary


@dataclass(frozen=True)
class CountedNumberer(Numberer):
    profiles: Mapping[str, ClickProfile]
    sizes: PartSizes

    def prepare(self, run: RunTasks) -> Numbered:
        plan, known, frozen = self.plan, self._inherited[0], self._frozen
        scans, notes = dict[str, list[str]](), list[str]()
        if frozen:
            known = frozen.vocabularies if plan.options.dry_run else frozen.copy_to(plan, known)
        variants = dict.fromkeys((p.name for p in plan.partitions), known.content)
        if plan.options.dry_run:
            return Numbered({}, variants)
        if plan.erases_keys:
            from shardmill.tasks.clicks.numberers.erasure import erase_counted

            known, notes = erase_counted(known, plan, self.rules.id_columns)
        elif not frozen and vocabularies(self.rules.id_columns):
            from shardmill.tasks.clicks.counted.extend import extend

            scans, columns = self._scans(run), self.rules.id_columns
            known = extend(known, plan, columns, scans, self.sizes.key_bytes, run)
        if known.is_large:  # The table of its keys needs the memory more than parsed rows do.
            for opened in (
                s for profile in self.profiles.values() for s in profile.shards.values()
            ):
                opened.shard.release()
            pa.default_memory_pool().release_unused()
        plan.dataset.write(f"{plan.folder}/{filenames.VOCABULARIES}", data := known.encode())
        return Numbered(
            {filenames.VOCABULARIES: sha256(data)},
            dict.fromkeys(variants, known.content),
            [key for keys in scans.values() for key in keys],
            notes,
        )

    def vocabulary(self, folder: str, stored: Mapping[str, str]) -> "CountedVocabulary | None":
        if filenames.VOCABULARIES not in stored:
            return None
        from shardmill.tasks.clicks.counted.lookup import CountedVocabulary

        content = stored[filenames.VOCABULARIES]
        return CountedVocabulary(self.plan.dataset, folder, content, self.rules.id_columns)

    @property
    def lost(self) -> Version | None:
        return self._inherited[1]

    @property
    def replaced_by(self) -> Version | None:
        own = self._of(self.plan.head) if self.plan.head else None
        frozen = self._frozen
        return frozen.version if frozen and own and not frozen.vocabularies.extends(own) else None

    @property
    def _frozen(self) -> Frozen | None:
        return next((profile.frozen for profile in self.profiles.values()), None)

    def _of(self, version: Version) -> Vocabularies | None:
        found = vocabularies_of(version)
        return found if found and found.modulo == self.rules.modulo else None

    @cached_property
    def _inherited(self) -> tuple[Vocabularies, Version | None]:
        """Return the ids so far, and a rolled-back version whose own cannot be read."""
        plan, lost = self.plan, None
        empty = Vocabularies(format_version=WITH_VOCABULARIES, modulo=self.rules.modulo)
        known = (self._of(plan.head) if plan.head else None) or empty
        kept = {partition.name for partition in plan.partitions} - {*plan.incoming}
        sizes = dict.fromkeys(vocabularies(self.rules.id_columns), FIRST_ID) | known.sizes
        update = {"rare": [file for file in known.rare if file.partition in kept], "sizes": sizes}
        try:
            if undone := next(filter(None, map(self._of, plan.undone)), None):
                # Even where its keys cannot be kept, its ids go to no others.
                sizes |= {name: max(n, sizes.get(name, 0)) for name, n in undone.sizes.items()}
                if undone.extends(known) and undone.is_intact(plan.dataset, len(known.segments)):
                    update["segments"] = undone.segments
        except DatasetError:  # The rollback may have been the remedy for that.
            lost = plan.undone[0]
        return known.model_copy(update=update), lost

    def _scans(self, run: RunTasks) -> dict[str, list[str]]:
        """Return each partition's files of counts, after scanning the pieces that have none."""
        from shardmill.tasks.clicks.counted.scan import CountScan, counts_key

        plan, rules, keys, missing = self.plan, self.rules, defaultdict(list), {}
        done = {key for item in plan.incoming.values() for key in item.scan_keys}
        for placed in filter(plan.is_from_source, plan.shards):
            if rules.vocabulary_from not in (None, placed.split):
                continue
            shard, pieces = self.profiles[placed.partition].shards[placed.shard.name]
            for span, (start, stop, *_) in zip(placed.spans(), pieces, strict=True):
                key = counts_key(placed.shard.content, start, stop)
                if key not in done:  # The newest version has the same shard.
                    if not rules.leaves_keys_out:
                        continue
                    place = shard, start, stop, plan.dataset, key
                    missing[key] = CountScan(span.task_name("scan"), *place, self.sizes.key_bytes)
                keys[placed.partition].append(key)
        run([*missing.values()], "Scanning")
        return keys
