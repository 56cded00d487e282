"""An image source: its shards, the files that they name, and their labels."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill._words import some
from shardmill.formats.delimited import column_name
from shardmill.storage.base import Storage
from shardmill.tasks.images.carried import encode_schema, stored_schema, turned_to_text, unified
from shardmill.tasks.images.checks import label_checks
from shardmill.tasks.images.classes import ImageSummary, longest, nested
from shardmill.tasks.images.column_checks import left_out_check
from shardmill.tasks.images.labels import (
    UNLABELLED,
    read_label_lists,
    read_labels,
    without_negatives,
)
from shardmill.tasks.images.links import resolve, unlisted_images, unlisted_notes
from shardmill.tasks.images.options import ALL_COLUMNS, ImageOptions
from shardmill.tasks.images.readers.base import ImageShard
from shardmill.tasks.images.shards import OpenShard, ShardProfile
from shardmill.tasks.model.checks import Check, note_on
from shardmill.tasks.model.kind import Scan, ScanResults, SourceProfile
from shardmill.tasks.model.reader import ShardFiles, SourceShard
from shardmill.tasks.model.source_checks import card_checks, series_checks
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_column import unread_split_notes

T = TypeVar("T")

_NEVER_IMAGES = (".md", ".json", ".yaml", ".yml", ".txt", ".py", ".crc")


@dataclass(frozen=True)
class ImageProfile(SourceProfile):
    shards: Mapping[str, ShardProfile]  # By name.
    left_out: Sequence[str]  # The columns that have no role.


class ImageSource:
    def __init__(
        self,
        listing: FileListing,
        shards: Sequence[SourceShard[ImageShard]],
        options: ImageOptions,
        notes: Sequence[str],
        reopen: Callable[[ImageOptions], Sequence[ShardFiles[ImageShard]]],
        *,
        is_whole: bool = True,
    ) -> None:
        """`reopen` finds the shards again, with other options. `is_whole` is False if the caller
        picked some shards on purpose."""
        self._listing, self._options, self._reopen = listing, options, reopen
        self._keys = [shard.group.key for shard in shards if is_whole]
        self._has_all_rows = self._can_carry = is_whole
        self._opened: dict[str, OpenShard] = {}
        self.settings = options.settings(ImageOptions)
        # The images that a shard names are part of its content, so they are found before hashing.
        self.shards = self._map(self._with_links, shards) if self._may_link(shards) else shards
        unlisted = unlisted_images(listing, [shard.group for shard in self.shards if is_whole])
        self._notes = [*notes, *unlisted_notes(unlisted)]

    def release(self) -> None:
        pass

    def only(self, names: Collection[str]) -> Self:
        narrowed = copy(self)
        narrowed.shards = [shard for shard in self.shards if shard.name in names]
        narrowed._has_all_rows = False
        return narrowed

    def scans(self, shard: str, content: str, dataset: Storage) -> Sequence[Scan]:
        return []

    def profile(self, scanned: ScanResults) -> ImageProfile:
        listing, shards = self._listing, self.shards
        profiles = self._map(lambda shard: self._profile(shard.name, self._open(shard)), shards)
        found = {shard.name: item for shard, item in zip(shards, profiles, strict=True)}
        captioned = self._with_captions(found)
        empty = {item.columns.label for item in found.values() if captioned}
        found = captioned or _without_ignored(shards, self._with_text_labels(found))
        _check_one_column(listing, found)
        readings = {name: "text labels" for name, item in found.items() if item.label_names}
        if readings or any(item.columns.class_names for item in found.values()):
            self._options.refuse_for("classes that have names", "num_classes")
        others = (name for item in found.values() for name in item.columns.left_out)
        left_out = [name for name in dict.fromkeys(others) if name not in empty]
        is_unasked = self._can_carry and not self._options.columns
        carried, remarks = self._carried(found)
        return ImageProfile(
            bounds={name: item.open.shard.bounds() for name, item in found.items()},
            summary=_summary(shards, found, carried),
            notes=[*_notes(shards, found, self._options), *self._notes, *remarks],
            checks=[
                *series_checks(listing, self._keys),
                *self._card_checks(found),
                *label_checks(listing, found, self._options.num_classes),
                *([left_out_check(left_out)] if is_unasked else []),
            ],
            readings=dict.fromkeys(captioned, "captions") | readings,
            shards=found,
            left_out=left_out,
        )

    def _carried(self, found: Mapping[str, ShardProfile]) -> tuple[pa.Schema, list[str]]:
        """A shard may lack a column, as a test split lacks boxes. Some shard must have it."""
        columns = {self._listing.url(name): item.columns for name, item in found.items()}
        there = [name for c in columns.values() for name in (*c.roles.values(), *c.left_out)]
        known = {*map(column_name, there), ALL_COLUMNS}
        for name in (n for n in self._options.columns if column_name(n) not in known):
            raise SourceError(
                f"{self._listing.location} has no column {name!r} to carry. Beside the image, its "
                f"columns are: {some([*dict.fromkeys(there)], shown=20) or 'none'}. "
                f"Name some of those in {option('columns')}."
            )
        schemas = {where: stored_schema(c.carried) for where, c in columns.items()}
        return (carried := unified(schemas)), turned_to_text(schemas, carried)

    def _with_captions(self, found: Mapping[str, ShardProfile]) -> dict[str, ShardProfile]:
        """If no row has a label and there are captions, read the shards again for those."""
        spare = {item.columns.spare_text or item.columns.text for item in found.values()}
        labelled = [item for item in found.values() if item.columns.label]
        if len(spare) > 1 or None in spare or not labelled:
            return {}
        if any(item.labels.max(initial=UNLABELLED) != UNLABELLED for item in labelled):
            return {}
        if any(item.columns.is_labelled_too for item in found.values()):
            return {}
        groups = self._reopen(replace(self._options, text_column=spare.pop()))
        return {
            g.name: self._profile(g.name, found[g.name].open._replace(shard=g.open()))
            for g in groups
            if g.name in found
        }

    def _with_text_labels(self, found: Mapping[str, ShardProfile]) -> dict[str, ShardProfile]:
        """If some shard's labels are text, so are those of every shard that has no types."""
        retyped = dict(found)
        for name, item in found.items() if any(i.label_names for i in found.values()) else ():
            shard = item.open.shard
            if item.label_names is None and (text := shard.with_text_labels()) is not shard:
                retyped[name] = self._profile(name, item.open._replace(shard=text))
        return retyped

    def _card_checks(self, found: Mapping[str, ShardProfile]) -> list[Check]:
        rows = Counter[str]()
        # A file that a column divides counts once, in no split.
        for shard in {s.group.key if s.group.split else s.name: s for s in self.shards}.values():
            rows["" if shard.group.split else shard.split] += found[shard.name].open.shard.file_rows
        return card_checks(self._listing, self._keys, rows) if self._has_all_rows else []

    def _map(
        self,
        work: Callable[[SourceShard[ImageShard]], T],
        shards: Sequence[SourceShard[ImageShard]],
    ) -> list[T]:
        return list(ordered_map(work, shards, self._listing.storage.concurrency))

    def _may_link(self, shards: Sequence[SourceShard[ImageShard]]) -> bool:
        """With no file to link to, a publish that has nothing to do need not open its shards."""
        if any(shard.group.linked or shard.group.is_self_contained for shard in shards):
            return False  # The reader knew them.
        listing, names = self._listing, {shard.group.key for shard in shards}
        others = (
            key for key in (*listing.files, *(f.key for f in listing.hidden)) if key not in names
        )
        return listing.is_selection or not all(k.lower().endswith(_NEVER_IMAGES) for k in others)

    def _with_links(self, shard: SourceShard[ImageShard]) -> SourceShard[ImageShard]:
        linked = sorted(set(self._open(shard).links.values()), key=lambda file: file.key)
        return SourceShard(shard.split, replace(shard.group, linked=linked))

    def _open(self, shard: SourceShard[ImageShard]) -> OpenShard:
        if shard.name not in self._opened:
            opened = shard.group.open()
            paths, links = opened.paths(), {file.key: file for file in shard.group.linked}
            if paths is not None and not links:
                links = resolve(self._listing, shard.group.key, paths.drop_null().to_pylist())
            source_file = self._listing.storage, shard.every_file[0]
            self._opened[shard.name] = OpenShard(opened, source_file, paths, links)
        return self._opened[shard.name]

    def _profile(self, name: str, opened: OpenShard) -> ShardProfile:
        column, cells = opened.shard.columns.label, opened.shard.labels()
        read = read_label_lists if opened.shard.columns.is_multi_label else read_labels
        return ShardProfile(opened, *read(self._listing.url(name), column, cells))


def _without_ignored(
    shards: Sequence[SourceShard[ImageShard]], found: dict[str, ShardProfile]
) -> dict[str, ShardProfile]:
    train = {shard.name for shard in shards if shard.split == "train"}
    classes = {label for name in train for label in found[name].label_names or ()}
    return found | {
        name: ShardProfile(item.open, *without_negatives(item.labels, item.label_names, classes))
        for name, item in found.items()
        if name not in train and item.rows is None
    }


def _summary(
    shards: Sequence[SourceShard[ImageShard]], found: Mapping[str, ShardProfile], carried: pa.Schema
) -> ImageSummary:
    by_number, by_name = Counter[tuple[Any, ...]](), Counter[tuple[Any, ...]]()
    for shard in shards:
        item = found[shard.name]
        by_name.update({(shard.split, name): 0 for name in item.open.shard.empty_classes})
        labels, counts = np.unique(item.labels, return_counts=True)
        for label, rows in zip(labels.tolist(), counts.tolist(), strict=True):
            if item.label_names is None or label == UNLABELLED:
                by_number[shard.split, label] += rows
            else:
                by_name[shard.split, item.label_names[label]] += rows
    splits = [shard.split for shard in shards]
    return ImageSummary(
        class_names=longest(item.columns.class_names for item in found.values()),
        label_counts=nested(by_number, splits),
        name_counts=nested(by_name, splits),
        captioned=any(item.columns.is_captioned for item in found.values()),
        multi_label=any(item.columns.is_multi_label for item in found.values()),
        labelled_too=any(item.columns.is_labelled_too for item in found.values()),
        carried=encode_schema(carried),
    )


def _notes(
    shards: Sequence[SourceShard[ImageShard]],
    found: Mapping[str, ShardProfile],
    options: ImageOptions,
) -> list[str]:
    """Remark on the columns. Raise if a shard lacks labels and that is not plainly meant."""
    columns = {shard.name: found[shard.name].columns for shard in shards}
    labelled = {shard.split for shard in shards if columns[shard.name].label is not None}
    bare = [shard for shard in shards if columns[shard.name].why_no_label]
    for shard in bare:
        # A test split often lacks the column. A part of a split, or of train, does not.
        is_held_out = labelled and shard.split not in labelled | {"train"}
        is_only_images = len(bare) == len(shards) and not columns[shard.name].has_candidates
        if not (is_held_out or is_only_images):
            raise SourceError(columns[shard.name].why_no_label)
    told = "There is no label column in {}, so those rows are unlabelled."
    if any("=" in shard.group.parent for shard in bare):
        told += f" If a key=value folder holds the label, give its key as {option('label_column')}."
    notes = note_on([shard.name for shard in bare], told)
    train = [found[shard.name] for shard in shards if shard.split == "train"]
    if "train" in labelled and all((item.labels == UNLABELLED).all() for item in train):
        notes.append(
            f"No row of train has a label. Choose another {option('label_column')}, "
            f"or give {option('unlabelled', True)} if that is meant."
        )
    notes += dict.fromkeys(note for item in columns.values() for note in item.notes)
    if not (options.as_split or options.split_column):
        notes += unread_split_notes(n for n, c in columns.items() if c.has_split_column)
    labels = {name for item in found.values() for name in item.label_names or ()}
    words = sorted(name for name in labels if not name.isdecimal())
    if 0 < len(words) < len(labels):
        notes.append(
            f"Some labels are numbers and some are not ({some(words, shown=3)}), so all "
            "are class names, and their numbers are those of metadata.json's class_names."
        )
    return notes


def _check_one_column(listing: FileListing, found: Mapping[str, ShardProfile]) -> None:
    labels = {name: item.columns.label for name, item in found.items() if item.columns.label}
    shard_with = {column_name(label).removesuffix("s"): name for name, label in labels.items()}
    if len(shard_with) > 1:
        first, second, *_ = shard_with.values()
        raise SourceError(
            f"{listing.url(first)} has its labels in {labels[first]}, but {second} in "
            f"{labels[second]}, so they may be other classes. Give the columns one name."
        )
