"""Which Criteo files a source has, in which form, and their splits."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from shardmill._errors import SourceError, UsageError
from shardmill._words import ranges, some
from shardmill.storage.base import FileInfo, Storage
from shardmill.store import filenames
from shardmill.tasks.clicks import binaries, logs
from shardmill.tasks.clicks.declared import REQUIRED_KEYS
from shardmill.tasks.clicks.dialect import is_wide, sniff
from shardmill.tasks.clicks.rules import Reader
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import Source, SourceShard
from shardmill.tasks.sources.splits import (
    SPLIT_NAME,
    default_split,
    refuse_variants,
    split_named_in,
)

SPLIT_FILES = ("label.bin", "dense.bin", "category.bin")
_ARRAYS = ("labels", "dense", "sparse")

_ARRAY = re.compile(rf"(.+)_({'|'.join(_ARRAYS)})\.npy")
_DAY = re.compile(r"(?<![a-z])day[-_]?([0-9]{1,9})(?!-?[0-9])", re.IGNORECASE)
_MAY_BE_TEXT = re.compile(
    r"[^.]*(\.[^.]*)*\.(txt|tsv|csv|log|dat|c[0-9]{3})(\.gz)?|[^.]*(\.gz)?", re.IGNORECASE
)
_SURELY_A_LOG = re.compile(
    r"day[-_]?[0-9]+(\.(txt|tsv|csv))?(\.(gz|bz2|zst|xz|zip))?", re.IGNORECASE
)
_NO_DATA = re.compile(
    r"(?i)(readme|licen[cs]e|(md5|sha[0-9]*)sums|vocabulary).*|.*\.(md|json|ya?ml|py|sh|md5|sha[0-9]+|crc)"
)
_MOST_SNIFFED = 50


class Form(NamedTuple):
    name: str
    open: Callable[[Storage, SourceShard, Options], Reader]
    options: tuple[str, ...]  # Those of RAW_OPTIONS that apply.


RAW_OPTIONS = ("ids", "modulo", "dense_missing", "dense_add", "clip_dense")
SPLIT = Form("split binaries", binaries.open_split, ("clip_dense",))
RECORDS = Form("160-byte records", binaries.open_records, ("clip_dense",))
ARRAYS = Form(".npy days", binaries.open_arrays, ("ids", "modulo"))
LOGS = Form("click logs", logs.open_log, RAW_OPTIONS)


def keys_by_form(source: Source) -> dict[Form, list[str]]:
    found = defaultdict(list)
    for key in source.files:
        name = posixpath.basename(key)
        if name in SPLIT_FILES:
            found[SPLIT].append(key)
        elif name.endswith(".bin") and (source.is_one_file or _names_data(name)):
            found[RECORDS].append(key)
        elif _ARRAY.fullmatch(name):
            found[ARRAYS].append(key)
    if SPLIT in found:  # The script that splits them leaves the records beside its output.
        found.pop(RECORDS, None)
    if text := _log_keys(source, may_sniff=not found):
        found[LOGS] = text
    return found


def _names_data(name: str) -> bool:
    return bool(split_named_in(name) or _DAY.search(name))


def _log_keys(source: Source, *, may_sniff: bool) -> list[str]:
    """A file that is named like a log counts as one, so that a damaged one is never passed over."""
    names = {key: posixpath.basename(key) for key in source.files}
    logs_found = {key for key, name in names.items() if _SURELY_A_LOG.fullmatch(name)}
    if may_sniff and not any(key.lower().endswith(".parquet") for key in names):
        alike = defaultdict(list)
        for key in _text_keys(source):
            alike[re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "#", names[key])].append(key)
        for sniffed, keys in enumerate(alike.values()):
            if sniffed >= _MOST_SNIFFED and not logs_found:
                break  # They are something else, such as a caption beside each image.
            if logs_found.intersection(keys) or any(_is_log(source, key) for key in keys[:3]):
                logs_found.update(keys)
        if logs_found:
            logs_found.update(
                key for key in _text_keys(source) if _is_named_for_a_split(names[key])
            )
    return [key for key in names if key in logs_found]


def _text_keys(source: Source) -> list[str]:
    keys = source.files
    return [k for k in keys if source.is_one_file or _MAY_BE_TEXT.fullmatch(posixpath.basename(k))]


def _is_named_for_a_split(name: str) -> bool:
    stem = name.partition(".")[0]
    return stem.isalpha() and split_named_in(stem) is not None


def _is_log(source: Source, key: str) -> bool:
    with suppress(SourceError):
        lines = logs.Text.open(source.storage, source.files[key]).first_lines()
        # Prose has commas too, but not as many in every line.
        return is_wide(lines) and not any("\0" in line for line in lines[:2]) and _is_table(lines)
    return False


def _is_table(lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()][-20:]
    return 2 * sum(is_wide([line]) for line in filled) >= len(filled)


def explain_text(source: Source) -> None:
    """Raise what is wrong with text that was meant as data, but is no click log."""
    for key in _text_keys(source):
        if source.is_one_file or _is_named_for_a_split(posixpath.basename(key)):
            text = logs.Text.open(source.storage, source.files[key])
            sniff(text.url, text.first_lines())


def find_shards(source: Source, options: Options) -> list[SourceShard]:
    found = keys_by_form(source)
    if len(found) > 1:
        forms = " and ".join(f"{form.name} ({keys[0]})" for form, keys in found.items())
        raise SourceError(
            f"{source.location} holds {forms}, which may be the same rows twice. "
            "Give a folder, or a quoted pattern such as 'day_*.gz', that holds only one."
        )
    [(form, keys)] = found.items()
    options.refuse_for(form.name, *(name for name in RAW_OPTIONS if name not in form.options))
    files = _files_by_shard(source, form, keys)
    splits = _splits_by_day(source, files, options) or _splits_by_name(source, form, files)
    folders = (name if form is SPLIT else posixpath.dirname(name) for name in splits)
    refuse_variants(source, zip(folders, splits.values(), strict=True))
    _refuse_twins(source, splits)
    # Split binaries are often left beside what they were made from.
    for key in () if form is SPLIT else passed_over(source, files.values()):
        if _names_data(posixpath.basename(key)):
            raise SourceError(
                f"{source.url(key)} is named like data, but is damaged or is not one of the "
                f"{form.name} beside it. Copy it again, unpack, rename or remove it, or give a "
                "quoted pattern that leaves it out."
            )
    return [SourceShard(name or ".", splits[name], files[name], details=form) for name in splits]


def passed_over(source: Source, used: Iterable[Iterable[FileInfo]]) -> list[str]:
    keys = {file.key for files in used for file in files}
    return [
        k for k in source.files if k not in keys and not _NO_DATA.fullmatch(posixpath.basename(k))
    ]


def notes(source: Source, shards: list[SourceShard], options: Options) -> list[str]:
    is_picked = options.train is not None or options.test is not None
    unused = passed_over(source, (shard.files for shard in shards))
    unused = [key for key in unused if not (is_picked and _day_of(key) is not None)]
    return [f"Passed over {some(unused)}."] if unused else []


def _files_by_shard(source: Source, form: Form, keys: list[str]) -> dict[str, tuple[FileInfo, ...]]:
    if form is SPLIT:
        return {
            folder: (
                *_required(source, [posixpath.join(folder, name) for name in SPLIT_FILES]),
                _required_metadata(source, folder),
            )
            for folder in dict.fromkeys(map(posixpath.dirname, keys))
        }
    if form is ARRAYS:
        days = dict.fromkeys(key.rpartition("_")[0] for key in keys)
        return {day: _required(source, [f"{day}_{name}.npy" for name in _ARRAYS]) for day in days}
    beside = {
        key: _metadata(source, posixpath.dirname(key)) if form is RECORDS else None for key in keys
    }
    return {key: (source.files[key], *filter(None, [beside[key]])) for key in keys}


def _required(source: Source, keys: list[str]) -> tuple[FileInfo, ...]:
    if source.is_one_file:
        raise SourceError(f"Three files belong together here. Give their folder: {source.url()}")
    for key in keys:
        if key not in source.files:
            names = ", ".join(map(posixpath.basename, keys))
            raise SourceError(f"{source.url(key)} is missing. It takes {names}: copy it again.")
    return tuple(source.files[key] for key in keys)


def _metadata(source: Source, folder: str) -> FileInfo | None:
    parent = posixpath.dirname(folder)
    places = (folder, posixpath.join(parent, "train"), parent)
    return next(
        filter(None, (source.find(posixpath.join(p, filenames.METADATA)) for p in places)), None
    )


def _required_metadata(source: Source, folder: str) -> FileInfo:
    if file := _metadata(source, folder):
        return file
    raise SourceError(
        f"{source.url(posixpath.join(folder, filenames.METADATA))} is missing, so the binaries' "
        f"types are unknown. Copy it again, or write one with: {', '.join(REQUIRED_KEYS)}."
    )


def _day_of(name: str) -> int | None:
    found = _DAY.findall(name)
    return int(found[-1]) if found else None


def _splits_by_day(source: Source, names: Iterable[str], options: Options) -> dict[str, str] | None:
    if options.train is None and options.test is None:
        return None
    days = {name: day for name in names if (day := _day_of(name)) is not None}
    if not days:
        raise UsageError(
            f"--train and --test pick among day_0, day_1 and so on, and {source.location} has "
            "none. Leave them out."
        )
    test = options.test_days or frozenset()
    train = options.train_days or frozenset(days.values()) - test
    if missing := (train | test) - {*days.values()}:
        absent = ranges(sorted(day for day in missing if isinstance(day, int))) or min(missing)
        raise SourceError(
            f"{source.location} has no day {absent}; it has "
            f"{ranges(sorted({*days.values()}))}. Copy what is missing, or pick among those."
        )
    picked = dict.fromkeys(train, "train") | dict.fromkeys(test, "test")
    return {name: picked[day] for name, day in days.items() if day in picked}


def _splits_by_name(source: Source, form: Form, names: Iterable[str]) -> dict[str, str]:
    named = {name: split_named_in(name) for name in names}
    if not any(named.values()):
        return dict.fromkeys(named, default_split(source))
    splits = {}
    for name, split in named.items():
        splits[name] = split or (posixpath.basename(name) if form is SPLIT else "")
        if not SPLIT_NAME.fullmatch(splits[name]):
            raise SourceError(
                f"{source.url(name)} names no split, but other files do. Put train, validation "
                "or test in its name or its folder's, or move it out of the source."
            )
    return splits


def _refuse_twins(source: Source, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"(\.(txt|tsv|csv))?(\.gz)?$", "", name)
        if (twin := seen.setdefault(stem, name)) != name:
            raise SourceError(
                f"{source.url(twin)} and {name} are probably the same rows. Remove one, or give a "
                "quoted pattern such as 'day_*.gz'."
            )


def missing_days(shards: Iterable[SourceShard]) -> str:
    """Those between the first day and the last, in words."""
    days = sorted({day for shard in shards if (day := _day_of(shard.name)) is not None})
    gaps = [(a + 1, b - 1) for a, b in pairwise(days) if b > a + 1]
    return some([f"{a}" if a == b else f"{a} to {b}" for a, b in gaps])
