"""One zip or tar: its members, and their content in whatever order is asked for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import StorageError
from shardmill._threads import ordered_map
from shardmill._words import size_text
from shardmill.storage.base import BLOCK_BYTES, FileInfo, Storage
from shardmill.tasks.sources.archives.listing_cache import remembered
from shardmill.tasks.sources.archives.members import (
    MAX_MEMBER_BYTES,
    PLACE,
    damaged,
    member_table,
    over_limit,
)
from shardmill.tasks.sources.archives.tars import open_tar, tar_members
from shardmill.tasks.sources.archives.zips import unzip, zip_members
from shardmill.tasks.sources.compression import compression_of
from shardmill.tasks.sources.documents import failed_download
from shardmill.tasks.sources.listing import IMAGE_EXTENSIONS, FileListing
from shardmill.tasks.sources.unread import passed_over, stem

ENDING = re.compile(r"(?i)\.(zip|tgz|tbz2?|txz|tzst|tar(\.(gz|gzip|bz2|xz|zst|zstd|lz4))?)$")

_GAP_BYTES = 256 * 2**10  # Reading over a gap of this size is cheaper than another request.
_REQUEST_BYTES = 2 * BLOCK_BYTES
_WAITING_BYTES = 128 * 2**20  # Beyond this, members wait for their turn on disk.


def archive_keys(listing: FileListing) -> list[str]:
    return [key for key in listing.files if ENDING.search(key)]


def has_only_archived_images(listing: FileListing) -> bool:
    """Tell whether the source has archives, and no file beside them that a list could name."""
    if not (archives := archive_keys(listing)) or listing.is_selection:
        return False
    hidden = (file.key for file in listing.hidden if file.key.lower().endswith(IMAGE_EXTENSIONS))
    return not any(hidden) and all(stem(key) != key for key in passed_over(listing, archives))


class _Wanted(NamedTuple):
    start: int
    stop: int
    size: int
    zipped: bytes | None
    name: str
    row: int


@dataclass(frozen=True)
class Archive:
    storage: Storage
    file: FileInfo

    @property
    def url(self) -> str:
        return self.storage.url(self.file.key)

    @cached_property
    def format(self) -> str:
        """`zip`, `tar` or a tar's compression. A download may be unpacked and keep its name."""
        head = self.storage.read_range(self.file.key, 0, min(self.file.size, 512), self.file.stamp)
        if head[257:262] == b"ustar":
            return "tar"
        if problem := failed_download(head):
            raise damaged(self.url, problem)
        if head.startswith(b"\xfd7zXZ"):
            return "xz"
        is_zip = head.startswith(b"PK") or self.file.key.lower().endswith(".zip")
        return compression_of("", head) or ("zip" if is_zip else "tar")

    @property
    def compression(self) -> str | None:
        """If the whole file is compressed, it can only be read from its start."""
        return None if self.format in ("zip", "tar") else self.format

    def members(self) -> pa.Table:
        """Return a row for each `Member`, in the order that they are stored in."""

        def list_members() -> pa.Table:
            if self.format == "zip":
                return member_table(self.url, self.file.size, zip_members(self.storage, self.file))
            with open_tar(self.storage, self.file, self.compression) as stream:
                return member_table(self.url, self.file.size, tar_members(stream))

        if self.file.key.lower().endswith(".zip"):  # Its own directory is as quick to read.
            return list_members()
        return remembered(self.storage, self.file, list_members)

    def check_sizes(self, members: pa.Table) -> None:
        for member in members.filter(pc.field("size") > MAX_MEMBER_BYTES)[:1].to_pylist():
            sizes = f"{size_text(member['size'])}, over the limit of 1 GiB for one member"
            raise over_limit(self.url, f"holds {member['name']} of {sizes}")

    def read(self, members: pa.Table) -> Iterator[bytes | None]:
        """Yield each member's content, or None if it is no file. No byte is fetched twice."""
        self.check_sizes(members)
        fetch = self._from_stream if self.compression else self._from_ranges
        has_bytes = np.asarray(members["start"].is_valid())
        return _in_turn(fetch(_in_stored_order(members)), has_bytes.tolist())

    def content(self, member: pa.Table) -> bytes:
        """Return the content of the one member in this table."""
        kept = member["text"][0].as_py()
        return (next(self.read(member)) if kept is None else kept) or b""

    def reads(self, members: pa.Table) -> tuple[int, int]:
        """Estimate the requests and bytes that `read` takes."""
        if self.compression:
            return -(-self.file.size // BLOCK_BYTES), self.file.size
        sizes = [run[-1].stop - run[0].start for run in _runs(_in_stored_order(members))]
        return len(sizes), sum(sizes)

    def _from_stream(self, wanted: Iterable[_Wanted]) -> Iterator[tuple[int, bytes]]:
        with open_tar(self.storage, self.file, self.compression) as stream:
            start, data = -1, b""
            for member in wanted:
                if member.start != start:  # Otherwise it is a link to the member before.
                    stream.seek(start := member.start)
                    data = stream.take(member.size)
                yield member.row, data

    def _from_ranges(self, wanted: Iterable[_Wanted]) -> Iterator[tuple[int, bytes]]:
        def fetch(run: list[_Wanted]) -> tuple[list[_Wanted], bytes]:
            start, stop = run[0].start, run[-1].stop
            return run, self.storage.read_range(self.file.key, start, stop, self.file.stamp)

        runs = list(_runs(wanted))
        # Many small requests hide each other's waits. Large ones would only fill the memory.
        largest = max((run[-1].stop - run[0].start for run in runs), default=0)
        threads = min(_REQUEST_BYTES // (largest + 1), self.storage.concurrency // 2)
        for run, block in ordered_map(fetch, runs, 1 if self.storage.is_local else threads):
            for member in run:
                data = block[member.start - run[0].start : member.stop - run[0].start]
                if member.zipped:
                    data = unzip(self.url, member.name, data, member.size, member.zipped)
                yield member.row, data


def _in_stored_order(members: pa.Table) -> Iterator[_Wanted]:
    table = members.select([*PLACE, "name"]).append_column("row", pa.arange(0, len(members)))
    for batch in table.filter(pc.field("start").is_valid()).sort_by("start").to_batches(2**12):
        yield from map(_Wanted, *batch.to_pydict().values())


def _runs(wanted: Iterable[_Wanted]) -> Iterator[list[_Wanted]]:
    """Group members that lie close together, for one request each."""
    run: list[_Wanted] = []
    for member in wanted:
        if run and (
            member.start - run[-1].stop > _GAP_BYTES or member.stop - run[0].start > _REQUEST_BYTES
        ):
            yield run
            run = []
        run.append(member)
    if run:
        yield run


def _in_turn(found: Iterator[tuple[int, bytes]], has_bytes: list[bool]) -> Iterator[bytes | None]:
    """Put rows in order. One that comes early waits, which spares reading the archive again."""
    places = np.full((len(has_bytes), 2), -1, np.int64)  # Each row's start and size in `waiting`.
    end = count = 0
    try:
        with SpooledTemporaryFile(_WAITING_BYTES) as waiting:
            for turn, is_file in enumerate(has_bytes):
                if not is_file:
                    yield None
                elif places[turn, 0] >= 0:
                    waiting.seek(places[turn, 0])
                    yield waiting.read(places[turn, 1])
                    count -= 1
                    end = end if count else 0
                else:
                    waiting.seek(end)
                    for row, data in found:
                        if row == turn:
                            yield data
                            break
                        places[row] = end, len(data)
                        end, count = end + waiting.write(data), count + 1
    except OSError as error:
        raise StorageError(
            f"Images that an archive holds out of order cannot wait in {gettempdir()}: {error}. "
            "Set TMPDIR to a folder with more room, or give a zip or a plain tar."
        ) from error
