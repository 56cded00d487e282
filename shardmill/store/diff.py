"""What differs between two versions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from shardmill._words import figure
from shardmill.storage.locations import Location
from shardmill.storage.names import natural_order
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.records import Build, Shard, digest
from shardmill.store.versions import Version, open_version

_DATA_SETTINGS = ("dense_log", "vocab_sizes")  # In metadata.json.


@dataclass(frozen=True)
class Difference:
    """One thing that differs between two versions.

    Attributes:
        topic: "rows", "classes", "partitions", "shards" or "settings". For images also "added",
            "removed" and "relabelled", where `name` is an image's id and the values are its label.
        name: What differs, such as a split's or a setting's name.
        old: Its value in the old version, or None if that version lacks it.
        new: Its value in the new version, or None if that version lacks it.
    """

    topic: str
    name: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Outline:
    """The parts of a version that `diff` compares."""

    build: Build
    metadata: Mapping[str, Any]
    rejected: int

    @classmethod
    def of(cls, version: Version) -> "Outline":
        return cls(version.build, version.metadata, len(version.table(filenames.REJECTED, ["row"])))


def diff(old: Location, new: Location) -> tuple[Difference, ...]:
    """Compare two versions, of one dataset or of two. No data file is read.

    Args:
        old: `DATASET@REF`, or just `DATASET` for its latest version.
        new: The version to compare it with, written the same way.

    Returns:
        The differences, grouped by topic. There are none if the versions are alike.

    Raises:
        DatasetError: A version does not exist or is damaged.

    Example:
        >>> shardmill.diff("s3://bucket/photos@6", "s3://bucket/photos@7")[0]
        Difference(topic='rows', name='train', old=1000, new=1200)
    """
    return with_retries(lambda: _between(open_version(old), open_version(new)))


def _between(old: Version, new: Version) -> tuple[Difference, ...]:
    differences = compare(Outline.of(old), Outline.of(new))
    if old.build.kind == new.build.kind == "images":
        from shardmill.store.image_diff import changed_images  # It loads pyarrow.

        return (*differences, *starmap(Difference, changed_images(old, new)))
    return differences


def compare(old: Outline, new: Outline) -> tuple[Difference, ...]:
    # A partition that only one version has is reported once, without its shards and settings.
    common = {p.name for p in old.build.partitions} & {p.name for p in new.build.partitions}
    settings = [{p.name: p.settings for p in side.build.partitions} for side in (old, new)]
    alike = {name for name in common if settings[0][name] == settings[1][name]}
    splits = old.build.split_map.keys() & new.build.split_map.keys()
    return (
        *_changed("rows", _rows(old), _rows(new)),
        *_changed("classes", _classes(old), _classes(new)),
        *_changed("partitions", _partitions(old, common), _partitions(new, common)),
        *_changed("shards", _shards(old, common, alike), _shards(new, common, alike)),
        *_changed("settings", _settings(old, common, splits), _settings(new, common, splits)),
    )


def change_text(difference: Difference) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {text(item)}" for name, item in value.items())
        return figure(value)

    old, new, counted = difference.old, difference.new, difference.topic != "settings"
    if difference.topic in ("added", "removed"):
        return text(new if old is None else old)
    if counted and type(old or 0) is type(new or 0) is int:
        return f"{old or 0:,} -> {new or 0:,} ({(new or 0) - (old or 0):+,})"
    if counted and None in (old, new):
        return f"added: {text(new)}" if old is None else f"removed: {text(old)}"
    return f"{text(old)} -> {text(new)}"


def _changed(topic: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Difference]:
    for name in sorted({*old, *new}, key=natural_order):
        if old.get(name) != new.get(name):
            yield Difference(topic, name, old.get(name), new.get(name))


def _rows(version: Outline) -> dict[str, int]:
    clicks = {f"{split} clicks": n for split, n in version.metadata.get("clicks", {}).items()}
    return {**version.metadata["splits"], **clicks, "rejected rows": version.rejected}


def _classes(version: Outline) -> dict[str, Any]:
    counts = version.metadata.get("class_counts", {})
    names = version.metadata.get("class_names", [])
    found: dict[str, Any] = {f"class {label}": name for label, name in enumerate(names)}
    for split, labels in counts.items():
        for label, rows in labels.items():
            found[f"{'unlabelled' if label == '-1' else f'class {label}'} in {split}"] = rows
    return found


def _partitions(version: Outline, common: set[str]) -> dict[str, Any]:
    return {
        p.name or "(unnamed)": {"shards": len(p.shards), "rows": sum(s.rows for s in p.shards)}
        for p in version.build.partitions
        if p.name not in common
    }


def _shards(version: Outline, common: set[str], alike: set[str]) -> dict[str, Any]:
    return {
        f"{partition.name} {shard.name}".strip(): {
            "rows": shard.rows,
            "content": _content(shard, partition.name in alike),
        }
        for partition in version.build.partitions
        if partition.name in common
        for shard in partition.shards
    }


def _content(shard: Shard, has_same_settings: bool) -> str:
    """`content` covers the images that a shard lists, but it also changes with the settings."""
    if has_same_settings or not shard.files:
        return shard.content[:12]
    return digest([file.fingerprint for file in shard.files])[:12]


def _settings(version: Outline, common: set[str], splits: set[str]) -> dict[str, Any]:
    build = version.build
    found: dict[str, Any] = {"kind": build.kind, "layout": build.layout}
    found |= {f"split {split}": build.split_map[split] for split in splits}
    found |= {f"{name} version": number for name, number in build.libraries.items()}
    for key in _DATA_SETTINGS:
        value = version.metadata.get(key)
        items = enumerate(value) if isinstance(value, list) else ()
        found |= {f"{key}[{index}]": item for index, item in items} or {key: value}
    for partition in build.partitions:
        if partition.name in common:
            found |= {f"{partition.name} {k}".strip(): v for k, v in partition.settings.items()}
    return found
