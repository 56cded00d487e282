"""Lengths of time, as people write them."""

import re
from datetime import timedelta

from shardmill._errors import UsageError

Duration = str | timedelta

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_TERM = r"([0-9]{1,9}(?:\.[0-9]+)?) ?([wdhms]) ?"
_LONGEST = timedelta(days=36_500)


def parse_duration(value: Duration, name: str) -> timedelta:
    """Parse a time such as "1d 12h". A bare number is refused: 7 could be days or seconds."""
    seconds = -1.0
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif re.fullmatch(f"0|({_TERM})+", text := str(value).strip()):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    if not 0 <= seconds <= _LONGEST.total_seconds():
        raise UsageError(f"{name} is {value!r}. Give a time such as 30s, 15m, 12h or 7d.")
    return timedelta(seconds=seconds)


def duration_text(length: timedelta) -> str:
    seconds = round(length.total_seconds())
    unit = next((u for u in "dhm" if seconds and not seconds % _SECONDS[u]), "s")
    return f"{seconds // _SECONDS[unit]}{unit}"
