"""The compressions that are read as a stream."""

import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill.storage.base import FileInfo, PinnedFile, Storage

# A pattern for the endings of compressed files, those that cannot be read included.
COMPRESSED = r"\.(?:gz|gzip|bz2|zst|zstd|lz4|br|xz|lzma|lzo|snappy|deflate|z)"

_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}
_UNREADABLE_MAGIC = {b"PK\x03\x04": "zip", b"\xfd7z": "xz"}
_HADOOPS = re.compile(r"\.(snappy|deflate|lzo|lz4)$")  # Hadoop frames these in its own way.


def compression_of(key: str, head: bytes) -> str | None:
    """Go by a file's first bytes, since a download may be unpacked and keep its name."""
    found = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
    return found or ("brotli" if head and key.lower().endswith(".br") else None)


def detect_compression(storage: Storage, file: FileInfo) -> str | None:
    """Return pyarrow's name for the file's compression. Raises if pyarrow cannot read it."""
    head = storage.read_range(file.key, 0, min(file.size, 4))
    if compression := compression_of(file.key, head):
        return compression
    others = [name for magic, name in _UNREADABLE_MAGIC.items() if head.startswith(magic)]
    for name in others or _HADOOPS.findall(file.key):
        raise SourceError(
            f"{storage.url(file.key)} is compressed with {name}. "
            "Unpack it, or use gzip, bzip2 or zstd."
        )
    return None


def without_compression(key: str) -> str:
    return re.sub(f"(?i){COMPRESSED}$", "", key)


@contextmanager
def unpacked(
    storage: Storage, file: FileInfo, compression: str | None, buffer_bytes: int
) -> Iterator["io.BufferedReader[Any]"]:
    """Open a file as a stream of its content, and explain any damage that reading it meets."""
    raw = io.BufferedReader(PinnedFile(storage, file), buffer_bytes)
    with decompressed(storage.url(file.key), raw, compression) as stream:
        yield stream


@contextmanager
def decompressed(
    url: str, stream: "io.BufferedReader[Any]", compression: str | None
) -> Iterator["io.BufferedReader[Any]"]:
    if compression == "xz":
        stream = io.BufferedReader(cast(Any, lzma.LZMAFile(stream)))  # noqa: SIM115
    elif compression:  # Python's own gzip takes the GIL for every 8 kB.
        stream = io.BufferedReader(pa.CompressedInputStream(stream, compression))
    try:
        yield stream
    except (OSError, pa.ArrowException, UnicodeError, lzma.LZMAError, EOFError) as error:
        is_short = isinstance(error, EOFError) or "Truncated" in str(error)
        problem = "is cut short" if is_short else f"is damaged ({error})"
        raise SourceError(f"{url} {problem}. Copy or download it again.") from error
