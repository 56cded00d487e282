"""Open a text file that may be compressed, and may not be UTF-8."""

import io
import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any

from shardmill._errors import SourceError
from shardmill._threads import one_ahead
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.sources.compression import COMPRESSED, detect_compression, unpacked
from shardmill.tasks.sources.documents import what_it_is
from shardmill.tasks.sources.listing import FileListing

MAX_LINE_BYTES = 2**16

_SAMPLE_BYTES = 2**18
_MAY_BE_TEXT = re.compile(
    rf"(.*\.(txt|tsv|csv|log|dat|c[0-9]{{3}})|[^.]*)({COMPRESSED})?", re.IGNORECASE
)


@dataclass(frozen=True)
class Text:
    """A text file, plain or compressed."""

    storage: Storage
    file: FileInfo
    compression: str | None = None
    encoding: str | None = None  # None if its bytes can be parsed as they are.

    @classmethod
    def open(cls, storage: Storage, file: FileInfo) -> "Text":
        url = storage.url(file.key)
        if found := what_it_is(storage, file):
            raise SourceError(f"{url} {found}. Copy or download it again.")
        raw = cls(storage, file, detect_compression(storage, file))
        with raw.stream(_SAMPLE_BYTES) as stream:
            sample = stream.read(MAX_LINE_BYTES)
        encoding = json.detect_encoding(sample)  # By its byte order mark, else UTF-8.
        if sample[257:262] == b"ustar":
            raise SourceError(f"{url} is a tar archive. Unpack it, and give its logs.")
        as_it_is = encoding.startswith("utf-8") and (b"\n" in sample or b"\r" not in sample)
        return cls(storage, file, raw.compression, None if as_it_is else encoding)

    @property
    def url(self) -> str:
        return self.storage.url(self.file.key)

    @property
    def can_seek(self) -> bool:
        return not (self.compression or self.encoding)

    @contextmanager
    def stream(self, buffer_bytes: int) -> Iterator[IO[Any]]:
        """Open it as bytes, or as text if it has an `encoding`. `utf8` takes either."""
        with unpacked(self.storage, self.file, self.compression, buffer_bytes) as stream:
            yield io.TextIOWrapper(stream, self.encoding, "replace") if self.encoding else stream

    def first_lines(self) -> list[str]:
        with self.stream(_SAMPLE_BYTES) as stream:
            sample = utf8(stream.read(_SAMPLE_BYTES))
        *whole, rest = sample.decode("utf-8-sig", "replace").split("\n")
        # A last line without its newline may be cut short, so it is evidence only if it is alone.
        is_alone = len(sample) < _SAMPLE_BYTES and sum(bool(line.strip()) for line in whole) < 2
        if len(rest) > MAX_LINE_BYTES:
            raise self.line_too_long()
        return [*whole, rest] if is_alone else whole

    def ranges(self, most_bytes: int) -> list[tuple[int, int]]:
        """Return ranges of bytes. Each range has the lines that start in it."""
        size = self.file.size
        pieces = -(-size // most_bytes) if self.can_seek else 1
        return list(pairwise(size * number // pieces for number in range(pieces + 1)))

    def blocks(self, start: int, stop: int, header_lines: int, size: int) -> Iterator[bytes]:
        """Yield a range as blocks of whole lines. The file's last line may lack its newline."""
        blocks = self._blocks(start, stop, header_lines, size)
        return blocks if self.can_seek else one_ahead(blocks)

    def _blocks(self, start: int, stop: int, header_lines: int, size: int) -> Iterator[bytes]:
        with self.stream(size) as stream:

            def rest_of_line() -> bytes:
                rest = utf8(stream.readline(MAX_LINE_BYTES + 1))
                if len(rest) > MAX_LINE_BYTES:
                    raise self.line_too_long()
                return rest

            if start:
                stream.seek(start - 1)
                rest_of_line()
            else:
                if not self.encoding and stream.peek(3).startswith(b"\xef\xbb\xbf"):  # type: ignore[attr-defined]
                    stream.read(3)
                for _ in range(header_lines):
                    rest_of_line()
            while True:
                room = stop - stream.tell() if self.can_seek else size
                if room <= 0 or not (text := utf8(stream.read(min(room, size)))):
                    return
                if not text.endswith(b"\n"):
                    text += rest_of_line()
                yield text

    def line_too_long(self) -> SourceError:
        return SourceError(
            f"{self.url} has a line over the limit of {MAX_LINE_BYTES:,} bytes. "
            "Check that it is a click log, and copy it again if it is."
        )


def text_keys(listing: FileListing) -> list[str]:
    keys = listing.files
    return [k for k in keys if listing.is_one_file or _MAY_BE_TEXT.fullmatch(posixpath.basename(k))]


def utf8(data: bytes | str) -> bytes:
    return data if isinstance(data, bytes) else data.encode(errors="replace")
