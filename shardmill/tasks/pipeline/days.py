"""Days, and the locations that hold `{date}`."""

import re
from dataclasses import replace
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.storage.locations import open_storage
from shardmill.tasks.options import Options

_PLACEHOLDER = re.compile(r"\{date(?::([^{}]+))?\}")
_MOST_DAYS = 10_000


def is_dated(location: str) -> bool:
    return bool(_PLACEHOLDER.search(location))


def on_day(location: str, day: date) -> str:
    """`{date}` becomes 2026-01-31, and `{date:%Y/%m/%d}` follows its format."""
    return _PLACEHOLDER.sub(lambda found: f"{day:{found[1] or ''}}", location)


def check_dated(source: str, options: Options) -> None:
    """Each day must have a place of its own, or one day's rows would be published as several."""
    open_storage(source)  # A secret in it is refused before a message repeats it.
    days = [date(2024, 1, 1) + timedelta(number) for number in range(2 * 366)]
    if len({on_day(source, day) for day in days}) < len(days):
        lacks = "the year, month or day in its {date:FORMAT}" if is_dated(source) else "{date}"
        raise UsageError(
            f"The source {source} lacks {lacks}, so it does not differ from day to day. "
            "Put {date} in it, or a format of the whole date such as {date:%Y/%m/%d}."
        )
    if options.partition is not None:
        raise UsageError("With {date} in the source, each day is its own partition. Name no other.")


def options_on(day: date, options: Options) -> Options:
    expect = options.expect and on_day(options.expect, day)
    return replace(options, partition=day.isoformat(), expect=expect)


def parse_day(value: date | str, name: str) -> date:
    if isinstance(value, date):
        return date(value.year, value.month, value.day)  # A datetime is a date too.
    try:
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
            return date.fromisoformat(value)
    except (ValueError, TypeError):
        pass
    raise UsageError(f"{name} is {value!r}. Give a day as YYYY-MM-DD, such as 2026-01-31.")


def days_between(start: date | str, end: date | str) -> list[date]:
    first, last = parse_day(start, option("start")), parse_day(end, option("end"))
    if last < first:
        raise UsageError(f"The range ends on {last}, before it starts on {first}. Swap the two.")
    if (count := (last - first).days + 1) > _MOST_DAYS:
        raise UsageError(
            f"{first} to {last} is {count:,} days. Check the years, or backfill "
            f"{_MOST_DAYS:,} days at a time."
        )
    return [first + timedelta(days) for days in range(count)]


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UsageError(
            f"{name!r} is not a time zone. Give a name such as UTC or Europe/Berlin."
        ) from None


def scheduled_day(scheduled: datetime, zone: str, lag_days: int) -> date:
    # Calendar days: 24 hours would miss or repeat one when the clocks change.
    return scheduled.astimezone(time_zone(zone)).date() - timedelta(lag_days)
