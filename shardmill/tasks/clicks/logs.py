"""Click logs as text, plain or gzip."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._threads import one_ahead
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.tasks.clicks.dialect import LABEL, Dialect, cell_name, sniff
from shardmill.tasks.clicks.rules import DENSE_COLUMNS, ID_COLUMNS, Chunk, Chunks, Piece, Rules
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import SourceShard, what_it_is

if TYPE_CHECKING:
    from shardmill.formats.click_lines import Grammar, Lines

MAX_LINE_BYTES = 2**16
PIECE_BYTES = 256 * 2**20  # About a million lines.

_READ_BYTES = 4 * 2**20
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
    """A file's text as UTF-8 with newlines, whatever it is stored as."""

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
    def stream(self, buffer_bytes: int = _READ_BYTES) -> Iterator[IO[bytes]]:
        stream: Any = io.BufferedReader(PinnedFile(self.storage, self.file), buffer_bytes)
        if self.is_gzip:
            # Python's own gzip takes the GIL for every 8 kB.
            stream = io.BufferedReader(pa.CompressedInputStream(stream, "gzip"))
        if self.encoding:
            stream = io.BufferedReader(_AsUtf8(io.TextIOWrapper(stream, self.encoding, "replace")))
        try:
            yield stream
        except (OSError, pa.ArrowException, UnicodeError) as error:
            problem = "is cut short" if "Truncated" in str(error) else f"is damaged ({error})"
            raise SourceError(f"{self.url} {problem}. Copy or download it again.") from error

    def first_lines(self) -> list[str]:
        with self.stream(_SAMPLE_BYTES) as stream:
            sample = stream.read(_SAMPLE_BYTES)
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


class _AsUtf8(io.RawIOBase):
    def __init__(self, text: IO[str]) -> None:
        self._text, self._ready = text, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._ready or self._text.read(len(buffer)).encode(errors="replace")
        size = min(len(data), len(buffer))
        buffer[:size], self._ready = data[:size], data[size:]
        return size


@dataclass(frozen=True)
class Log:
    text: Text
    dialect: Dialect
    rules: Rules
    chunk_rows = 8192

    @property
    def storage(self) -> Storage:
        return self.text.storage

    @property
    def files(self) -> list[FileInfo]:
        return [self.text.file]

    @property
    def is_labelled(self) -> bool:
        return LABEL in self.dialect.roles

    def ranges(self) -> list[tuple[int, int]]:
        """Of bytes. Each has the lines that start in it."""
        size = self.text.file.size
        pieces = -(-size // PIECE_BYTES) if self.text.can_seek else 1
        return list(pairwise(size * number // pieces for number in range(pieces + 1)))

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        return 1 + -(-(stop - start) // _READ_BYTES), stop - start

    def chunks(self, start: int, stop: int, before: Piece | None) -> Chunks:
        from shardmill.formats.click_lines import parse

        row, first_line = (before.rows, before.lines) if before else (0, 0)
        line = first_line + (0 if start else self.dialect.header_lines)
        blocks = self._blocks(start, stop)
        for text in blocks if self.text.can_seek else one_ahead(blocks):
            at = 0
            while at < len(text):
                lines, at, passed = parse(text, at, self.chunk_rows, self._grammar)
                if len(lines.labels):
                    yield self._chunk(row, line, lines, text)
                row, line = row + len(lines.labels), line + passed
        return line - first_line

    @property
    def _grammar(self) -> "Grammar":
        from shardmill.formats.click_lines import Grammar

        dialect, rules = self.dialect, self.rules
        shape = (
            DENSE_COLUMNS,
            ID_COLUMNS,
            dialect.roles,
            ord(dialect.delimiter),
            dialect.fewest_cells,
            dialect.most_cells,
            dialect.id_digits,
        )
        return Grammar(*shape, rules.dense_missing or 0, rules.modulo or 1)

    def _blocks(self, start: int, stop: int) -> Iterator[bytes]:
        """Whole lines."""
        with self.text.stream() as stream:

            def rest_of_line() -> bytes:
                rest = stream.readline(MAX_LINE_BYTES + 1)
                if len(rest) > MAX_LINE_BYTES:
                    raise self.text.line_too_long()
                return rest

            if start:
                stream.seek(start - 1)
                rest_of_line()
            else:
                if stream.peek(3).startswith(b"\xef\xbb\xbf"):  # type: ignore[attr-defined]
                    stream.read(3)
                for _ in range(self.dialect.header_lines):
                    rest_of_line()
            while True:
                room = stop - stream.tell() if self.text.can_seek else _READ_BYTES
                if room <= 0 or not (text := stream.read(min(room, _READ_BYTES))):
                    return
                if not text.endswith(b"\n"):
                    text += rest_of_line()
                yield text if text.endswith(b"\n") else self._finished(text + b"\n")

    def _finished(self, text: bytes) -> bytes:
        """The file has no last newline. That is usual, and so is a download that broke off."""
        from shardmill.formats.click_lines import TOO_FEW_CELLS, parse

        dialect, start = self.dialect, text.rfind(b"\n", 0, -1) + 1
        lines, _, _ = parse(text, start, 1, self._grammar)
        last = text[start:].split(dialect.delimiter.encode())[-1].strip(b' "\r\n')
        is_short_id = dialect.roles[-1] < LABEL and 0 < len(last) < dialect.id_digits
        if len(lines.faults) and (lines.faults[0, 0] == TOO_FEW_CELLS or is_short_id):
            raise SourceError(
                f"{self.text.url} is cut short: it ends in the middle of a line. "
                "Copy or download it again."
            )
        return text

    def _chunk(self, first_row: int, lines_before: int, lines: "Lines", text: bytes) -> Chunk:
        from shardmill.formats.click_lines import BAD_CELL

        def place(row: int, _part: int = 0) -> str:
            return f"line {lines_before + lines.faults[row, 3] + 1}"

        def why_unreadable(row: int) -> str:
            fault, cell, start, _ = lines.faults[row].tolist()
            line = text[start : text.index(b"\n", start)].decode(errors="replace")
            cells, roles = line.rstrip("\r").split(self.dialect.delimiter), self.dialect.roles
            if fault != BAD_CELL:
                return f"{place(row)} has {len(cells)} cells, not {self.dialect.most_cells}"
            name = cell_name(roles[cell])
            wanted = "a hexadecimal id" if name.startswith("C") else "a whole number"
            return f"{place(row)} has {cells[cell][:40]!r} for {name}, not {wanted}"

        dense = lines.dense + (self.rules.dense_add or 0)
        labels = lines.labels if self.is_labelled else None
        unreadable = lines.faults[:, 0] != 0
        return Chunk(first_row, labels, dense, lines.keys, place, unreadable, why_unreadable)


def open_log(storage: Storage, shard: SourceShard, options: Options) -> Log:
    text = Text.open(storage, shard.files[0])
    rules = Rules.for_keys(
        options,
        dense_log=True,
        dense_missing=options.dense_missing,
        dense_add=options.dense_add,
        clip_dense=options.clip_dense,
    )
    return Log(text, sniff(text.url, text.first_lines()), rules)
