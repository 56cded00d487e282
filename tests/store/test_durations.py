from datetime import timedelta

import pytest

from shardmill import UsageError
from shardmill.store.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("0", 0), (0, 0), ("30s", 30), ("15m", 900), ("1.5h", 5400), ("2w", 1_209_600)],
        *[("1d12h", 129_600), (" 1 d 12 h ", 129_600), ("30m 1h", 5400), (timedelta(1), 86_400)],
    ],
)
def test_a_time_is_read_as_people_write_it(text, seconds):
    assert parse_duration(text, "It") == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "7", 7, "1M", "1 30m", "-1d", "1d later", "40000d", "9" * 400 + "d", timedelta(-1)]
)
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(UsageError, match="Give a time such as"):
        parse_duration(text, "It")
