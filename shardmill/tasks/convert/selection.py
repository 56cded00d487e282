"""The shards that one call asks for."""

import posixpath
import re
from dataclasses import replace
from itertools import filterfalse, islice

from shardmill._errors import SourceError, UsageError
from shardmill._words import some
from shardmill.tasks.images import files
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import Source, SourceShard


def select(
    source: Source, start: int, end: int | None, val_file: str | None
) -> tuple[list[SourceShard], list[str]]:
    """The shards under their splits in the tree, and a warning if some others are never taken."""
    if start < 0 or (end is not None and end < start):
        raise UsageError(
            f"The shard range {start} to {end} is empty. Give 0 <= --train_start <= --train_end."
        )
    val_key = _find(source, val_file) if val_file else None
    others = {key: file for key, file in source.files.items() if key != val_key}
    shards = files.find_shards(replace(source, files=others), Options())
    train = [shard for shard in shards if shard.split == "train"]
    if val_key:
        test = [SourceShard(val_key, "test", (source.files[val_key],))]
    else:
        test = [s for s in shards if s.split == "validation"] or [
            s for s in shards if s.split == "test"
        ]
        _require_series(source, test, 0, None)

    unused = [shard.name for shard in shards if shard not in train and shard not in test]
    warning = f"Left out {some(unused)}: the tree has only train and test. --val_file picks test."
    chosen = [*_in_range(source, train, start, end), *(replace(s, split="test") for s in test)]
    if not chosen:
        raise SourceError(f"{source.url()} has no train or validation shards. Check the location.")
    return chosen, [warning] if unused else []


def stable_name(name: str) -> str:
    """The same for train-00001-of-00003 and train-00001-of-00004: a series may grow."""
    place = files.series_place(name)
    return f"{place.series}-{place.number}" if place else name


def _find(source: Source, name: str) -> str:
    keys = files.parquet_keys(source)
    found = [key for key in keys if name in (key, source.url(key))] or [
        key for key in keys if name == posixpath.basename(key)
    ]
    if len(found) != 1:
        raise SourceError(
            f"{source.url()} has {'several files' if found else 'no file'} named {name}. "
            f"Give --val_file one of its Parquet files: {some(found or keys)}."
        )
    return found[0]


def _in_range(
    source: Source, train: list[SourceShard], start: int, end: int | None
) -> list[SourceShard]:
    places = [place for shard in train if (place := files.series_place(shard.name))]
    if places and len(places) == len(train):
        numbers = [place.number for place in places]
        whole = files.series_numbers(places)
    else:
        numbers = _own_numbers(train)
        whole = range(min(numbers, default=0), max(numbers, default=-1) + 1)
        wanted = range(start, end + 1) if end is not None and end in whole else ()
        if absent := [str(n) for n in islice(filterfalse(set(numbers).__contains__, wanted), 5)]:
            raise SourceError(
                f"{source.url()} has no train shard {', '.join(absent)}. "
                "Copy what is missing, or narrow the range with --train_start and --train_end."
            )
    if max(start, end or 0) not in whole and (start, end) != (0, None):
        have = f"train shards {whole.start} to {whole.stop - 1}" if whole else "no train shards"
        raise SourceError(
            f"{source.url()} has {have}, so there is no shard {max(start, end or 0)}. "
            "The range includes both its ends: correct it."
        )
    _require_series(source, train, start, end)
    last = whole.stop if end is None else end
    return [shard for shard, n in zip(train, numbers, strict=True) if start <= n <= last]


def _own_numbers(shards: list[SourceShard]) -> list[int]:
    """The last number in each file's name where those tell them apart; else their places."""
    found = [re.findall("[0-9]+", posixpath.basename(shard.name)) for shard in shards]
    numbers = [int(digits[-1]) for digits in found if digits]
    return numbers if len(set(numbers)) == len(shards) else list(range(len(shards)))


def _require_series(source: Source, shards: list[SourceShard], start: int, end: int | None) -> None:
    if source.is_selection:
        return
    for places in files.by_series(shard.name for shard in shards).values():
        whole = files.series_numbers(places)
        wanted = range(max(start, whole.start), whole.stop if end is None else end + 1)
        if faults := files.series_faults(source, places, wanted):
            raise SourceError(
                f"{' '.join(faults)} Copy what is missing, "
                "or narrow the range with --train_start and --train_end."
            )
