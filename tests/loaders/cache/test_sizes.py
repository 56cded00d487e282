import math

import pytest

from shardmill import UsageError
from shardmill.loaders.cache.sizes import parse_size


def test_sizes_may_be_text():
    assert [*map(parse_size, (5, 2e9, "1.5 GB", "2KiB", "700"))] == [5, 2e9, 1.5e9, 2048, 700]
    with pytest.raises(UsageError, match="50GB"):
        parse_size("lots")


@pytest.mark.parametrize(
    ("text", "size"), [("50G", 50 * 10**9), ("2ki", 2048), (" 3 tb ", 3 * 10**12), ("9B", 9)]
)
def test_the_b_and_the_letter_case_are_optional(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "size",
    ["1,000MB", "10/cache", "2024-runs", "1e9", "5 GB each", "", "0", -1, math.inf, math.nan],
)
def test_what_only_starts_like_a_size_is_refused(size):
    with pytest.raises(UsageError, match="cache_limit is"):
        parse_size(size)
