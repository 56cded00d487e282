"""Which files of a source are tables, and opening one."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress

from shardmill._errors import SourceError
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.clicks.days import is_named_like_data
from shardmill.tasks.clicks.tables.base import RawTable
from shardmill.tasks.clicks.tables.delimited import DelimitedTable
from shardmill.tasks.clicks.tables.parquet import ParquetTable
from shardmill.tasks.clicks.tables.text_file import text_keys
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.hive import folder_columns
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import is_csv, parquet_keys
from shardmill.tasks.sources.unread import passed_over

_PART = re.compile(r"part-|[0-9]{6}_[0-9]")  # How Spark and Hive name theirs.


def table_keys(listing: FileListing, wanted: Sequence[str], header: Sequence[str]) -> list[str]:
    """A file that is named like a table counts as one, so a damaged one is never passed over."""

    def is_table(key: str) -> bool:
        name = posixpath.basename(key)
        if listing.is_one_file or is_csv(name) or is_named_like_data(name) or _PART.match(name):
            return True
        with suppress(SourceError):
            DelimitedTable.open(listing.storage, listing.files[key], PartSizes(), wanted, header)
            return True
        return False

    may_hold_data = {*passed_over(listing, ())}
    texts = (key for key in text_keys(listing) if key in may_hold_data or listing.is_one_file)
    return parquet_keys(listing) or [*filter(is_table, texts)]


def open_table(
    storage: Storage,
    file: FileInfo,
    sizes: PartSizes,
    wanted: Sequence[str],
    header: Sequence[str],
    *,
    is_parquet: bool,
) -> RawTable:
    if is_parquet:
        return ParquetTable.open(storage, file, sizes)
    return DelimitedTable.open(storage, file, sizes, wanted, header)


def in_folders(storage: Storage, key: str, names: Sequence[str]) -> dict[str, str | None]:
    """Return the values that `key=value` folders give any of these columns."""
    found = folder_columns(posixpath.dirname(storage.url(key)))
    found = {column_name(name): value for name, value in found.items()}
    return {name: found[column_name(name)] for name in names if column_name(name) in found}
