"""Opening the storage that a path or URL names."""

import os
import re
from pathlib import Path

from shardmill._errors import SourceError, UsageError
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.local import LocalStorage
from shardmill.storage.retries import with_retries
from shardmill.storage.s3_settings import split_settings

Location = str | os.PathLike[str]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]*)://(.*)", re.DOTALL)


def cache_folder(name: str = "") -> Path:
    """Return the folder for one of the user's caches. Any of them may be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shardmill", name).expanduser()


def open_storage(location: Location, *, read_only_files: bool = False) -> Storage:
    """Open a location without any I/O. `read_only_files` makes new local files read-only."""
    text = os.fspath(location)
    if not text:
        raise UsageError("A location is empty. Give a path or a URL such as s3://bucket/folder.")
    url = _URL.fullmatch(split_settings(text)[0])
    if url is None or url[1] in ("file", "local"):
        if text.startswith("s3:"):  # What pathlib makes of a URL.
            raise UsageError(f"{text} is not a URL. Pass it as a string: s3://bucket/folder.")
        return LocalStorage(url[2] if url else text, read_only_files=read_only_files)
    if re.match(r"[^/@]*:[^@]*@", url[2]) or (url[1].startswith("http") and "?" in text):
        raise UsageError(
            f"The {url[1]}:// URL may hold a secret, and locations are stored and logged. "
            "Put credentials in the environment, such as AWS_SECRET_ACCESS_KEY."
        )
    if url[1].lower() in ("s3", "s3a"):
        from shardmill.storage.s3 import S3Storage

        return S3Storage(text)
    from shardmill.storage.protocols import open_remote

    return open_remote(text)


def open_file(location: Location) -> tuple[Storage, FileInfo]:
    storage = open_storage(location)
    file = with_retries(lambda: storage.stat(""))
    if file is None:
        raise SourceError(f"{storage.root} does not exist, or is a folder. Check the path.")
    return storage, file


def key_inside(outer: Storage, inner: Storage) -> str | None:
    """The key of `inner`'s root within `outer`: "" if they are one place, None if it is outside."""
    outer_root, inner_root = (
        (os.path.realpath(storage.root) if storage.is_local else storage.root).rstrip("/") + "/"
        for storage in (outer, inner)
    )
    is_inside = inner_root.startswith(outer_root) and outer.shares_server(inner)
    return inner_root[len(outer_root) :].rstrip("/") if is_inside else None
