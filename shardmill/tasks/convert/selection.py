"""Choose the shards that one call of `convert` asks for."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse, islice

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import ImageShard
from shardmill.tasks.model.reader import ShardFiles, SourceShard, splits_of, with_splits
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.series import by_series, series_faults, series_numbers, series_place


def select(
    listing: FileListing,
    groups: Sequence[ShardFiles[ImageShard]],
    start: int,
    end: int | None,
    val_file: str | None,
    options: ImageOptions,
) -> tuple[list[SourceShard[ImageShard]], list[str]]:
    """Return the shards with their splits in the tree, and the warnings on that choice."""
    if start < 0 or (end is not None and end < start):
        raise UsageError(
            f"The shard range {start} to {end} is empty. "
            f"Give 0 <= {option('train_start')} <= {option('train_end')}."
        )
    if groups[0].folder is not None and (start or end is not None or val_file):
        raise UsageError(
            f"Class folders have no numbered shards. Leave out {option('train_start')}, "
            f"{option('train_end')} and {option('val_file')}."
        )
    named = _find(listing, groups, val_file) if val_file else None
    others = [group for group in groups if group is not named]
    splits, notes = splits_of(listing, others, options, options.label_column)
    shards = with_splits(listing, others, splits)
    train = [shard for shard in shards if shard.split == "train"]
    if named:
        test = [SourceShard("test", named)]
    else:
        test = [s for s in shards if s.split == "validation"] or [
            s for s in shards if s.split == "test"
        ]
        _require_series(listing, test, 0, None)

    taken = {shard.name for shard in (*train, *test)}
    unused = [shard.name for shard in shards if shard.name not in taken]
    warning = (
        f"Left out {some(unused)}: the tree has only train and test. "
        f"{option('val_file')} picks test."
    )
    chosen = [*_in_range(listing, train, start, end), *(replace(s, split="test") for s in test)]
    if not chosen:
        raise SourceError(f"{listing.url()} has no train or validation shards. Check the location.")
    return chosen, notes + [warning] * bool(unused)


def stable_name(name: str) -> str:
    """Give train-00001-of-00003 and train-00001-of-00004 one name, since a series may grow."""
    place = series_place(name)
    return f"{place.series}-{place.number}" if place else name


def _find(
    listing: FileListing, groups: Sequence[ShardFiles[ImageShard]], name: str
) -> ShardFiles[ImageShard]:
    keys = [group.name for group in groups]
    found = [key for key in keys if name in (key, listing.url(key))] or [
        key for key in keys if name == posixpath.basename(key)
    ]
    if len(found) != 1:
        raise SourceError(
            f"{listing.url()} has {'several files' if found else 'no file'} named {name}. "
            f"Give {option('val_file')} one of its shards: {some(found or keys)}."
        )
    return groups[keys.index(found[0])]


def _in_range(
    listing: FileListing, train: list[SourceShard[ImageShard]], start: int, end: int | None
) -> list[SourceShard[ImageShard]]:
    places = [place for shard in train if (place := series_place(shard.name))]
    if places and len(places) == len(train):
        numbers = [place.number for place in places]
        whole = series_numbers(places)
    else:
        numbers = _own_numbers(train)
        whole = range(min(numbers, default=0), max(numbers, default=-1) + 1)
        wanted = range(start, end + 1) if end is not None and end in whole else ()
        if absent := [str(n) for n in islice(filterfalse(set(numbers).__contains__, wanted), 5)]:
            raise SourceError(
                f"{listing.url()} has no train shard {', '.join(absent)}. "
                "Copy what is missing, or narrow the range with "
                f"{option('train_start')} and {option('train_end')}."
            )
    if max(start, end or 0) not in whole and (start, end) != (0, None):
        have = f"train shards {whole.start} to {whole.stop - 1}" if whole else "no train shards"
        raise SourceError(
            f"{listing.url()} has {have}, so there is no shard {max(start, end or 0)}. "
            "The range includes both its ends: correct it."
        )
    _require_series(listing, train, start, end)
    last = whole.stop if end is None else end
    return [shard for shard, n in zip(train, numbers, strict=True) if start <= n <= last]


def _own_numbers(shards: list[SourceShard[ImageShard]]) -> list[int]:
    """Number the shards by the last number in their names, or in order if two share that."""
    found = [re.findall("[0-9]+", posixpath.basename(shard.name)) for shard in shards]
    numbers = [int(digits[-1]) for digits in found if digits]
    return numbers if len(set(numbers)) == len(shards) else list(range(len(shards)))


def _require_series(
    listing: FileListing, shards: list[SourceShard[ImageShard]], start: int, end: int | None
) -> None:
    if listing.is_narrowed:
        return
    for places in by_series(shard.name for shard in shards).values():
        whole = series_numbers(places)
        wanted = range(max(start, whole.start), whole.stop if end is None else end + 1)
        if faults := series_faults(listing, places, wanted):
            raise SourceError(
                f"{' '.join(faults)} Copy what is missing, "
                f"or narrow the range with {option('train_start')} and {option('train_end')}."
            )
