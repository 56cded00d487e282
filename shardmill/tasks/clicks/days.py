"""The days of a click source: day_0 and day_1, or folders such as day=2015-02-15."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date
from itertools import pairwise

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill._words import ranges, some
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_names import split_named_in

Day = int | date

_NUMBER = re.compile(r"(?<![a-z])day[-_=]?([0-9]{1,9})(?!-?[0-9])", re.IGNORECASE)
_DATE_FOLDERS = re.compile(r"year=([0-9]{4})/month=([0-9]{1,2})/day=([0-9]{1,2})(?![0-9])")
_DATE = re.compile(r"(?<![0-9])[0-9]{4}-[0-9]{2}-[0-9]{2}(?![0-9])")


def day_of(path: str) -> Day | None:
    """Return the last day that a path numbers, or else the last date in it."""
    with suppress(ValueError, IndexError):
        if "month=" in path:  # Then day=10 is not the tenth day of the source.
            return date(*map(int, _DATE_FOLDERS.findall(path)[-1]))
        if numbers := _NUMBER.findall(path):
            return int(numbers[-1])
        return date.fromisoformat(_DATE.findall(path)[-1])
    return None


def is_named_like_data(name: str) -> bool:
    """Tell whether a file is named for a split or a numbered day."""
    return bool(split_named_in(name) or _NUMBER.search(name))


def splits_by_day(
    listing: FileListing, names: Iterable[str], options: ClickOptions
) -> dict[str, str]:
    """Map the shards of the days that `train` and `test` pick to their splits."""
    days = {name: day for name in names if (day := day_of(name)) is not None}
    if not days:
        raise UsageError(
            f"{option('train')} and {option('test')} pick among days such as day_0 or "
            f"day=2015-02-15, and {listing.location} has none. Leave them out."
        )
    present, test = frozenset(days.values()), options.days_in_test or frozenset()
    train = options.train_days or present - test
    if absent := (train | test) - present:
        raise SourceError(
            f"{listing.location} has no day {_in_words(absent)}; it has {_in_words(present)}. "
            "Copy what is missing, or pick among those."
        )
    picked = dict.fromkeys(train, "train") | dict.fromkeys(test, "test")
    return {name: picked[day] for name, day in days.items() if day in picked}


def missing_days(names: Iterable[str]) -> str | None:
    """Name the days that are absent between the first and the last. None if it has not two days."""
    days = {day for name in names if isinstance(day := day_of(name), int) or "=" in name}
    if len(days - {None}) < 2:
        return None
    gaps = []
    for numbers, spell in _numbered_and_dated(days):
        runs = ((a + 1, b - 1) for a, b in pairwise(numbers) if b > a + 1)
        gaps += [f"{spell(a)}" if a == b else f"{spell(a)} to {spell(b)}" for a, b in runs]
    return some(gaps)


def _in_words(days: Collection[Day]) -> str:
    return ", ".join(
        ranges(numbers, spell) for numbers, spell in _numbered_and_dated(days) if numbers
    )


def _numbered_and_dated(
    days: Collection[Day | None],
) -> list[tuple[list[int], Callable[[int], Day]]]:
    """Return the numbered days and the dated days, each as sorted numbers and their way back."""
    return [
        (sorted(day for day in days if isinstance(day, int)), int),
        (sorted(day.toordinal() for day in days if isinstance(day, date)), date.fromordinal),
    ]
