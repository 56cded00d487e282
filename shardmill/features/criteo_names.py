"""Finding Criteo's columns by name: two numbered series, such as I1 to I13 and C1 to C26."""

import re
from collections import defaultdict
from collections.abc import Sequence

CRITEO_DENSE, CRITEO_IDS = 13, 26

_NUMBERED = re.compile(r"(.*?)([0-9]{1,3})")


def feature_places(header: Sequence[str]) -> list[int] | None:
    """Return where the dense columns are and then the ids, or None if a series is not whole."""
    by_size = series_by_size(header)
    series = [by_size.get(size, []) for size in (CRITEO_DENSE, CRITEO_IDS)]
    return [at for members in series for _, at in members] if all(map(_counts_up, series)) else None


def series_by_size(header: Sequence[str]) -> dict[int, list[tuple[int, int]]]:
    """Group the names that differ only in a last number, each as that number and its column."""
    series = defaultdict(list)
    for at, name in enumerate(header):
        if numbered := _NUMBERED.fullmatch(name):
            series[numbered[1]].append((int(numbered[2]), at))
    return {len(members): sorted(members) for members in series.values()}


def _counts_up(members: list[tuple[int, int]]) -> bool:
    return bool(members) and [n - members[0][0] for n, _ in members] == [*range(len(members))]
