"""Decide which split a file belongs to, and the name under which that split is published."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.formats.delimited import column_name
from shardmill.storage.names import natural_order
from shardmill.tasks.sources.hive import folder_columns
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.series import series_place
from shardmill.tasks.sources.split_names import (
    SPLIT_NAME,
    is_split_name,
    mentions,
    set_name,
    split_in_column,
    split_named_in,
    standard_name,
)

_PIECE = re.compile(r"^(.+=).*|^(day|hour|part|shard|batch|chunk|train|test|)[-_]?[0-9][-_0-9]*$")
# A `key=value` folder is a column like any other, unless its key says that it tells sets apart.
_KEY_OF_SETS = re.compile(r"(?i)split|set$|fold|phase|stage|hold_?out|held_?out|eval")
_USUAL_ORDER = ("train", "validation", "test")


class AbsentSplitError(UsageError):
    """An option names a split that the source lacks: a mistake, or it has not arrived yet."""


class Assignment(NamedTuple):
    splits: dict[str, str]
    notes: list[str]


def assign_splits(
    listing: FileListing,
    names: Collection[str],
    *,
    are_folders: bool,
    split_from: str | None,
    label_column: str | None,
) -> Assignment:
    """Map each file or folder to the split that its path names. If one names a split, all must."""
    series = {name: place.series for name in names if (place := series_place(name))}
    chosen = {name: _choose(listing, name, split_from, label_column) for name in names}
    named = {name: split for name, (split, _) in chosen.items()}
    if not any(named.values()) and len({*map(posixpath.basename, series.values())}) <= 1:
        named = dict.fromkeys(names, _split_of_source(listing) or "train")
    else:
        # `train_extra` beside `train` is a split of its own, as is a series with no usual name.
        siblings = Counter(
            (posixpath.dirname(name), split_named_in(name)) for name in {*series.values()}
        )
        for name, split in named.items():
            folder = posixpath.dirname(name)
            if name in series and (split is None or siblings[folder, split] > 1):
                own = standard_name(posixpath.basename(series[name]))
                named[name] = split_named_in(folder) or own
            elif split is None and are_folders:
                named[name] = posixpath.basename(name)
    splits = {name: split or "" for name, split in named.items()}
    for name in (name for name, split in splits.items() if not SPLIT_NAME.fullmatch(split)):
        raise SourceError(
            f"{listing.url(name)} names no split, but other files do. Put train, validation "
            f"or test in its name or its folder's, or give {option('exclude', [name])}."
        )
    notes = _merged_sets(splits, label_column)
    if doubted := [f"{name} as {splits[name]}" for name, (_, doubt) in chosen.items() if doubt]:
        notes.append(
            f"A folder and a name inside it disagree on the split. Took {some(doubted)}. "
            f"{_either_end()} chooses, and ends this note."
        )
    return Assignment(splits, notes)


def _choose(
    listing: FileListing, path: str, split_from: str | None, label_column: str | None
) -> tuple[str | None, bool]:
    """Return the path's split, and whether part of the path says otherwise."""
    found = mentions(path, label_column)
    single = [mention for mention in found if len(mention.splits) == 1]
    if not found or (single and split_from == "folder"):
        return (single[0].split if found else None), False
    if len(found[-1].splits) > 1:
        return split_named_in(path), False  # It raises.
    if split_from == "file" or len({mention.split for mention in single}) == 1:
        own = single[-1].split
        return own, not split_from and _split_of_source(listing) not in (None, own)
    plain = {mention.split for mention in single if mention.is_plain}
    if len(plain) != 1:
        both = " and ".join(f"{mention.split} ({mention.segment})" for mention in single)
        raise SourceError(f"{listing.url(path)} names the splits {both}. Give {_either_end()}.")
    return plain.pop(), True


def _either_end() -> str:
    return f"{option('split_from', 'folder')} or {option('split_from', 'file')}"


def _split_of_source(listing: FileListing) -> str | None:
    """Return the split whose folder the source itself is."""
    folder = listing.url().rpartition("/")[2]
    is_named = any(mention.is_plain for mention in mentions(folder))
    return split_named_in(folder) if is_named else None


def _merged_sets(splits: Mapping[str, str], label_column: str | None) -> list[str]:
    """Remark on each split whose files have names that differ in more than their numbers."""
    sets: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for path, split in splits.items():
        *folders, name = path.split("/")
        naming = [m for m in mentions(path, label_column) if split in m.splits]
        name = next(
            (m.segment for m in naming if m.is_plain), naming[-1].segment if naming else name
        )
        keyed = (f for f in folders if any(map(_KEY_OF_SETS.search, folder_columns(f))))
        sets[split].setdefault((set_name(name), *keyed), path)
    return [
        f"{some([*found.values()])} are named like different sets, and are all in {split}. Publish "
        f"a set that must stay apart as a {option('partition')}, with {option('as_split')}. "
        f"{option('split_column')} takes the splits from key=value folders."
        for split, found in sets.items()
        if len(found) > 1
    ]


def split_by_folder(listing: FileListing, folder: str, column: str) -> str | None:
    """Return the split that a `column=value` folder gives, if the path has one."""
    for key, value in folder_columns(folder).items():
        if column_name(key) == column_name(column):
            return checked_split(listing.url(folder), column, value)
    return None


def checked_split(url: str, column: str, value: object) -> str:
    split = split_in_column(column, "" if value is None else str(value))
    if not SPLIT_NAME.fullmatch(split):
        raise SourceError(
            f"{url} has {'no value' if value in (None, '') else repr(value)} in {column}, which "
            f"names no split. Write names of letters, digits, _ and -, or choose another "
            f"{option('split_column')}."
        )
    return split


def refuse_variants(source: FileListing, splits_by_folder: Iterable[tuple[str, str]]) -> None:
    """`en/train` and `fr/train` are two datasets; `train/day=1` and `train/day=2` are one."""
    seen: dict[tuple[str, ...], tuple[list[str], str]] = {}
    for folder, split in splits_by_folder:
        shape = [_PIECE.sub(r"\1\2*", segment) for segment in folder.split("/")]
        # If an option puts the folders `train` and `test` in one split, they are still one dataset.
        named = (standard_name(name) for name in folder.split("/") if is_split_name(name))
        first_shape, first = seen.setdefault((split, next(named, split)), (shape, folder))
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
