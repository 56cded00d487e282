"""The files of a source that no shard reads. One that looks like data fails the run."""

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import accumulate

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.store import filenames
from shardmill.tasks.sources.compression import COMPRESSED
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_names import set_name, split_named_in

_NO_DATA = re.compile(
    r"(?i)(readme|licen[cs]e|(md5|sha[0-9]*)sums|vocabulary).*|thumbs\.db|desktop\.ini"
    r"|.*\.(md|json|ya?ml|py|sh|md5|sha[0-9]+|crc)"
    r"|(.*[._-])?(success|done|complete|completed|finished|ready|ok)"
)
OURS = {*filenames.DOCUMENTS, *filenames.IMAGE_TABLES}  # Where the source is a version's folder.
_TEXT = r"\.(?:txt|csv|tsv|log|dat|jsonl?|ndjson)"
_BINARY = (
    r"\.(?:parquet|parq|pq|arrow|feather|orc|avro|tfrecords?|npy|npz|bin|h5|hdf5"
    r"|tar|tgz|zip|7z|rar)"
)
_ENDINGS = re.compile(f"(?i)(?:{_TEXT}|{_BINARY}|{COMPRESSED})+$")
_SPARK_ENDING = re.compile(r"\.c[0-9]{3}$")
_HOLDS_ROWS = re.compile(f"(?i)(?:{_BINARY}|{COMPRESSED})$")


def passed_over(listing: FileListing, read: Iterable[str]) -> list[str]:
    """Return the files that are not `read` and may hold data, unlike a README or a checksum."""
    known = {*read, *OURS}
    return [key for key in listing.files if key not in known and may_hold_data(key)]


def may_hold_data(key: str) -> bool:
    return not _NO_DATA.fullmatch(posixpath.basename(key))


def stem(key: str) -> str:
    """Drop the endings that only say how the rows are stored."""
    return _ENDINGS.sub("", key)


def like_data(unread: Collection[str], read: Collection[str]) -> list[str]:
    """Pick the files that hold rows by their format, or by a name like those that are `read`."""
    if not (unread := [*filter(_may_be_a_table, unread)]):
        return []
    folders = {posixpath.dirname(key) for key in read}
    tables = [*filter(_may_be_a_table, read)]
    # train.zip beside train/ or train.csv is the same rows in another form.
    twins = {*map(stem, tables)}.union(*(accumulate(f.split("/"), posixpath.join) for f in folders))
    names = {set_name(posixpath.basename(key)) for key in tables}
    splits = {"train", *map(split_if_any, (*tables, *folders))} | {None}

    def is_like_data(key: str) -> bool:
        is_alike = set_name(posixpath.basename(key)) in names
        return is_alike or bool(_HOLDS_ROWS.search(key)) or split_if_any(key) not in splits

    return [key for key in unread if stem(key) not in twins and is_like_data(key)]


def _may_be_a_table(key: str) -> bool:
    return stem(key) != key or bool(_SPARK_ENDING.search(key)) or "." not in posixpath.basename(key)


def split_if_any(path: str) -> str | None:
    with suppress(SourceError):
        return split_named_in(path)
    return None


def refuse_unread(listing: FileListing, keys: list[str], reader: str) -> None:
    if keys:
        more = f" The same goes for {some(keys[1:])}." if keys[1:] else ""
        raise SourceError(
            f"{listing.url(keys[0])} is named like data, but is damaged or is not one of the "
            f"{reader} beside it.{more} Copy it again, unpack it or convert it. "
            f"To publish without it, give {option('exclude', keys[:1])}."
        )


def refuse_twins(listing: FileListing, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (twin := seen.setdefault(stem(name), name)) != name:
            raise SourceError(
                f"{listing.url(twin)} and {name} are probably the same rows. Leave one out with "
                f"{option('exclude')}, or give a quoted pattern such as 'day_*.gz'."
            )
