"""Criteo's click logs as text, plain or compressed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._threads import one_ahead
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import (
    ClickReader,
    ClickShard,
    click_batch,
    error_column,
    folder_label,
    with_folder_labels,
)
from shardmill.tasks.clicks.readers.dialect import LABEL, Dialect, bad_cell, is_wide, sniff
from shardmill.tasks.clicks.readers.text_file import MAX_LINE_BYTES, Text, utf8
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.schema import CRITEO
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, Evidence, ShardFiles, one_shard_per_file
from shardmill.tasks.sources.compression import COMPRESSED
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import parquet_keys
from shardmill.tasks.sources.split_names import split_named_in
from shardmill.tasks.sources.unread import stem

if TYPE_CHECKING:
    from shardmill.formats.click_lines import Grammar, Lines

_MAY_BE_TEXT = re.compile(
    rf"(.*\.(txt|tsv|csv|log|dat|c[0-9]{{3}})|[^.]*)({COMPRESSED})?", re.IGNORECASE
)
_SURELY_A_LOG = re.compile(rf"day[-_]?[0-9]+(\.(txt|tsv|csv))?({COMPRESSED}|\.zip)?", re.IGNORECASE)
_MOST_SNIFFED = 50


class ClickLogs(ClickReader):
    name = "click logs"
    description = (
        "Criteo's logs as text, compressed or not: a label, 13 integers and 26 hexadecimal ids"
    )

    def claim(self, listing: FileListing, options: ClickOptions) -> Claim:
        """A file that is named like a log counts as one, so a damaged one is never passed over."""
        found = {key for key in listing.files if _SURELY_A_LOG.fullmatch(key.rpartition("/")[2])}
        evidence = Evidence.STRONG if found else Evidence.WEAK
        if not any(key.lower().endswith(".parquet") for key in listing.files):
            found = _with_sniffed(listing, found)
        return Claim([key for key in listing.files if key in found], evidence)

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ClickOptions, sizes: PartSizes
    ) -> list[ShardFiles[ClickShard]]:
        def open_log(file: FileInfo) -> Log:
            text, rules = Text.open(listing.storage, file), Rules.for_raw_rows(CRITEO, options)
            dialect, label = (
                sniff(text.url, text.first_lines()),
                folder_label(text.storage, file.key),
            )
            return Log(
                text, dialect, CRITEO, rules, sizes, None if LABEL in dialect.roles else label
            )

        return with_folder_labels(listing.storage, one_shard_per_file(listing, keys, open_log))

    def explain(self, listing: FileListing, options: ClickOptions) -> None:
        for key in () if parquet_keys(listing) else _text_keys(listing):
            if listing.is_one_file or _is_named_for_a_split(posixpath.basename(key)):
                text = Text.open(listing.storage, listing.files[key])
                sniff(text.url, text.first_lines())


@dataclass(frozen=True)
class Log(ClickShard):
    text: Text
    dialect: Dialect
    schema: Schema
    rules: Rules
    sizes: PartSizes
    folder_label: int | None

    knows_rows = False

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.text.storage, self.text.file

    @property
    def is_labelled(self) -> bool:
        return LABEL in self.dialect.roles or self.folder_label is not None

    def ranges(self) -> list[tuple[int, int]]:
        """Return ranges of bytes. Each range has the lines that start in it."""
        size = self.text.file.size
        pieces = -(-size // self.sizes.text_bytes) if self.text.can_seek else 1
        return list(pairwise(size * number // pieces for number in range(pieces + 1)))

    def reads(self, start: int, stop: int) -> tuple[int, int]:
        return 1 + -(-(stop - start) // self.sizes.read_bytes), stop - start

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        from shardmill.formats.click_lines import parse

        passed, blocks = 0 if start else self.dialect.header_lines, self._blocks(start, stop)
        for text in blocks if self.text.can_seek else one_ahead(blocks):
            at = 0
            while at < len(text):
                lines, at, more = parse(text, at, self.batch_rows, self._grammar)
                batch, passed = self._batch(lines, passed, text), passed + more
                yield batch.replace_schema_metadata({"lines": str(passed)})

    @property
    def _grammar(self) -> "Grammar":
        from shardmill.formats.click_lines import Grammar

        dialect, rules = self.dialect, self.rules
        shape = (
            self.schema.width("dense"),
            self.schema.width("categorical"),
            dialect.roles,
            ord(dialect.delimiter),
            dialect.fewest_cells,
            dialect.most_cells,
            dialect.id_digits,
        )
        return Grammar(*shape, rules.dense_missing or 0, rules.modulo or 1)

    def _blocks(self, start: int, stop: int) -> Iterator[bytes]:
        """Yield blocks of whole lines."""
        with self.text.stream(self.sizes.read_bytes) as stream:

            def rest_of_line() -> bytes:
                rest = utf8(stream.readline(MAX_LINE_BYTES + 1))
                if len(rest) > MAX_LINE_BYTES:
                    raise self.text.line_too_long()
                return rest

            if start:
                stream.seek(start - 1)
                rest_of_line()
            else:
                if not self.text.encoding and stream.peek(3).startswith(b"\xef\xbb\xbf"):  # type: ignore[attr-defined]
                    stream.read(3)
                for _ in range(self.dialect.header_lines):
                    rest_of_line()
            while True:
                room = stop - stream.tell() if self.text.can_seek else self.sizes.read_bytes
                if room <= 0 or not (text := utf8(stream.read(min(room, self.sizes.read_bytes)))):
                    return
                if not text.endswith(b"\n"):
                    text += rest_of_line()
                yield text if text.endswith(b"\n") else self._finished(text + b"\n")

    def _finished(self, text: bytes) -> bytes:
        """The file has no last newline. That is usual, and so is a download that broke off."""
        from shardmill.formats.click_lines import TOO_FEW_CELLS, parse

        dialect, start = self.dialect, text.rfind(b"\n", 0, -1) + 1
        lines, _, _ = parse(text, start, 1, self._grammar)
        last = (
            text[start:].split(dialect.delimiter.encode())[-1].strip(b' "\r\n').removesuffix(b"\\N")
        )
        is_short_id = dialect.roles[-1] < LABEL and 0 < len(last) < dialect.id_digits
        if len(lines.faults) and (lines.faults[0, 0] == TOO_FEW_CELLS or is_short_id):
            raise SourceError(
                f"{self.text.url} is cut short: it ends in the middle of a line. "
                "Copy or download it again."
            )
        return text

    def _batch(self, lines: "Lines", lines_before: int, text: bytes) -> pa.RecordBatch:
        from shardmill.formats.click_lines import BAD_CELL

        def why_unreadable(fault: int, cell: int, start: int) -> str:
            line = text[start : text.index(b"\n", start)].decode(errors="replace")
            cells = line.rstrip("\r").split(self.dialect.delimiter)
            if fault != BAD_CELL:
                return f"has {len(cells)} cells, not {len(self.dialect.roles)}"
            return bad_cell(cells[cell], self.dialect.roles[cell])

        if self.folder_label is not None:
            lines.labels.fill(self.folder_label)
        faulty = np.flatnonzero(lines.faults[:, 0]).tolist()
        errors = {row: why_unreadable(*lines.faults[row, :3].tolist()) for row in faulty}
        return click_batch(
            *(lines.labels if self.is_labelled else None, lines.dense, lines.keys),
            line=lines.faults[:, 3] + lines_before + 1,
            **error_column(len(lines.labels), errors),
        )


def _with_sniffed(listing: FileListing, named: set[str]) -> set[str]:
    """Add the files whose first lines are a log's, and those that are named like them."""
    found, texts, alike = {*named}, _text_keys(listing), defaultdict(list)
    for key in texts:
        alike[re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "#", stem(posixpath.basename(key)))].append(key)
    for sniffed, keys in enumerate(alike.values()):
        if sniffed >= _MOST_SNIFFED and not found:
            break  # They are something else, such as a caption beside each image.
        if found.intersection(keys) or any(_is_log(listing, key) for key in keys[:3]):
            found.update(keys)
    splits = (key for key in texts if _is_named_for_a_split(posixpath.basename(key)))
    return found.union(splits) if found else found


def _text_keys(listing: FileListing) -> list[str]:
    keys = listing.files
    return [k for k in keys if listing.is_one_file or _MAY_BE_TEXT.fullmatch(posixpath.basename(k))]


def _is_named_for_a_split(name: str) -> bool:
    word = name.partition(".")[0]
    return word.isalpha() and split_named_in(word) is not None


def _is_log(listing: FileListing, key: str) -> bool:
    with suppress(SourceError):
        lines = Text.open(listing.storage, listing.files[key]).first_lines()
        # Prose has commas too, but not as many in every line.
        return is_wide(lines) and not any("\0" in line for line in lines[:2]) and _is_table(lines)
    return False


def _is_table(lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()][-20:]
    return 2 * sum(is_wide([line]) for line in filled) >= len(filled)
