"""Decide which split a file belongs to, and the name under which that split is published."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill.storage.names import natural_order
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.series import series_place

SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PIECE = re.compile(r"^(.+=).*|^(day|hour|part|shard|batch|chunk|train|test|)[-_]?[0-9][-_0-9]*$")
_USUAL_ORDER = ("train", "validation", "test")


class AbsentSplitError(UsageError):
    """An option names a split that the source lacks: a mistake, or it has not arrived yet."""


def standard_name(name: str) -> str:
    return _SPELLINGS.get(name.lower(), name)


def split_named_in(path: str) -> str | None:
    """Return the split that a word of the path names. The innermost segment decides."""
    for segment in reversed(path.lower().split("/")):
        words = {word for word in re.findall("[a-z]+", segment) if word in _SPELLINGS}
        named = {_SPELLINGS[word] for word in words - {"dev"} or words}  # "dev" means many things.
        if len(named) > 1:
            raise SourceError(f"{path} names the splits {' and '.join(sorted(named))}. Rename it.")
        if named:
            return named.pop()
    return None


def is_split_name(name: str) -> bool:
    return name.lower() in _SPELLINGS


def assign_splits(
    listing: FileListing, names: Collection[str], *, are_folders: bool = False
) -> dict[str, str]:
    """Map each file or folder to the split that its path names. If one names a split, all must."""
    series = {name: place.series for name in names if (place := series_place(name))}
    named = {name: split_named_in(name) for name in names}
    if not any(named.values()) and len({*map(posixpath.basename, series.values())}) <= 1:
        return dict.fromkeys(names, _default_split(listing))
    # `train_extra` beside `train` is a split of its own, as is a series with no usual name.
    siblings = Counter(
        (posixpath.dirname(name), split_named_in(name)) for name in {*series.values()}
    )
    for name, split in named.items():
        folder = posixpath.dirname(name)
        if name in series and (split is None or siblings[folder, split] > 1):
            named[name] = split_named_in(folder) or standard_name(posixpath.basename(series[name]))
        elif split is None and are_folders:
            named[name] = posixpath.basename(name)
    splits = {name: split or "" for name, split in named.items()}
    for name in (name for name, split in splits.items() if not SPLIT_NAME.fullmatch(split)):
        raise SourceError(
            f"{listing.url(name)} names no split, but other files do. Put train, validation "
            "or test in its name or its folder's, or move it out of the source."
        )
    return splits


def _default_split(source: FileListing) -> str:
    """Files that name no split are `train`, unless the source is itself a split's folder."""
    folder = source.url().rpartition("/")[2].lower()
    return "train" if folder == "dev" else _SPELLINGS.get(folder, "train")


def refuse_variants(source: FileListing, splits_by_folder: Iterable[tuple[str, str]]) -> None:
    """`en/train` and `fr/train` are two datasets; `train/day=1` and `train/day=2` are one."""
    seen: dict[str, tuple[list[str], str]] = {}
    for folder, split in splits_by_folder:
        shape = [_PIECE.sub(r"\1\2*", segment) for segment in folder.split("/")]
        first_shape, first = seen.setdefault(split, (shape, folder))
        if shape != first_shape:
            raise SourceError(
                f"{source.url()} has {split} files in two places, {first or '.'} and "
                f"{folder or '.'}, which may be two datasets. Give the one that you want as the "
                f"source, or publish each as a {option('partition')}."
            )


def split_order(split: str) -> tuple[int, object]:
    rank = _USUAL_ORDER.index(split) if split in _USUAL_ORDER else len(_USUAL_ORDER)
    return rank, natural_order(split)


def map_splits(
    found: Collection[str], stored: Mapping[str, str], asked: Mapping[str, str]
) -> dict[str, str]:
    """Map each source split to its published name. Two merge only if the user named both."""
    asked = {standard_name(old): new for old, new in asked.items()}
    mapping = {**stored, **asked}
    for old in asked.keys() - {*found, *stored}:
        raise AbsentSplitError(
            f"{option('split')} names {old!r}, but the source's splits are: "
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
            apart = option("split", {moved: moved})
            both = option("split", dict.fromkeys(merged, target))
            raise SourceError(
                f"The splits {' and '.join(merged)} would both be published as {target}. "
                f"Keep them apart with {apart}, or merge them with {both}."
            )
    return dict(sorted(mapping.items()))
