"""Lengths of time, as people write them."""

import re
from contextlib import suppress
from datetime import timedelta

from shardmill._errors import UsageError

Duration = str | timedelta

_LONGEST = timedelta(days=36_500)


def parse_duration(value: Duration, name: str) -> timedelta:
    """Parse a time such as "1d 12h". A bare number is refused: 7 could be days or seconds."""
    import durationpy  # A loader-only install imports this module, but lacks the library.

    with suppress(ValueError):
        text = re.sub(r"(?<![0-9]) | (?![0-9])", "", str(value).strip())
        length = value if isinstance(value, timedelta) else durationpy.from_str(text)
        if timedelta(0) <= length <= _LONGEST:
            return length
    raise UsageError(f"{name} is {value!r}. Give a time such as 30s, 15m, 12h or 7d.")


def duration_text(length: timedelta) -> str:
    """Write a time in the largest unit that holds it a whole number of times."""
    seconds = round(length.total_seconds())
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds and not seconds % size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
