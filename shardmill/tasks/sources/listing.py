"""The files of a source: a folder, one file, or a pattern."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fsspec.utils import glob_translate

from shardmill._errors import SourceError, UsageError
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.locations import key_inside, open_storage
from shardmill.storage.names import is_hidden, natural_order

MAX_JSON_BYTES = 128 * 2**20


class NotArrivedError(SourceError):
    """The source holds no data yet."""


class StillWrittenError(NotArrivedError):
    """It holds some, and more is on its way."""


@dataclass(frozen=True)
class Source:
    location: str  # As it was given.
    storage: Storage  # Of its folder.
    files: dict[str, FileInfo]  # By key, in natural order.
    is_selection: bool = False  # The user picked these files, so a series may be partial.
    hidden: tuple[FileInfo, ...] = ()  # No data, but they may show that a writer is at work.

    @property
    def is_one_file(self) -> bool:
        return len(self.files) == 1 and self.location == self.url(next(iter(self.files)))

    def url(self, key: str = "") -> str:
        return self.storage.url(key)

    def find(self, key: str) -> FileInfo | None:
        """Any file under its folder, whether or not it is hidden or was picked."""
        found = self.files.get(key) or self._hidden_by_key.get(key)
        return found or (self.storage.stat(key) if self.is_selection else None)

    @cached_property
    def _hidden_by_key(self) -> dict[str, FileInfo]:
        return {file.key: file for file in self.hidden}


@dataclass(frozen=True)
class SourceShard:
    name: str
    split: str
    files: tuple[FileInfo, ...]  # Its output depends on these, and on `linked`.
    linked: tuple[FileInfo, ...] = ()  # Those that its rows name, which may be millions.
    details: Any = field(default=None, compare=False)  # For its kind's own use.


def list_source(storage: Storage, destination: Storage) -> Source:
    location = storage.root
    _check_name(location)
    if storage.stat("") is not None:
        return _single_file(storage)
    if key_inside(storage, destination) == "":
        raise UsageError(f"{location} is both source and destination. Give two places.")
    found, is_selection = _outside(destination, storage, storage.walk()), False
    # A name may well hold brackets, so it is a pattern only if nothing has that very name.
    for marks in () if found else ("*?", "*?["):
        if not found and (split := _split_pattern(location, marks)):
            storage, is_selection = open_storage(split[0]), True
            found = _outside(destination, storage, _matching(storage, split[1]))
    files = [file for file in found if not is_hidden(file.key)]
    if not files:
        raise NotArrivedError(f"{location} does not exist or holds no files. Check the location.")
    for file in files:
        _check_name(storage.url(file.key))
        if storage.is_local and not os.path.exists(storage.url(file.key)):
            raise SourceError(
                f"{storage.url(file.key)} is a link to nothing. Restore or remove it."
            )
    ordered = {file.key: file for file in sorted(files, key=lambda f: natural_order(f.key))}
    hidden = sorted((file for file in found if file.key not in ordered), key=lambda f: f.key)
    return Source(location, storage, ordered, is_selection, tuple(hidden))


def _outside(destination: Storage, storage: Storage, files: Iterable[FileInfo]) -> list[FileInfo]:
    nested = key_inside(storage, destination)
    return [file for file in files if not (nested and file.key.startswith(f"{nested}/"))]


def _split_pattern(location: str, marks: str) -> tuple[str, str] | None:
    """The folder above the first segment with one of `marks`, and the rest."""
    if mark := re.search(f"[{re.escape(marks)}]", location):
        cut = location.rfind("/", 0, mark.start())
        return location[:cut] or "/", location[cut + 1 :]
    return None


def _matching(storage: Storage, pattern: str) -> Iterator[FileInfo]:
    """The files that match, and those in folders that do."""
    if storage.is_local:  # Walking all of a home folder would take minutes.
        found = {}
        for key in map(
            os.path.normpath, glob.iglob(pattern, root_dir=storage.root, recursive=True)
        ):
            if os.path.islink(storage.url(key)) and not os.path.exists(storage.url(key)):
                found[key] = FileInfo(key, 0, "")
            for file in [one] if (one := storage.stat(key)) else storage.walk(key):
                found[file.key] = file
        yield from found.values()
        return
    try:
        matches = re.compile("|".join(map(glob_translate, (pattern, f"{pattern}/**")))).match
    except (ValueError, re.error) as error:
        raise UsageError(f"{pattern} is not a pattern: {error}. Correct it.") from error
    yield from (file for file in storage.walk() if matches(file.key))


def _check_name(url: str) -> None:
    if url.encode(errors="replace").decode() != url:
        raise SourceError(f"The name {url!r} is not UTF-8, so it cannot be recorded. Rename it.")


def _single_file(storage: Storage) -> Source:
    folder, _, name = storage.root.rpartition("/")
    parent = open_storage(folder or "/")
    file = parent.stat(name)
    if file is None:
        raise parent.changed_while_read(name)
    return Source(parent.url(name), parent, {name: file}, is_selection=True)


def what_it_is(storage: Storage, file: FileInfo) -> str | None:
    """Completes "the file ...", if it is what a failed download leaves in place of data."""
    head = storage.read_range(file.key, 0, min(file.size, 64))
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data: `git lfs pull` fetches that"
    if re.match(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z][a-zA-Z-]", head):
        return "is a web page, not the data: its download failed"
    return None


def read_json_object(storage: Storage, file: FileInfo) -> dict[str, Any]:
    url = storage.url(file.key)
    if file.size > MAX_JSON_BYTES:
        raise SourceError(
            f"{url} is over the limit of {MAX_JSON_BYTES:,} bytes for a metadata file. "
            "Check the path."
        )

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
        problem = what_it_is(storage, file) or f"is not valid JSON: {error}"
        raise SourceError(f"{url} {problem}. Correct the file.") from error
    if not isinstance(fields, dict):
        raise SourceError(f'{url} must hold one JSON object, like {{"key": 1}}. Correct the file.')
    return fields
