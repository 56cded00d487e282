"""List the files of a source, which may be a folder, one file or a pattern."""

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

from fsspec.utils import glob_translate

from shardmill._errors import SourceError, UsageError
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.locations import key_inside, open_storage
from shardmill.storage.names import is_hidden, natural_order
from shardmill.storage.s3_settings import no_such_setting
from shardmill.store import filenames
from shardmill.store.log import RECORD_KEY
from shardmill.store.versions import split_ref
from shardmill.tasks.sources.hive import empty_parts
from shardmill.tasks.sources.tables import logs_above, not_in_their_table

IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".webp", ".gif", ".avif"),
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
    exclude: tuple[str, ...] = ()  # The user's patterns for the files that were left out.

    @property
    def is_narrowed(self) -> bool:
        return self.is_selection or bool(self.exclude)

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


def list_source(
    storage: Storage, destination: Storage | None, exclude: Sequence[str] = ()
) -> FileListing:
    location = storage.root
    _check_name(location)
    if storage.stat("") is not None:
        return _single_file(storage)
    if destination and key_inside(storage, destination) == "":
        raise UsageError(f"{location} is both source and destination. Give two places.")
    found, is_selection = _outside(destination, storage, storage.walk()), False
    # A name may well hold brackets, so it is a pattern only if nothing has that very name.
    for marks in () if found else ("*?", "*?["):
        if not found and (split := _split_pattern(location, marks)):
            storage, is_selection = open_storage(storage.locate(split[0])), True
            found = _outside(destination, storage, _matching(storage, split[1]))
    if exclude:
        found = [file for file in found if not is_excluded(file.key, exclude)]
    files = [file for file in found if not _is_hidden(file.key)]
    no_rows = empty_parts(storage, found) | _deleted(storage, found, is_selection, exclude)
    if not (files := [file for file in files if file.key not in no_rows]):
        _refuse_version(storage.locate(location))
        raise NotArrivedError(
            f"{location} does not exist or holds no files.{no_such_setting(location)} "
            "Check the location."
        )
    for file in files:
        _check_name(storage.url(file.key))
        if storage.is_local and not os.path.exists(storage.url(file.key)):
            raise SourceError(
                f"{storage.url(file.key)} is a link to nothing. Restore or remove it."
            )
    ordered = {file.key: file for file in sorted(files, key=lambda f: natural_order(f.key))}
    hidden = sorted((file for file in found if file.key not in ordered), key=lambda f: f.key)
    if any(RECORD_KEY.fullmatch(file.key) for file in hidden):
        raise _is_a_dataset(location)
    return FileListing(location, storage, ordered, is_selection, tuple(hidden), tuple(exclude))


def is_excluded(key: str, patterns: Sequence[str]) -> bool:
    """As in .gitignore, a pattern with no slash matches a file or folder at any depth."""
    names = key.split("/")
    paths = [*accumulate(names, posixpath.join)]
    return any(
        fnmatch.filter(paths if "/" in pattern.rstrip("/") else names, pattern.strip("/"))
        for pattern in patterns
    )


def _deleted(
    storage: Storage, found: Sequence[FileInfo], is_selection: bool, exclude: Sequence[str]
) -> set[str]:
    keys = [f.key for f in found if f.key.endswith(".parquet") and "_delta_log/" not in f.key]
    if not keys:
        return set()
    above = (x for x in logs_above(storage, is_selection) if not is_excluded(x[1].key, exclude))
    logs = chain(((storage, file) for file in found), above)
    return not_in_their_table(storage, keys, logs, is_whole=not (is_selection or exclude))


def _refuse_version(location: str) -> None:
    dataset, ref = split_ref(location)
    if dataset and ref and any(open_storage(dataset).walk(filenames.LOG)):
        raise _is_a_dataset(dataset)


def _is_a_dataset(location: str) -> SourceError:
    return SourceError(
        f"{location} is a dataset with versions. To publish one of them again, give "
        "a folder that `shardmill export` wrote, or for a tree what `shardmill path` prints."
    )


def _is_hidden(key: str) -> bool:
    # Hadoop hides names that start with `_`, but cameras write _DSC0001.JPG.
    folder, _, name = key.rpartition("/")
    if name.startswith("_") and name.lower().endswith(IMAGE_EXTENSIONS):
        return is_hidden(folder)
    return is_hidden(key) or name.endswith("_$folder$")  # Hadoop's marker for a folder on S3.


def _outside(
    destination: Storage | None, storage: Storage, files: Iterable[FileInfo]
) -> list[FileInfo]:
    nested = destination and key_inside(storage, destination)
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
    parent = open_storage(storage.locate(folder or "/"))
    file = parent.stat(name)
    if file is None:
        raise parent.changed_while_read(name)
    return FileListing(parent.url(name), parent, {name: file}, is_selection=True)
