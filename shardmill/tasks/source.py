"""The files of a source."""

import json
import os
from dataclasses import dataclass
from typing import Any

from shardmill._errors import SourceError, UsageError
from shardmill.store.locations import key_inside, open_storage
from shardmill.store.names import is_hidden, natural_order
from shardmill.store.storage import FileInfo, Storage

_MAX_JSON_BYTES = 256 * 2**20


class NotArrivedError(SourceError):
    """The source holds no data yet."""


class StillWrittenError(NotArrivedError):
    """It holds some, and more is on its way."""


@dataclass(frozen=True)
class Source:
    storage: Storage
    files: dict[str, FileInfo]  # By key, in natural order.
    is_selection: bool = False  # The user picked these files, so a series may be partial.
    hidden: tuple[FileInfo, ...] = ()  # No data, but they may show that a writer is at work.

    @property
    def location(self) -> str:
        """As it was given: the folder, or the one file."""
        return self.url(next(iter(self.files)) if self.is_selection else "")

    def url(self, key: str = "") -> str:
        return self.storage.url(key)


@dataclass(frozen=True)
class SourceShard:
    name: str
    split: str
    files: tuple[FileInfo, ...]  # Everything that its output depends on.


def list_source(storage: Storage, destination: Storage) -> Source:
    _check_name(storage.root)
    if storage.stat("") is not None:
        return _single_file(storage)
    nested = key_inside(storage, destination)
    if nested == "":
        raise UsageError(f"{storage.root} is both source and destination. Give two places.")
    found = [f for f in storage.walk() if not (nested and f.key.startswith(f"{nested}/"))]
    files = [file for file in found if not is_hidden(file.key)]
    if not files:
        raise NotArrivedError(
            f"{storage.root} does not exist or holds no files. Check the location."
        )
    for file in files:
        _check_name(storage.url(file.key))
        if storage.is_local and not os.path.exists(storage.url(file.key)):
            raise SourceError(
                f"{storage.url(file.key)} is a link to nothing. Restore or remove it."
            )
    ordered = {file.key: file for file in sorted(files, key=lambda f: natural_order(f.key))}
    hidden = sorted((file for file in found if file.key not in ordered), key=lambda f: f.key)
    return Source(storage, ordered, hidden=tuple(hidden))


def _check_name(url: str) -> None:
    if url.encode(errors="replace").decode() != url:
        raise SourceError(f"The name {url!r} is not UTF-8, so it cannot be recorded. Rename it.")


def _single_file(storage: Storage) -> Source:
    folder, _, name = storage.root.rpartition("/")
    parent = open_storage(folder or "/")
    file = parent.stat(name)
    if file is None:
        raise parent.changed_while_read(name)
    return Source(parent, {name: file}, is_selection=True)


def read_json_object(storage: Storage, file: FileInfo) -> dict[str, Any]:
    url = storage.url(file.key)
    if file.size > _MAX_JSON_BYTES:
        raise SourceError(f"{url} is too large to be a metadata file. Check the path.")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields and fields[key] != value:
                raise SourceError(f"{url} gives {key!r} twice, with two values. Remove one.")
            fields[key] = value
        return fields

    try:
        data = storage.read_range(file.key, 0, file.size, file.stamp)
        fields = json.loads(data, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{url} is not valid JSON: {error}. Correct the file.") from error
    if not isinstance(fields, dict):
        raise SourceError(f'{url} must hold one JSON object, like {{"key": 1}}. Correct the file.')
    return fields
