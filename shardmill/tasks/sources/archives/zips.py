"""List a zip from its directory, and unzip one member from its own bytes alone."""

import bz2
import io
import lzma
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from shardmill._errors import SourceError
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.tasks.sources.archives.members import (
    MAX_MEMBER_BYTES,
    Member,
    check_count,
    check_ratio,
    clean_name,
    damaged,
    link_target,
    over_limit,
)

_HEADER = struct.Struct("<26xHH")  # Before each member: ..., the lengths of its name and extras.
_END = struct.Struct("<4sH4xH10x")  # The signature, the volume, ..., the number of members, ...
# What we keep of a member: its method, its compressed size, and the CRC of its bytes and name.
_ZIPPED = struct.Struct("<BQI")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_OTHER_METHODS = {9: "Deflate64", 93: "zstd", 95: "xz", 98: "PPMd"}
_ENCRYPTED, _UTF8 = 0x1, 0x800
_LONGEST_FIELD = 2**16 - 1
_LONGEST_LINK = 4096
_MAX_DIRECTORY_BYTES = 2**31


class _ZipFile(PinnedFile):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := super().seek(offset, whence)) < 0:
            raise OSError("it points to before its start")
        return position

    def read(self, size: int = -1) -> bytes:
        if min(size, self._file.size) > _MAX_DIRECTORY_BYTES:
            url = self._storage.url(self._file.key)
            raise over_limit(url, "has a list of members that is over the limit of 2 GiB")
        return super().read(size)


def zip_members(storage: Storage, file: FileInfo) -> Iterator[Member]:
    url = storage.url(file.key)
    infos, end = _directory(storage, file)
    check_count(url, len(infos))
    check_ratio(url, sum(info.file_size for info in infos), file.size)
    infos.sort(key=lambda info: info.header_offset)
    stops = [*(info.header_offset for info in infos), end][1:]
    for info, stop in zip(infos, stops, strict=True):
        member = _member(url, info, stop)
        if stat.S_ISLNK(info.external_attr >> 16) and member.zipped:
            target = b"/"
            if max(info.file_size, info.compress_size) <= _LONGEST_LINK:
                data = storage.read_range(file.key, member.start or 0, member.stop or 0, file.stamp)
                target = unzip(url, member.name, data, member.size, member.zipped)
            link = link_target(posixpath.dirname(member.name), target.decode(errors="replace"))
            member = Member(member.name, link=link)
        yield member


def _directory(storage: Storage, file: FileInfo) -> tuple[list[zipfile.ZipInfo], int]:
    """Return the entries, and where the members' bytes end."""
    url, start = storage.url(file.key), max(file.size - _END.size - _LONGEST_FIELD, 0)
    tail = storage.read_range(file.key, start, file.size, file.stamp)
    if (at := tail.rfind(b"PK\x05\x06", 0, len(tail) - _END.size + 4)) < 0:
        raise damaged(url, "is cut short: it lacks the list of members that ends a zip")
    try:
        _, volume, stated = _END.unpack_from(tail, at)
        if volume not in (0, _LONGEST_FIELD):
            raise SourceError(f"{url} is one of several volumes. Join them with `zip -s 0`.")
        with zipfile.ZipFile(_ZipFile(storage, file)) as opened:
            infos, end = opened.infolist(), opened.start_dir
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, struct.error) as error:
        raise damaged(url, f"is damaged ({error})") from error
    if stated not in (len(infos) % 2**16, _LONGEST_FIELD):  # zipfile does not compare them.
        raise damaged(url, f"is damaged: it counts {stated:,} members and lists {len(infos):,}")
    return infos, end


def _member(url: str, info: zipfile.ZipInfo, next_start: int) -> Member:
    written = info.orig_filename
    raw = written.encode("utf-8" if info.flag_bits & _UTF8 else "cp437")
    with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
        written = raw.decode()
    name, start, method = clean_name(url, written), info.header_offset, info.compress_type
    if written.endswith(("/", "\\")) and not info.file_size:
        return Member(f"{name}/")
    if info.flag_bits & _ENCRYPTED:
        raise SourceError(f"{url} has {name} encrypted. Unpack it, or zip it without a password.")
    if method not in _METHODS:
        raise SourceError(
            f"{url} has {name} compressed with {_OTHER_METHODS.get(method, f'method {method}')}, "
            "which is not read. Unpack it, or zip it again with Deflate."
        )
    least = start + _HEADER.size + len(raw) + info.compress_size
    if start < 0 or least > next_start:  # Overlapping members are also how a zip bomb is made.
        raise damaged(url, f"is damaged: {name} overlaps another member")
    if info.compress_size > 2 * info.file_size + _LONGEST_FIELD:
        raise damaged(url, f"is damaged: {name} has a wrong size")
    zipped = _ZIPPED.pack(method, info.compress_size, zlib.crc32(raw, info.CRC))
    return Member(name, start, min(least + _LONGEST_FIELD, next_start), info.file_size, zipped)


def unzip(url: str, name: str, data: bytes, size: int, zipped: bytes) -> bytes:
    """Return the content of the member that `data` begins with, and never more than its size.

    zipfile would need the zip's whole directory for this, once more in every part.
    """
    method, packed, crc = _ZIPPED.unpack(zipped)
    name_length, extras_length = _HEADER.unpack_from(data)
    start = _HEADER.size + name_length + extras_length
    with suppress(zlib.error, lzma.LZMAError, OSError, EOFError):
        content = _decompress(method, data[start : start + packed], size + 1)
        own_name = data[_HEADER.size : _HEADER.size + name_length]
        if len(content) == size and zlib.crc32(own_name, zlib.crc32(content)) == crc:
            return content
    raise damaged(url, f"is damaged: {name} does not match its checksum")


def _decompress(method: int, data: bytes, most: int) -> bytes:
    if method == zipfile.ZIP_DEFLATED:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most)
    if method == zipfile.ZIP_BZIP2:
        return bz2.BZ2Decompressor().decompress(data, most)
    if method == zipfile.ZIP_LZMA:  # As a .lzma file: 5 bytes of settings, and an unknown size.
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, MAX_MEMBER_BYTES)
        return decompressor.decompress(data[4:9] + b"\xff" * 8 + data[9:], most)[: most - 1]
    return data
