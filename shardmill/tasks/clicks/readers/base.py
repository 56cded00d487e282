"""What a reader of click logs provides.

It yields Arrow batches, which `click_batch` makes without a copy. Their columns are:

    label         a number; absent if the source has no labels
    dense         a fixed-size list of numbers, with the empty cells filled in
    categorical   a fixed-size list of ids, or of keys below `Rules.modulo` with -1 for none
    keys          in place of that, under a declared schema: a struct of fixed-size lists of text
    error         optional: why the row cannot be read, in words that follow "line 7 ..."
    line          optional: the row's line, counted from 1 at the start of the range

A reader of lines also gives each batch the metadata `lines`: how many it has passed in the range.
"""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.formats.delimited import column_name
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Role, Schema
from shardmill.tasks.clicks.days import is_named_like_data
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.model.checks import Check, note_on
from shardmill.tasks.model.reader import Reader, ShardFiles
from shardmill.tasks.sources.hive import folder_columns
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.unread import like_data, passed_over

LABEL_NAMES = ("label", "labels", "click", "clicked", "is_click", "target", "y")
_FOLDER_LABELS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}


class ClickShard(ABC):
    """An open shard. It may be pickled, and read on another machine."""

    schema: Schema
    rules: Rules

    @property
    def knows_rows(self) -> bool:
        """False if only a scan can count the rows of its ranges."""
        return True

    @property
    @abstractmethod
    def source_file(self) -> tuple[Storage, FileInfo]:
        """One of its files."""

    @abstractmethod
    def ranges(self) -> list[tuple[int, int]]:
        """Return the positions between which it can be read independently."""

    @abstractmethod
    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]: ...

    def last_batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Like `batches`, for the pass after which a cache need not keep the range."""
        return self.batches(start, stop)

    @abstractmethod
    def reads(self, start: int, stop: int) -> tuple[int, int]:
        """Estimate the requests and bytes that `batches` takes."""

    @property
    def is_labelled(self) -> bool:
        return True

    @property
    def is_whole(self) -> bool:
        """False if a check of its reader will refuse it, so that no row should be read."""
        return True

    @property
    def batch_rows(self) -> int:
        return 8192  # So many stay in the CPU's cache.

    @property
    def notes(self) -> Sequence[str]:
        """Remarks for the user on how the shard is read."""
        return note_on(self.unread_columns, "These columns are not Criteo's, and are left out: {}.")

    @property
    def unread_columns(self) -> Sequence[str]:
        return ()

    @property
    def column_types(self) -> Mapping[str, str]:
        """The sort of values in each column, by name, on which all files must agree."""
        return {}

    def release(self) -> None:  # noqa: B027
        """Give up the batches that are kept in memory, if any are."""

    def place(self, role: Role) -> str:
        """Say where a row's values of this role lie, to begin "... has 7"."""
        return "it"


class ClickReader(Reader[ClickOptions, ClickShard]):
    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        others = passed_over(listing, read)
        named = (key for key in others if is_named_like_data(posixpath.basename(key)))
        return [*dict.fromkeys([*named, *like_data(others, read)])]

    def checks(self, shards: Sequence[ClickShard]) -> list[Check]:
        """Compare what the format declares, such as sizes and types, with what its files hold."""
        return []


def folder_label(storage: Storage, key: str) -> int | None:
    """Return the label of a file that lies in a folder such as label=1."""
    for name, value in folder_columns(posixpath.dirname(key)).items():
        if column_name(name) in LABEL_NAMES:
            if (label := _FOLDER_LABELS.get((value or "").lower())) is None:
                raise SourceError(
                    f"{storage.url(key)} is in a folder whose {name} is not 0 or 1. "
                    f"Correct it, or leave it out with {option('exclude')}."
                )
            return label
    return None


def with_folder_labels(
    storage: Storage, shards: Sequence[ShardFiles[ClickShard]]
) -> list[ShardFiles[ClickShard]]:
    """Make a folder's label part of the content of the shards in it."""
    labels = (folder_label(storage, shard.name) for shard in shards)
    return [
        shard if label is None else replace(shard, context=f"label={label}")
        for shard, label in zip(shards, labels, strict=True)
    ]


def click_batch(
    labels: NDArray[Any] | None, dense: NDArray[Any], categorical: NDArray[Any], **more: Any
) -> pa.RecordBatch:
    """Wrap arrays of [rows], [rows, dense values] and [rows, ids], and the optional columns."""
    columns = {} if labels is None else {"label": pa.array(labels)}
    for name, values in (("dense", dense), ("categorical", categorical)):
        if width := values.shape[1]:
            columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), width)
    return pa.record_batch(columns | more)


def error_column(rows: int, errors: Mapping[int, str]) -> dict[str, pa.Array]:
    """Return the `error` column for `click_batch`, or nothing if no row has one."""
    return {"error": pa.array(map(errors.get, range(rows)), pa.string())} if errors else {}


def even_bounds(rows: int, most: int) -> list[int]:
    """Cut `rows` into the fewest equal runs of up to `most`."""
    parts = -(-rows // most)
    return [0, *(rows * (index + 1) // parts for index in range(parts))]
