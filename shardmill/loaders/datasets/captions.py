"""Image paths and captions from a CSV file."""

import io
import os
from collections.abc import Iterator
from functools import cached_property

from shardmill._errors import SourceError
from shardmill.formats.delimited import bad_row, quoted_or_not, read_delimited
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.order.permutation import Indices
from shardmill.storage.locations import Location, open_file
from shardmill.storage.retries import with_retries
from shardmill.store.records import digest

_COLUMNS = ("image_path", "txt")


class CLIPDataSource(Dataset):
    """`(path, text)` for each row of a CSV file with the columns `image_path` and `txt`.

    Captions such as "NA" and "007" stay text. Relative paths start from the CSV's folder, or from
    the working directory if the first image is only there.

    Args:
        csv_file: The file's path or URL.

    Raises:
        SourceError: The file is missing, lacks those columns or has a malformed row.

    Example:
        Loader(CLIPDataSource("pairs.csv"), operations=[OpenCVLoadImageMap()])
    """

    def __init__(self, csv_file: Location) -> None:
        storage, _ = open_file(csv_file)
        self.csv_file, self._storage = storage.root, storage
        data = with_retries(lambda: storage.read(""))
        self._pairs = quoted_or_not(lambda quoting: [*_read_pairs(storage.root, data, quoting)])
        self._folder = storage.root.rpartition("/")[0]
        if not self._pairs:
            raise SourceError(f"{storage.root} has a header but no rows. Check the file.")
        first = self._pairs[0][0]
        if storage.is_local and not os.path.exists(self._path(first)) and os.path.exists(first):
            self._folder = os.getcwd()

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        return f"CLIPDataSource({self.csv_file!r})"

    def _path(self, path: str) -> str:
        return self._storage.locate(path if "://" in path else os.path.join(self._folder, path))

    def read_samples(self, indices: Indices) -> Iterator[tuple[str, str]]:
        pairs = map(self._pairs.__getitem__, indices.tolist())
        return ((self._path(path), text) for path, text in pairs)

    def describe_sample(self, index: int) -> str:
        return self._path(self._pairs[index][0])

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._pairs)


def _read_pairs(url: str, data: bytes, quoting: bool) -> Iterator[tuple[str, str]]:
    def is_header(names: list[str]) -> bool:
        return all(names.count(column) == 1 for column in _COLUMNS)

    stream, wanted = io.BufferedReader(io.BytesIO(data)), "one image_path and one txt column"
    names, rows = read_delimited(stream, url, is_header, wanted, quoting=quoting)
    path_at, text_at = map(names.index, _COLUMNS)
    for line, row in rows:
        if len(row) <= max(path_at, text_at):
            raise bad_row(url, line, f"it has {len(row)} cells and the header has {len(names)}")
        if not row[path_at].strip():
            raise bad_row(url, line, "its image_path is empty")
        yield row[path_at].strip(), row[text_at]
