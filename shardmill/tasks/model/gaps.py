"""The days of a backfill's range that are not published, and which day an error is about."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date

from shardmill._errors import ShardmillError, SourceError
from shardmill._words import count, ranges

INCOMPLETE = "Incomplete"  # The verdict of the report and the summary, and the run's state.
RANGE_IS_COMPLETE = "range_is_complete"


def is_day(partition: str) -> bool:
    return bool(re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", partition))


def runs_of(days: Iterable[str]) -> str:
    """Join days such as 2026-01-31 into ranges."""
    return ranges(sorted(date.fromisoformat(day).toordinal() for day in days), date.fromordinal)


def gaps_text(missing: Iterable[str], damaged: Iterable[str]) -> str:
    """Name the days, as in "1 day is missing: 2026-01-03." The text is empty if there are none."""
    return " ".join(
        f"{count(len(days), 'day is', 'days are')} {state}: {runs_of(days)}."
        for state, days in (("missing", [*missing]), ("damaged", [*damaged]))
        if days
    )


@dataclass(frozen=True)
class Gaps:
    """Each field maps a day to the reason."""

    missing: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)

    @property
    def reasons(self) -> dict[str, str]:
        return self.damaged | self.missing

    @property
    def text(self) -> str:
        return gaps_text(self.missing, self.damaged)


def blame(error: ShardmillError, reasons: Mapping[str, str]) -> ShardmillError:
    """Record on `error` the partitions that caused it. The record survives a trip from Dask."""
    vars(error)["_blamed"] = dict(reasons)
    return error


def blamed(error: ShardmillError) -> dict[str, str]:
    """Map each partition that is known to have caused `error` to the reason."""
    return dict(vars(error).get("_blamed", {}))


@contextmanager
def blaming(partition: str) -> Iterator[None]:
    """Blame `partition` for a `SourceError` in this block."""
    try:
        yield
    except SourceError as error:
        blame(error, {partition: str(error)})
        raise
