"""What a user asks to correct: the rows of a CSV, or Python values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from shardmill._errors import SourceError, UsageError
from shardmill.formats.delimited import bad_row, quoted_or_not, read_delimited
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.locations import open_file
from shardmill.tasks.sources.compression import detect_compression, unpacked

MAX_ROWS = 5_000_000
LABEL_COLUMNS = ("label", "class_name", "class_number")
_READ_BYTES = 2**20


class Request(NamedTuple):
    where: str  # For messages.
    id: str
    label: str | int | None = None  # None where none is needed. "" stands for no class.
    column: str = "class_name"  # One of `LABEL_COLUMNS`, which says how to read text.


def read_requests(given: Any, *, with_labels: bool) -> list[Request]:
    if isinstance(given, str | os.PathLike):
        storage, file = open_file(given)
        if found := quoted_or_not(partial(_read_csv, storage, file, with_labels)):
            return found
        raise SourceError(f"{storage.url(file.key)} lists no image. Give each a row.")
    if not isinstance(given, Mapping if with_labels else Iterable):
        wanted = "a dict from ids to labels" if with_labels else "a list of ids"
        raise UsageError(
            f"A {type(given).__name__} cannot be read as corrections. Give a CSV, or {wanted}."
        )
    if not (with_labels and isinstance(given, Mapping)):
        return [Request("The list", str(id).strip()) for id in given]
    return [
        Request("The dict", str(id).strip(), label)
        for id, labels in given.items()
        for label in _labels(labels)
    ]


def _labels(value: Any) -> Sequence[str | int]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    items = [*value] if is_several else [value]
    return [item.__index__() if hasattr(item, "__index__") else str(item) for item in items] or [""]


def _read_csv(storage: Storage, file: FileInfo, with_labels: bool, quoting: bool) -> list[Request]:
    url, found = storage.url(file.key), list[Request]()
    wanted = "the columns id and label" if with_labels else "the column id"

    def is_header(names: list[str]) -> bool:
        return "id" in names and not (with_labels and {*LABEL_COLUMNS}.isdisjoint(names))

    with unpacked(storage, file, detect_compression(storage, file), _READ_BYTES) as stream:
        header, rows = read_delimited(stream, url, is_header, wanted, quoting=quoting)
        column = next((name for name in LABEL_COLUMNS if name in header), "")
        names = ["id", column] if with_labels else ["id"]
        for name in (name for name in names if header.count(name) > 1):
            raise SourceError(f"{url} has several columns named {name}. Keep one.")
        places = [*map(header.index, names)]
        for line, row in rows:
            if len(row) <= max(places):
                raise bad_row(
                    url, line, f"it has {len(row)} cells and the header has {len(header)}"
                )
            id, *label = (row[at].strip() for at in places)
            found.append(Request(f"{url}, line {line},", id, next(iter(label), None), column))
            if len(found) > MAX_ROWS:
                raise SourceError(
                    f"{url} is over the limit of {MAX_ROWS:,} rows. Correct the source instead."
                )
    return found
