"""The table of an archive's members, the rules for their names, and the limits on an archive."""

import posixpath
import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._words import size_text

MAX_MEMBERS = 20_000_000
MAX_MEMBER_BYTES = 2**30  # Of a member that is read.
MAX_RATIO = 200
RATIO_FREE_BYTES = 256 * 2**20  # Up to this size, any ratio is harmless.

_LONGEST_NAME = 4096
_MOST_HOPS = 8
_BATCH_MEMBERS = 2**14


class Member(NamedTuple):
    name: str  # A folder's ends in a slash.
    start: int | None = None  # Its bytes in the zip, or in the decompressed tar. None if no file.
    stop: int | None = None
    size: int = 0
    zipped: bytes | None = None  # What unzipping it takes.
    link: str | None = None  # The name of the member that it stands for.
    text: bytes | None = None  # Its content, if that is text that a tar's listing kept.


PLACE = ["start", "stop", "size", "zipped"]
_SCHEMA = pa.schema(
    {"name": pa.large_string(), "start": pa.int64(), "stop": pa.int64(), "size": pa.int64()}
    | {"zipped": pa.binary(), "link": pa.string(), "text": pa.large_binary()}
)


def damaged(url: str, problem: str) -> SourceError:
    return SourceError(f"{url} {problem}. Copy or download it again.")


def over_limit(url: str, problem: str) -> SourceError:
    return SourceError(f"{url} {problem}. If you trust it, unpack it and publish the folder.")


def check_ratio(url: str, unpacked: int, packed: int) -> None:
    if unpacked > max(MAX_RATIO * packed, RATIO_FREE_BYTES):
        sizes = f"{size_text(unpacked)} from {size_text(packed)}"
        raise over_limit(url, f"unpacks to {sizes}, over the limit of {MAX_RATIO} times")


def check_count(url: str, members: int) -> None:
    if members > MAX_MEMBERS:
        raise over_limit(url, f"has over {MAX_MEMBERS:,} members, the limit for one archive")


def clean_name(url: str, name: str) -> str:
    """Spell a name as a path from the archive's top. Raise if it leads outside."""
    segments = [s for s in re.sub("^[A-Za-z]:/", "", name.replace("\\", "/")).split("/") if s]
    if ".." in segments:
        problem = "leads outside the archive"
    elif len(name) > _LONGEST_NAME:
        problem = f"is over the limit of {_LONGEST_NAME:,} characters"
    elif "\0" in name or name.encode(errors="replace").decode() != name:
        problem = "is not UTF-8 text"
    else:
        return "/".join(segment for segment in segments if segment != ".")
    raise SourceError(
        f"{url} has a member {name[:200]!r}, whose name {problem}. Make the archive again."
    )


def link_target(folder: str, target: str) -> str:
    """Name the member that a link in `folder` leads to. No member has a name that is outside."""
    path = posixpath.normpath(posixpath.join(folder, target))
    return path.encode(errors="replace").decode()


def member_table(url: str, archive_size: int, members: Iterable[Member]) -> pa.Table:
    """Collect the members in order. A link takes the place of the file that it leads to."""
    batches, count, rest = [], 0, iter(members)
    while some := list(islice(rest, _BATCH_MEMBERS)):
        check_count(url, count := count + len(some))
        batches.append(pa.record_batch([*zip(*some, strict=True)], _SCHEMA))
    table = pa.Table.from_batches(batches, _SCHEMA)
    if table["link"].null_count < len(table):
        rows = np.arange(len(table))
        last = pc.index_in(table["link"], table["name"].take(rows[::-1]))
        leads_to = np.asarray(pc.coalesce(pc.subtract(len(table) - 1, last), pa.array(rows)))
        for _ in range(_MOST_HOPS):
            rows = leads_to[rows]
        check_ratio(url, int(table["size"].to_numpy()[rows].sum(dtype=float)), archive_size)
        table = table.take(rows).set_column(0, "name", table["name"])
    return table.drop_columns("link")
