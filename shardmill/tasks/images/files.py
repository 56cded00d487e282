"""Which shards an image source has, their splits, and whether their series are whole."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shardmill._errors import SourceError
from shardmill._words import some
from shardmill.formats.delimited import NoHeaderError
from shardmill.store import filenames
from shardmill.tasks.images.listing import open_rows
from shardmill.tasks.images.parquet import MAGIC
from shardmill.tasks.model.checks import Check, Table, between
from shardmill.tasks.options import Options
from shardmill.tasks.quality.common import PARTIAL_SERIES
from shardmill.tasks.sources.listing import Source, SourceShard, what_it_is
from shardmill.tasks.sources.splits import (
    SPLIT_NAME,
    default_split,
    refuse_variants,
    split_named_in,
    standard_name,
)

_SERIES = re.compile(r"(.*?)-([0-9]+)-of-([0-9]+)(?:[-.][^/]*)?\.parquet", re.IGNORECASE)


class SeriesPlace(NamedTuple):
    """data/train-00003-of-00017.parquet is ("data/train", 3, 17, 5)."""

    series: str
    number: int
    total: int
    digits: int

    def name_of(self, number: int) -> str:
        return f"{self.series}-{number:0{self.digits}d}-of-{self.total:0{self.digits}d}.parquet"


def series_place(key: str) -> SeriesPlace | None:
    match = _SERIES.fullmatch(key)
    return SeriesPlace(match[1], int(match[2]), int(match[3]), len(match[2])) if match else None


def is_listing(key: str) -> bool:
    return key.lower().endswith((".csv", ".tsv"))


def parquet_keys(source: Source) -> list[str]:
    keys = [key for key in source.files if key.lower().endswith((".parquet", ".parq", ".pq"))]
    keys = [key for key in keys if key != filenames.VOCABULARY]  # Of exported Criteo binaries.
    if source.is_one_file and not keys:  # Such as a blob of the Hub's cache.
        [file] = source.files.values()
        head = source.storage.read_range(file.key, 0, min(file.size, len(MAGIC)))
        return [file.key] if head == MAGIC and not is_listing(file.key) else []
    return keys


def shard_keys(source: Source, options: Options) -> list[str]:
    """Parquet files. Only where there are none, CSVs that list images: others are strays."""
    if keys := parquet_keys(source):
        return keys
    tables = [key for key in source.files if is_listing(key)]
    found = {key for key in tables if _lists_images(source, key, options)}
    # One that is named like those is a shard too, so that a damaged one is not passed over.
    shapes = {_shape(key) for key in found}
    return [key for key in tables if _shape(key) in shapes or (found and split_named_in(key))]


def _shape(key: str) -> str:
    return re.sub("[0-9]+", "#", posixpath.basename(key))


def _lists_images(source: Source, key: str, options: Options) -> bool:
    try:
        open_rows(source.storage, source.files[key], options)
    except NoHeaderError:
        # What a failed download leaves has none either, and may stand for a shard.
        found = what_it_is(source.storage, source.files[key])
        if found and source.files[key].size:
            raise SourceError(f"{source.url(key)} {found}. Copy or download it again.") from None
        return False
    return True


def find_shards(source: Source, options: Options) -> list[SourceShard]:
    keys = shard_keys(source, options)
    splits = _splits(source, keys)
    refuse_variants(source, ((posixpath.dirname(key), splits[key]) for key in keys))
    return [SourceShard(key, splits[key], (source.files[key],)) for key in keys]


def _splits(source: Source, keys: list[str]) -> dict[str, str]:
    series = {key: place.series for key in keys if (place := series_place(key))}
    named = {key: split_named_in(key) for key in keys}
    if not any(named.values()) and len({*map(posixpath.basename, series.values())}) <= 1:
        return dict.fromkeys(keys, default_split(source))

    # `train_extra` beside `train` is a split of its own, as is a series with no usual name.
    siblings = Counter(
        (posixpath.dirname(name), split_named_in(name)) for name in {*series.values()}
    )
    splits = {}
    for key in keys:
        split, folder = named[key], posixpath.dirname(key)
        if key in series and (split is None or siblings[folder, split] > 1):
            split = split_named_in(folder) or standard_name(posixpath.basename(series[key]))
        if split is None or not SPLIT_NAME.fullmatch(split):
            raise SourceError(
                f"{source.url(key)} names no split, but other files do. Put train, validation "
                "or test in its name or its folder's, or move it out of the source."
            )
        splits[key] = split
    return splits


def by_series(keys: Iterable[str]) -> dict[str, list[SeriesPlace]]:
    groups = defaultdict(list)
    for key in keys:
        if place := series_place(key):
            groups[place.series].append(place)
    return groups


def series_checks(source: Source, keys: Iterable[str]) -> list[Check]:
    groups = by_series(keys)
    if source.is_one_file or not groups:
        return []
    rows = []
    for series, places in groups.items():
        faults = series_faults(source, places)
        rows.append({"series": series, "faults": len(faults), "details": " ".join(faults)})
    return [
        Check(
            PARTIAL_SERIES if source.is_selection else "series_is_complete",
            Table.of("series", rows),
            between("faults", 0, 0),
            lambda row: str(row["details"]),
            "Copy the missing shards, and remove any that an older download left.",
            warning=source.is_selection,  # A pattern may be meant to take only some.
        )
    ]


def series_faults(
    source: Source, places: list[SeriesPlace], wanted: range | None = None
) -> list[str]:
    """What is wrong with one series, or with the `wanted` numbers of it."""
    first = places[0]
    if len(totals := sorted({place.total for place in places})) > 1:
        return [f"{source.url(first.series)}-* mixes series of {some([*map(str, totals)])} shards."]
    found = Counter(place.number for place in places)
    whole = series_numbers(places)
    wanted = whole if wanted is None else wanted
    absent = len(wanted) - sum(number in wanted for number in found)
    missing = (source.url(first.name_of(number)) for number in wanted if number not in found)
    shown = [name for name, _ in zip(missing, range(5), strict=False)]
    return [
        *([f"Missing: {some(shown, absent)}."] if absent else []),
        *(
            f"{source.url(first.name_of(number))} is {'there twice' if n > 1 else 'past the end'}."
            for number, n in found.items()
            if n > 1 or number not in whole
        ),
    ]


def series_numbers(places: list[SeriesPlace]) -> range:
    numbers, total = {place.number for place in places}, places[0].total
    counts_from_one = total in numbers and 0 not in numbers
    return range(counts_from_one, total + counts_from_one)
