"""The user's own figures for a source, from a file with the keys of metadata.json."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill.storage.locations import open_file
from shardmill.store import filenames
from shardmill.tasks.model.checks import Check, Table, each, equal, place
from shardmill.tasks.model.kind import Draft
from shardmill.tasks.model.metadata import describe, row_counts
from shardmill.tasks.model.plan import KindInfo, Output
from shardmill.tasks.sources.documents import read_json_object
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_names import standard_name

Path = tuple[str, ...]

_NOT_ABOUT_THE_SOURCE = ("format_version", "partitions")
_TOTAL = re.compile(r"total_(.+)_samples")
_BY_SPLIT = ("splits", "class_counts")


@dataclass(frozen=True)
class Expected:
    url: str
    fields: dict[str, Any]


def read_expected(kind: KindInfo, source: FileListing, location: str | None) -> Expected | None:
    known = ["kind", "splits", "total_train_samples", "total_test_samples", *kind.metadata_keys]
    if location is not None:
        storage, file = open_file(location)
    elif kind.expects_from_source and filenames.METADATA in source.files:
        storage, file = source.storage, source.files[filenames.METADATA]
    else:
        return None

    url, fields = storage.url(file.key), read_json_object(storage, file)
    usable = {key: value for key, value in fields.items() if key in known or _TOTAL.fullmatch(key)}
    if location is None:  # It may be there for another tool.
        return Expected(url, usable) if any(_leaves(usable)) else None
    for key in fields:
        if key not in usable and key not in _NOT_ABOUT_THE_SOURCE:
            close = get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use: {', '.join(known)}."
            raise SourceError(f"{url} has the unknown key {key!r}. {hint}")
    if not any(_leaves(usable)):
        raise SourceError(f"{url} expects nothing. Give it some of: {', '.join(known)}.")
    return Expected(url, usable)


def expectation_checks(draft: Draft, output: Output, name: str, expected: Expected) -> list[Check]:
    """Compare the incoming partition `name` with the figures that were expected of it."""
    split_map, partition = draft.plan.split_map, draft.plan.incoming[name].partition
    source_rows = dict.fromkeys(draft.plan.splits_of([partition]), 0)
    for shard in partition.shards:
        source_rows[split_map[shard.source_split]] += shard.rows
    manifest = output.manifest.filter(pc.field("partition") == name)
    published = dict(_leaves(describe(draft, [partition], manifest, output.stored)))
    in_source = dict(_leaves(row_counts(source_rows) | draft.inspector.source_counts(partition)))

    rows = []
    for written, value in _leaves(expected.fields):
        path = _under_published_names(written, source_rows, split_map)
        is_count = path[0] in _BY_SPLIT or _TOTAL.fullmatch(path[0])
        found = published.get(path, 0 if is_count else None)
        if is_count and type(value) is int:
            # The file may count the rejected rows or not.
            found = max(found or 0, min(value, in_source.get(path, 0)))
        key, wanted, found = _first_difference(".".join(written), value, found)
        rows.append({"key": key, "expected": _text(wanted), "found": _text(found)})
    return [
        Check(
            "matches_expected",
            Table.of("expected", rows),
            each(equal("expected", "found"), "differing figure(s)"),
            lambda row: (
                f"{place(name, row['key'])} should be {row['expected']}, but is {row['found']}. "
                f"The figure is from {expected.url}."
            ),
            "Check that the source is complete, or correct that file.",
        )
    ]


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    else:
        yield path, int(value) if isinstance(value, float) and value.is_integer() else value


def _under_published_names(
    path: Path, splits: Collection[str], split_map: Mapping[str, str]
) -> Path:
    """A file may say `validation` for the split that is published as `test`."""

    def published(split: str) -> str:
        return split if split in splits else split_map.get(standard_name(split), split)

    if total := _TOTAL.fullmatch(path[0]):
        return (f"total_{published(total[1])}_samples", *path[1:])
    if path[0] in _BY_SPLIT and len(path) > 1:
        return (path[0], published(path[1]), *path[2:])
    return path


def _first_difference(key: str, expected: Any, found: Any) -> tuple[str, Any, Any]:
    """Reduce two long lists to the first item in which they differ."""
    if not (isinstance(expected, list) and isinstance(found, list)):
        return key, expected, found
    for index, (left, right) in enumerate(zip(expected, found, strict=False)):
        if left != right:
            return f"{key}[{index}]", left, right
    return f"The length of {key}", len(expected), len(found)


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
