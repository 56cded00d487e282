"""List the files of a source, which may be a folder, one file or a pattern."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from fsspec.utils import glob_translate

from shardmill._errors import SourceError, UsageError
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.locations import key_inside, open_storage
from shardmill.storage.names import is_hidden, natural_order

SPARK_AT_WORK = "_temporary"  # The folder of a job that has not finished.
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".gif", ".avif"),
)
_NO_DATA = re.compile(
    r"(?i)(readme|licen[cs]e|(md5|sha[0-9]*)sums|vocabulary).*|.*\.(md|json|ya?ml|py|sh|md5|sha[0-9]+|crc)"
)


class NotArrivedError(SourceError):
    """The source holds no data yet."""


class StillWrittenError(NotArrivedError):
    """The source holds some data, and more is on its way."""


@dataclass(frozen=True)
class FileListing:
    """The files of a source, as they were when it was listed."""

    location: str  # As the user gave it.
    storage: Storage  # Rooted at the source's folder.
    files: dict[str, FileInfo]  # By key, in natural order.
    is_selection: bool = False  # The user picked these files, so a series may be partial.
    hidden: tuple[FileInfo, ...] = ()  # No data, but they may show that a writer is at work.

    @property
    def is_one_file(self) -> bool:
        return len(self.files) == 1 and self.location == self.url(next(iter(self.files)))

    def url(self, key: str = "") -> str:
        return self.storage.url(key)

    def find(self, key: str) -> FileInfo | None:
        """Find any file under the source's folder, even one that is hidden or was not picked."""
        found = self.files.get(key) or self._hidden_by_key.get(key)
        return found or (self.storage.stat(key) if self.is_selection else None)

    @cached_property
    def _hidden_by_key(self) -> dict[str, FileInfo]:
        return {file.key: file for file in self.hidden}


def list_source(storage: Storage, destination: Storage) -> FileListing:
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
    files = [file for file in found if not _is_hidden(file.key)]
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
    return FileListing(location, storage, ordered, is_selection, tuple(hidden))


def _is_hidden(key: str) -> bool:
    # Hadoop hides names that start with `_`, but cameras write _DSC0001.JPG.
    folder, _, name = key.rpartition("/")
    if name.startswith("_") and name.lower().endswith(IMAGE_EXTENSIONS):
        return is_hidden(folder)
    return is_hidden(key) or name.endswith("_$folder$")  # Hadoop's marker for a folder on S3.


def passed_over(listing: FileListing, used: Iterable[FileInfo]) -> list[str]:
    """Return the files that are not `used` and may hold data, unlike a README or a checksum."""
    keys = {file.key for file in used}
    others = (key for key in listing.files if key not in keys)
    return [key for key in others if not _NO_DATA.fullmatch(posixpath.basename(key))]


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


def _single_file(storage: Storage) -> FileListing:
    folder, _, name = storage.root.rpartition("/")
    parent = open_storage(folder or "/")
    file = parent.stat(name)
    if file is None:
        raise parent.changed_while_read(name)
    return FileListing(parent.url(name), parent, {name: file}, is_selection=True)
