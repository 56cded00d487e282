"""Which split a file belongs to, and the name that the split is published under."""

import re
from collections.abc import Collection, Mapping

from shardmill._errors import SourceError, UsageError
from shardmill.store.names import natural_order

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_USUAL_ORDER = ("train", "validation", "test")


def standard_name(name: str) -> str:
    return _SPELLINGS.get(name.lower(), name)


def split_named_in(path: str) -> str | None:
    """The split that a word of the path names; the innermost segment decides."""
    for segment in reversed(path.lower().split("/")):
        for word in re.findall("[a-z]+", segment):
            if word in _SPELLINGS:
                return _SPELLINGS[word]
    return None


def split_order(split: str) -> tuple[int, object]:
    rank = _USUAL_ORDER.index(split) if split in _USUAL_ORDER else len(_USUAL_ORDER)
    return rank, natural_order(split)


def map_splits(
    found: Collection[str], stored: Mapping[str, str], asked: Mapping[str, str]
) -> dict[str, str]:
    """Source split to published split. Two splits merge only if the user named both."""
    asked = {standard_name(old): new for old, new in asked.items()}
    mapping = {**stored, **asked}
    for old in asked.keys() - {*found, *stored}:
        raise UsageError(
            f"--split names {old!r}, but the source's splits are: "
            f"{', '.join(sorted(found, key=split_order))}. Name one of those."
        )
    has_test = "test" in found or "test" in mapping.values()
    for split in found:
        mapping.setdefault(split, "test" if split == "validation" and not has_test else split)

    for target in set(mapping.values()):
        merged = sorted((old for old in mapping if mapping[old] == target), key=split_order)
        agreed = asked.keys() >= {*merged} or all(stored.get(old) == target for old in merged)
        if len(merged) > 1 and not agreed:
            moved = next(old for old in merged if old != target)
            both = " ".join(f"--split {old}={target}" for old in merged)
            raise SourceError(
                f"The splits {' and '.join(merged)} would both be published as {target}. "
                f"Keep them apart with --split {moved}={moved}, or merge them with {both}."
            )
    return dict(sorted(mapping.items()))
