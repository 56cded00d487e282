"""Numbered series of shards, such as train-00003-of-00017.parquet, and the gaps in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shardmill._words import some
from shardmill.tasks.sources.listing import FileListing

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


def by_series(keys: Iterable[str]) -> dict[str, list[SeriesPlace]]:
    groups = defaultdict(list)
    for key in keys:
        if place := series_place(key):
            groups[place.series].append(place)
    return groups


def series_faults(
    listing: FileListing, places: list[SeriesPlace], wanted: range | None = None
) -> list[str]:
    """Say what is wrong with one series, or with the `wanted` numbers of it."""
    first = places[0]
    if len(totals := sorted({place.total for place in places})) > 1:
        return [
            f"{listing.url(first.series)}-* mixes series of {some([*map(str, totals)])} shards."
        ]
    found = Counter(place.number for place in places)
    whole = series_numbers(places)
    wanted = whole if wanted is None else wanted
    absent = len(wanted) - sum(number in wanted for number in found)
    missing = (listing.url(first.name_of(number)) for number in wanted if number not in found)
    shown = [name for name, _ in zip(missing, range(5), strict=False)]
    return [
        *([f"Missing: {some(shown, absent)}."] if absent else []),
        *(
            f"{listing.url(first.name_of(number))} is {'there twice' if n > 1 else 'past the end'}."
            for number, n in found.items()
            if n > 1 or number not in whole
        ),
    ]


def series_numbers(places: list[SeriesPlace]) -> range:
    numbers, total = {place.number for place in places}, places[0].total
    counts_from_one = total in numbers and 0 not in numbers
    return range(counts_from_one, total + counts_from_one)
