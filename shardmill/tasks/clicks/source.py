"""A click source: its shards, their splits or days, and the rows that each has."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.features.id_columns import vocabularies
from shardmill.storage.base import Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks import agreement_checks, checks
from shardmill.tasks.clicks.batch_cache import OpenShards, uncached
from shardmill.tasks.clicks.chunks import Piece
from shardmill.tasks.clicks.counted.frozen import Frozen
from shardmill.tasks.clicks.days import day_of, missing_days, splits_by_day
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import ClickReader, ClickShard
from shardmill.tasks.clicks.rules import ClickSummary
from shardmill.tasks.clicks.scan import KeyScan, result_key
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.kind import Scan, ScanResults, SourceProfile
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import ShardFiles, splits_of, with_splits
from shardmill.tasks.model.source_checks import card_checks, series_checks
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_column import has_split_column, unread_split_notes
from shardmill.tasks.sources.unread import passed_over, refuse_twins


class OpenShard(NamedTuple):
    shard: ClickShard
    pieces: Sequence[Piece]  # One for each part.


@dataclass(frozen=True)
class ClickProfile(SourceProfile):
    schema: Schema
    shards: Mapping[str, OpenShard]  # By name.
    frozen: Frozen | None


class ClickSource:
    def __init__(
        self,
        reader: ClickReader,
        listing: FileListing,
        groups: Sequence[ShardFiles[ClickShard]],
        options: ClickOptions,
        sizes: PartSizes,
        notes: Sequence[str] = (),
    ) -> None:
        self._reader, self._listing, self._options, self._sizes = reader, listing, options, sizes
        self.settings = options.settings(ClickOptions)
        self._frozen = Frozen.open(options.vocabulary) if options.vocabulary else None
        if self._frozen:  # A tag may move to another version.
            self.settings["vocabulary"] = self._frozen.vocabularies.content
        is_picked = options.train is not None or options.test is not None
        if is_picked:
            splits = splits_by_day(listing, [group.name for group in groups], options)
        else:
            splits, on_splits = splits_of(listing, groups, options)
            notes = [*on_splits, *notes]
        self.shards = with_splits(listing, groups, splits)
        self._keys = [shard.group.key for shard in self.shards]
        self._has_all_rows = not is_picked
        self._is_split_by_path = not (is_picked or options.as_split or options.split_column)
        refuse_twins(listing, self._keys)
        unused = passed_over(listing, (f.key for shard in self.shards for f in shard.every_file))
        unused = [key for key in unused if not (is_picked and day_of(key) is not None)]
        self._notes = [*notes, *note_on(unused, "Passed over {}.")]
        self._opened = OpenShards(will_convert=not options.dry_run)
        self._open = {shard.name: self._opened.opener(shard.group.open) for shard in self.shards}

    def release(self) -> None:
        self._opened.release()

    def only(self, names: Collection[str]) -> Self:
        narrowed = copy(self)
        narrowed.shards = [shard for shard in self.shards if shard.name in names]
        narrowed._has_all_rows = False
        return narrowed

    def scans(self, shard: str, content: str, dataset: Storage) -> list[Scan]:
        opened, options = self._open[shard](), self._options
        counts = bool(vocabularies(opened.rules.id_columns)) and not self._frozen
        if opened.knows_rows and not (
            (counts or opened.rules.ids == "vocabulary") and opened.is_whole
        ):
            return []

        def scan(number: int, start: int, stop: int) -> Scan:
            name = " ".join(filter(None, ["scan", options.partition, shard, f"piece {number}"]))
            if options.dry_run or not counts:
                key = None if options.dry_run else result_key(content, start, stop)
                return KeyScan(name, opened, start, stop, dataset, key)
            from shardmill.tasks.clicks.counted.scan import CountScan, counts_key

            key = counts_key(content, start, stop)
            return CountScan(name, opened, start, stop, dataset, key, self._sizes.key_bytes)

        return [scan(number, *ends) for number, ends in enumerate(opened.ranges())]

    def profile(self, scanned: ScanResults) -> ClickProfile:
        def look(name: str) -> OpenShard:
            shard = self._open[name]()
            found = scanned.get(name) or [[a, b, b - a, 0] for a, b in shard.ranges()]
            return OpenShard(shard, [Piece(*piece) for piece in found])

        listing = self._listing
        # Train comes first, so that a disagreement is blamed on another split.
        splits = {s.name: s.split for s in sorted(self.shards, key=lambda s: s.split != "train")}
        found = dict(
            zip(splits, ordered_map(look, splits, listing.storage.concurrency), strict=True)
        )
        shards = [uncached(item.shard) for item in found.values()]
        labelled = {name: item.shard.is_labelled for name, item in found.items()}
        unlabelled = [name for name in found if not labelled[name]]
        is_chosen = self._options.train is not None or listing.is_narrowed
        unsplit = (n for n, item in found.items() if has_split_column(item.shard.unread_columns))
        rows = Counter[str]()
        for name, item in found.items():
            rows[splits[name]] += sum(piece.rows for piece in item.pieces)
        rules = shards[0].rules
        types = [
            (column, sort, listing.url(item.shard.source_file[1].key))
            for item in found.values()
            for column, sort in item.shard.column_types.items()
        ]
        if self._frozen:
            self._frozen.check_fits(rules)
        for name in (name for name in unlabelled if rules.declared and splits[name] == "train"):
            raise SourceError(
                f"{listing.url(name)} has no column {shards[0].schema.names('label')[0]}, and the "
                "train split needs its labels. Correct the file or the schema, or publish it with "
                f"{option('as_split', 'test')}."
            )
        return ClickProfile(
            bounds={n: [0, *accumulate(p.rows for p in item.pieces)] for n, item in found.items()},
            summary=ClickSummary(
                **rules.model_dump(),
                labelled={splits[n]: labelled[n] for n in found},
                types={column: (sort, url) for column, sort, url in reversed(types)},
                carried=[c for c in shards[0].schema.columns if c.role == "carried"],
            ),
            checks=[
                *self._reader.checks(shards),
                *series_checks(listing, self._keys),
                *(card_checks(listing, self._keys, rows) if self._has_all_rows else ()),
                agreement_checks.labelled_or_not(
                    (splits[n], labelled[n], listing.url(n)) for n in found
                ),
                *agreement_checks.same_types(types),
                *checks.no_missing_days(listing, None if is_chosen else missing_days(self._keys)),
            ],
            notes=[
                *note_on(
                    unlabelled, "There is no label column in {}, so those rows have the label -1."
                ),
                *dict.fromkeys(note for shard in shards for note in shard.notes),
                *(unread_split_notes(unsplit) if self._is_split_by_path else ()),
                *self._notes,
            ],
            readings={},
            schema=shards[0].schema,
            shards=found,
            frozen=self._frozen,
            # Which keys are common enough depends on every shard.
            is_one_whole=rules.leaves_keys_out and not self._frozen,
        )
