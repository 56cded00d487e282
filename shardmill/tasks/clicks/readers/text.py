"""Criteo's click logs as text, plain or compressed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from shardmill._errors import SourceError
from shardmill.storage.base import FileInfo
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import (
    ClickReader,
    ClickShard,
    folder_label,
    with_folder_labels,
)
from shardmill.tasks.clicks.readers.dialect import LABEL, is_wide, sniff
from shardmill.tasks.clicks.readers.text_shard import Log, by_split
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.schema import CRITEO
from shardmill.tasks.clicks.tables.text_file import Text, text_keys
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import (
    Claim,
    Evidence,
    ShardFiles,
    one_shard_per_file,
    one_shard_per_split,
)
from shardmill.tasks.sources.compression import COMPRESSED
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import parquet_keys
from shardmill.tasks.sources.split_names import split_named_in
from shardmill.tasks.sources.unread import stem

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

        files = with_folder_labels(listing.storage, one_shard_per_file(listing, keys, open_log))
        return one_shard_per_split(listing, files, options.split_column, by_split)

    def explain(self, listing: FileListing, options: ClickOptions) -> None:
        for key in () if parquet_keys(listing) else text_keys(listing):
            if listing.is_one_file or _is_named_for_a_split(posixpath.basename(key)):
                text = Text.open(listing.storage, listing.files[key])
                sniff(text.url, text.first_lines())


def _with_sniffed(listing: FileListing, named: set[str]) -> set[str]:
    """Add the files whose first lines are a log's, and those that are named like them."""
    found, texts, alike = {*named}, text_keys(listing), defaultdict(list)
    for key in texts:
        alike[re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "#", stem(posixpath.basename(key)))].append(key)
    for sniffed, keys in enumerate(alike.values()):
        if sniffed >= _MOST_SNIFFED and not found:
            break  # They are something else, such as a caption beside each image.
        if found.intersection(keys) or any(_is_log(listing, key) for key in keys[:3]):
            found.update(keys)
    splits = (key for key in texts if _is_named_for_a_split(posixpath.basename(key)))
    return found.union(splits) if found else found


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
