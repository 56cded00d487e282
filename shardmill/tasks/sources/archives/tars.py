"""List a tar in one pass, and prove that it is whole. tarfile alone takes damage for the end."""

import io
import posixpath
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from shardmill.storage.base import BLOCK_BYTES, FileInfo, PinnedFile, Storage
from shardmill.tasks.sources.archives.members import (
    Member,
    check_ratio,
    clean_name,
    damaged,
    link_target,
)
from shardmill.tasks.sources.compression import decompressed

TEXT_ENDINGS = (".cls", ".txt", ".text", ".json")
MAX_TEXT_BYTES = 2**20

_TABLE = re.compile(r"(?i)(\.csv|\.tsv|metadata\.jsonl)$")
_KEPT_TABLE_BYTES = 64 * 2**20
_MAX_HEADER_BYTES = 2**20
_MAX_PADDING = 4 * 2**20  # More zeros are room that a download never filled.
_STEP = 2**20


class TarStream:
    """The decompressed bytes of a tar, which are read forwards only."""

    def __init__(
        self, url: str, size: int, raw: io.BufferedIOBase, stream: io.BufferedIOBase
    ) -> None:
        self.url, self._size, self._raw, self._stream = url, size, raw, stream
        self._position = 0
        self.last_read = b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a member has a wrong size")
        self.check_reach(position)
        if self._stream is self._raw:
            self._position = self._stream.seek(position)
        while self._position < position:
            self.take(min(position - self._position, _STEP))

    def read(self, size: int) -> bytes:
        """Read a header, for tarfile."""
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header has a wrong size")
        self.last_read = self.take(size)
        return self.last_read

    def take(self, size: int) -> bytes:
        if len(data := self.take_up_to(size)) < size:
            raise damaged(self.url, "is cut short")
        return data

    def take_up_to(self, size: int) -> bytes:
        data, before = self._stream.read(size), self._position
        self._position += len(data)
        if before // _STEP != self._position // _STEP:
            check_ratio(self.url, self._position, self._raw.tell())
        return data

    def check_reach(self, position: int) -> None:
        """Refuse a member by its header, before its bytes are decompressed."""
        if self._stream is self._raw and position > self._size:
            raise damaged(self.url, "is cut short")
        check_ratio(self.url, position, self._size)


@contextmanager
def open_tar(storage: Storage, file: FileInfo, compression: str | None) -> Iterator[TarStream]:
    url = storage.url(file.key)
    raw = io.BufferedReader(PinnedFile(storage, file), _STEP if storage.is_local else BLOCK_BYTES)
    with decompressed(url, raw, compression) as stream:
        yield TarStream(url, file.size, raw, stream)


def tar_members(stream: TarStream) -> Iterator[Member]:
    """Yield the members, with those of each tar inside. Texts are kept, to save a second pass."""
    try:
        yield from _members(stream, "")
        _check_padding(stream, _MAX_PADDING)
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        problem = f"is damaged near byte {stream.tell():,}, or is no tar ({error})"
        raise damaged(stream.url, problem) from error
    if stream.take_up_to(1):
        raise damaged(stream.url, "ends in a long run of zeros, as an unfinished download does")


def _members(stream: TarStream, inside: str) -> Iterator[Member]:
    tar = tarfile.TarFile(fileobj=cast(Any, stream), encoding="utf-8")
    while (info := tar.next()) is not None:
        cast(Any, tar).members.clear()  # It would keep every header.
        name = posixpath.join(inside, clean_name(stream.url, info.name))
        start, stop = info.offset_data, info.offset_data + info.size
        if info.isdir():
            yield Member(f"{name.rstrip('/')}/")
        elif info.islnk() or info.issym():
            folder = posixpath.dirname(name) if info.issym() else inside
            yield Member(name, link=link_target(folder, info.linkname))
        elif not info.isfile() or info.issparse():
            yield Member(name)
        elif info.size < 0:
            raise tarfile.ReadError("a member has a wrong size")
        elif not inside and re.search(r"(?i)(^|/)[^./][^/]*\.tar$", name):
            yield from _inner_members(stream, name, stop)
        else:
            stream.check_reach(stop)
            text = stream.take(info.size) if _is_kept(name, info.size) else None
            yield Member(name, start, stop, info.size, text=text)
    if stream.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("a header is not valid")


def _inner_members(stream: TarStream, name: str, stop: int) -> Iterator[Member]:
    for member in _members(stream, name):
        if max(member.stop or 0, stream.tell()) > stop:
            break
        yield member
    if stream.tell() > stop or stream.last_read != bytes(tarfile.BLOCKSIZE):
        raise damaged(stream.url, f"holds {name}, which is cut short")
    _check_padding(stream, min(stop - stream.tell(), _MAX_PADDING))


def _check_padding(stream: TarStream, most: int) -> None:
    end = stream.tell()
    if stream.take_up_to(most).strip(b"\0"):
        raise damaged(
            stream.url, f"goes on after its end at byte {end:,}: it is damaged, or several tars"
        )


def _is_kept(name: str, size: int) -> bool:
    if name.lower().endswith(TEXT_ENDINGS):
        return size <= MAX_TEXT_BYTES
    return size <= _KEPT_TABLE_BYTES and bool(_TABLE.search(name))
