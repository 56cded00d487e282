"""Open a text file that may be compressed, and may not be UTF-8."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.tasks.sources.documents import what_it_is

MAX_LINE_BYTES = 2**16

_SAMPLE_BYTES = 2**18
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    b"BZh": "bzip2",
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7z": "xz",
}


@dataclass(frozen=True)
class Text:
    """A text file, plain or gzip."""

    storage: Storage
    file: FileInfo
    is_gzip: bool = False
    encoding: str | None = None  # None if its bytes can be parsed as they are.

    @classmethod
    def open(cls, storage: Storage, file: FileInfo) -> "Text":
        url, head = storage.url(file.key), storage.read_range(file.key, 0, min(file.size, 4))
        if found := what_it_is(storage, file):
            raise SourceError(f"{url} {found}. Copy or download it again.")
        for magic, name in _OTHER_ARCHIVES.items():
            if head.startswith(magic):
                raise SourceError(f"{url} is compressed with {name}. Unpack it, or use gzip.")
        raw = cls(storage, file, head.startswith(_GZIP))
        with raw.stream(_SAMPLE_BYTES) as stream:
            sample = stream.read(MAX_LINE_BYTES)
        encoding = json.detect_encoding(sample)  # By its byte order mark, else UTF-8.
        if sample[257:262] == b"ustar":
            raise SourceError(f"{url} is a tar archive. Unpack it, and give its logs.")
        as_it_is = encoding.startswith("utf-8") and (b"\n" in sample or b"\r" not in sample)
        return cls(storage, file, raw.is_gzip, None if as_it_is else encoding)

    @property
    def url(self) -> str:
        return self.storage.url(self.file.key)

    @property
    def can_seek(self) -> bool:
        return not (self.is_gzip or self.encoding)

    @contextmanager
    def stream(self, buffer_bytes: int) -> Iterator[IO[Any]]:
        """Open it as bytes, or as text if it has an `encoding`. `utf8` takes either."""
        stream: Any = io.BufferedReader(PinnedFile(self.storage, self.file), buffer_bytes)
        if self.is_gzip:
            # Python's own gzip takes the GIL for every 8 kB.
            stream = io.BufferedReader(pa.CompressedInputStream(stream, "gzip"))
        if self.encoding:
            stream = io.TextIOWrapper(stream, self.encoding, "replace")
        try:
            yield stream
        except (OSError, pa.ArrowException, UnicodeError) as error:
            problem = "is cut short" if "Truncated" in str(error) else f"is damaged ({error})"
            raise SourceError(f"{self.url} {problem}. Copy or download it again.") from error

    def first_lines(self) -> list[str]:
        with self.stream(_SAMPLE_BYTES) as stream:
            sample = utf8(stream.read(_SAMPLE_BYTES))
        *whole, rest = sample.decode("utf-8-sig", "replace").split("\n")
        # A last line without its newline may be cut short, so it is evidence only if it is alone.
        is_alone = len(sample) < _SAMPLE_BYTES and sum(bool(line.strip()) for line in whole) < 2
        if len(rest) > MAX_LINE_BYTES:
            raise self.line_too_long()
        return [*whole, rest] if is_alone else whole

    def line_too_long(self) -> SourceError:
        return SourceError(
            f"{self.url} has a line over the limit of {MAX_LINE_BYTES:,} bytes. "
            "Check that it is a click log, and copy it again if it is."
        )


def utf8(data: bytes | str) -> bytes:
    return data if isinstance(data, bytes) else data.encode(errors="replace")
