"""Which fields of a dataset's samples are batched as lists, whatever one batch happens to hold."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

# What the list holds: arrays that differ only in length, bytes, or anything else, None included.
Items = Literal["arrays", "bytes", "objects"]

# Maps a field's keys to its items. A field of a nested dict has several keys.
Listed = Mapping[tuple[Any, ...], Items]


def listed_within(listed: Listed, key: Any) -> Listed:
    """Return the part that is about one value of a dict. Its key `()` means the whole value."""
    return {keys[1:]: items for keys, items in listed.items() if keys[:1] == (key,)}


def listed_in_any(sources: Iterable[Listed | None]) -> Listed | None:
    """A field of joined datasets is a list if it is one in any of them."""
    if not (known := [listed for listed in sources if listed is not None]):
        return None
    joined: dict[tuple[Any, ...], Items] = {}
    for listed in known:
        for keys, items in listed.items():
            joined[keys] = items if joined.get(keys, items) == items else "objects"
    return joined
