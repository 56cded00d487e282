"""Image files that a shard names by path. None outside the source is ever read."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence

from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill._words import count, some
from shardmill.storage.base import FileInfo
from shardmill.tasks.model.reader import ShardFiles
from shardmill.tasks.sources.listing import IMAGE_EXTENSIONS, FileListing
from shardmill.tasks.sources.parquet import is_csv
from shardmill.tasks.sources.unread import split_if_any

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)$")
_LONGEST_PATH = 1024
_PATHS_TRIED = 8


def resolve(source: FileListing, shard: str, paths: Iterable[str]) -> dict[str, FileInfo]:
    """Map each path to its file, looking from the shard's folder and then from the source's."""
    real_folders = _real_folders(source, shard)

    def find(path: str, folder: str = "") -> FileInfo | None:
        keys = spellings([folder], path) if folder else _candidates(source, shard, path)
        file = next(filter(None, map(source.find, keys)), None)
        if file and real_folders:
            return file if os.path.realpath(source.url(file.key)).startswith(real_folders) else None
        return file

    distinct = list(dict.fromkeys(paths))
    found = [*ordered_map(find, distinct, source.storage.concurrency if source.is_selection else 1)]
    # Not for Parquet, whose paths may be mere names beside the images' bytes.
    if is_csv(shard) and not any(found) and (folder := folder_of(distinct, shard, source.files)):
        found = [find(path, folder) for path in distinct]
    return {path: file for path, file in zip(distinct, found, strict=True) if file}


def folder_of(paths: Sequence[str], list_name: str, keys: Iterable[str]) -> str | None:
    """Find the one folder in which a list's first paths lead to files, as Kaggle's train_images/.

    A folder that is named for another split than the list does not count.
    """
    endings, split = tuple(f"/{path}" for path in paths[:_PATHS_TRIED]), split_if_any(list_name)
    found = {
        key.removesuffix(ending)
        for key in keys
        if key.endswith(endings)
        for ending in endings
        if key.endswith(ending)
    }
    found = {f for f in found if split is None or split_if_any(f) in (None, split)}
    return found.pop() if len(found) == 1 else None


def why_unresolved(path: str) -> str:
    if _URL.match(path):  # Not repeated, since it may be signed.
        return "its path is a URL, and those are never fetched"
    return f"its path {path[:200]!r} does not lead to a file inside the source"


def unlisted_notes(images: Sequence[str]) -> list[str]:
    if not images:
        return []
    return [
        f"Passed over {count(len(images), 'image')} that the metadata does not list: "
        f"{some(images)}. Add a row for each, or leave them out with {option('exclude')}."
    ]


def unlisted_images(source: FileListing, shards: Sequence[ShardFiles[object]]) -> list[str]:
    """Return the images that Hugging Face's metadata files, which should list all, leave out."""
    if not (shards and all(_METADATA.search(shard.key) for shard in shards)):
        return []
    listed = {file.key for shard in shards for file in shard.linked}
    return [k for k in source.files if k.lower().endswith(IMAGE_EXTENSIONS) and k not in listed]


def _real_folders(source: FileListing, shard: str) -> tuple[str, ...]:
    """Return where symbolic links may lead. A Hub snapshot's files all link into `blobs`."""
    if not source.storage.is_local:
        return ()
    folders, target = [os.path.realpath(source.url())], os.path.realpath(source.url(shard))
    if os.path.basename(blobs := os.path.dirname(target)) == "blobs":
        folders.append(blobs)
    return tuple(f"{folder.rstrip('/')}/" for folder in folders)


def _candidates(source: FileListing, shard: str, path: str) -> list[str]:
    root = f"{source.url().rstrip('/')}/"
    folders = [""] if path.startswith(root) else [posixpath.dirname(shard), ""]
    return spellings(folders, path.removeprefix(root))


def spellings(folders: Iterable[str], path: str) -> list[str]:
    """Return the keys that a path may stand for in these folders. None of them is outside."""
    if _URL.match(path) or "\0" in path or len(path) > _LONGEST_PATH:
        return []
    # As Windows writes it, and as macOS stores it.
    forward = path.replace("\\", "/")
    forms = [path, forward, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD"))]
    keys = (posixpath.normpath(posixpath.join(f, s)) for f in folders for s in dict.fromkeys(forms))
    return [key for key in dict.fromkeys(keys) if not f"{key}/".startswith(("/", "../", "./"))]
