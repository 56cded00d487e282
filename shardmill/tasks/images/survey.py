"""What an image source says of itself: its columns, its labels and the files that it names."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._threads import ordered_map
from shardmill._words import some
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo
from shardmill.tasks.images import checks, classes, files, links
from shardmill.tasks.images.listing import ListingShard
from shardmill.tasks.images.parquet import ParquetShard
from shardmill.tasks.images.shards import UNLABELLED, Shard, ShardSurvey, read_labels
from shardmill.tasks.model.kind import Survey
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import Source, SourceShard
from shardmill.tasks.sources.splits import split_named_in

_NEVER_IMAGES = (".md", ".json", ".yaml", ".yml", ".txt", ".py", ".crc")


@dataclass(frozen=True)
class _Opened:
    shard: Shard
    paths: pa.Array | None
    links: Mapping[str, FileInfo]


def with_links(source: Source, shards: list[SourceShard], options: Options) -> list[SourceShard]:
    """The images that a shard names are part of its content, so they are found before hashing."""
    names = {shard.name for shard in shards}
    others = (key for key in (*source.files, *(f.key for f in source.hidden)) if key not in names)
    if not source.is_selection and all(key.lower().endswith(_NEVER_IMAGES) for key in others):
        return shards  # Which spares a publish with nothing to do from reading every footer.

    def linked(shard: SourceShard) -> SourceShard:
        opened = _open(source, shard, options)
        found = sorted(set(opened.links.values()), key=lambda file: file.key)
        return SourceShard(shard.name, shard.split, shard.files, tuple(found), opened)

    return list(ordered_map(linked, shards, source.storage.concurrency))


def _open(source: Source, shard: SourceShard, options: Options) -> _Opened:
    form = ListingShard if files.is_listing(shard.name) else ParquetShard
    opened = form(source.storage, shard.files[0], options)
    paths = opened.paths()
    named = [] if paths is None else paths.drop_null().to_pylist()
    return _Opened(opened, paths, links.resolve(source, shard.name, named))


def survey(source: Source, shards: list[SourceShard], options: Options) -> Survey:
    def look(shard: SourceShard) -> ShardSurvey:
        opened = shard.details or _open(source, shard, options)
        found, url = opened.shard, source.url(shard.name)
        labels, names = read_labels(url, found.columns.label, found.label_cells())
        return ShardSurvey(
            source.storage, shard.files[0], found, labels, names, opened.paths, opened.links
        )

    surveys = ordered_map(look, shards, source.storage.concurrency)
    found = {shard.name: item for shard, item in zip(shards, surveys, strict=True)}
    if any(item.label_names for item in found.values()):
        for shard in shards:
            item = found[shard.name]
            if isinstance(item.shard, ListingShard) and item.label_names is None:
                item.shard.read_labels_as(text=True)
                found[shard.name] = look(
                    replace(shard, details=_Opened(item.shard, item.paths, item.links))
                )
    _check_one_column(source, found)
    notes = [*_notes(shards, found), *_passed_over(source, shards)]
    by_number, by_name = Counter[tuple[Any, ...]](), Counter[tuple[Any, ...]]()
    for shard in shards:
        names = found[shard.name].label_names
        labels, counts = np.unique(found[shard.name].labels, return_counts=True)
        for label, rows in zip(labels.tolist(), counts.tolist(), strict=True):
            if names is None or label == UNLABELLED:
                by_number[shard.split, label] += rows
            else:
                by_name[shard.split, names[label]] += rows
    splits = [shard.split for shard in shards]
    return Survey(
        bounds={name: item.shard.bounds() for name, item in found.items()},
        facts={
            "class_names": classes.longest(item.columns.class_names for item in found.values()),
            "label_counts": classes.nested(by_number, splits),
            "name_counts": classes.nested(by_name, splits),
            "captioned": any(item.columns.text is not None for item in found.values()),
        },
        checks=[*files.series_checks(source, found), *checks.label_checks(source, found)],
        details=found,
        notes=notes,
        readings={name: "text labels" for name, item in found.items() if item.label_names},
    )


def _notes(shards: list[SourceShard], found: Mapping[str, ShardSurvey]) -> list[str]:
    """Raise for a shard that has neither labels nor captions, unless that is plainly meant."""
    columns = {shard.name: found[shard.name].columns for shard in shards}
    labelled = {shard.split for shard in shards if columns[shard.name].label is not None}
    bare = [shard for shard in shards if columns[shard.name].absence]
    for shard in bare:
        # A test split often lacks the column. A part of a split, or of train, does not.
        is_held_out = labelled and shard.split not in labelled | {"train"}
        is_only_images = len(bare) == len(shards) and not columns[shard.name].has_candidates
        if not (is_held_out or is_only_images):
            raise SourceError(columns[shard.name].absence)
    notes = []
    if bare:
        names = some([shard.name for shard in bare])
        notes.append(f"There is no label column in {names}, so those rows are unlabelled.")
    notes += dict.fromkeys(note for item in columns.values() for note in item.notes)
    if unsplit := [n for n, c in columns.items() if c.has_split_column and not split_named_in(n)]:
        notes.append(
            f"The split column of {some(unsplit)} is not read, so all its rows are in one split. "
            "To keep splits apart, write a file for each, named for it."
        )
    labels = {name for item in found.values() for name in item.label_names or ()}
    words = sorted(name for name in labels if not name.isdecimal())
    if 0 < len(words) < len(labels):
        notes.append(
            f"Some labels are numbers and some are not ({some(words, shown=3)}), so all "
            "are class names, and their numbers are those of metadata.json's class_names."
        )
    return notes


def _check_one_column(source: Source, found: Mapping[str, ShardSurvey]) -> None:
    labels = {name: item.columns.label for name, item in found.items() if item.columns.label}
    shard_with = {column_name(label).removesuffix("s"): name for name, label in labels.items()}
    if len(shard_with) > 1:
        first, second, *_ = shard_with.values()
        raise SourceError(
            f"{source.url(first)} has its labels in {labels[first]}, but {second} in "
            f"{labels[second]}, so they may be other classes. Give the columns one name."
        )


def _passed_over(source: Source, shards: list[SourceShard]) -> list[str]:
    names = {shard.name for shard in shards}
    others = [key for key in source.files if files.is_listing(key) and key not in names]
    told = f"Passed over {some(others)}, with no image_path in the header."
    return [told] if others and files.is_listing(shards[0].name) else []
