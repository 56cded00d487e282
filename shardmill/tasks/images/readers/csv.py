"""A CSV that lists image files, each with a caption or a label."""

import io
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill.formats.delimited import NoHeaderError, bad_row, column_name, read_delimited
from shardmill.storage.base import FileInfo, PinnedFile, Storage
from shardmill.storage.names import natural_order
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import ImageReader, ImageShard, PathTable, check_rows
from shardmill.tasks.images.readers.columns import PATH_NAMES, choose_columns
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, ShardFiles, one_shard_per_file
from shardmill.tasks.sources.documents import what_it_is
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import is_csv, parquet_keys
from shardmill.tasks.sources.splits import split_named_in

_READ_BYTES = 2**20
_PARSED_AT_ONCE = 2**16
_SCHEMA = pa.schema([("path", pa.large_string()), ("caption", pa.large_string())])
_PLAIN_WORDS = {"image", "images", "img", "file", "path"}
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]*)?$"
_NO_LABEL = ["", "-1", "-1.0", "nan"]
_NO_NUMBER = [*_NO_LABEL, "na", "n/a", "null", "none"]


class ImageCsv(ImageReader):
    name = "CSVs of images"
    description = "CSV with an image_path column, and labels or captions"

    def claim(self, listing: FileListing, options: ImageOptions) -> Claim:
        if parquet_keys(listing):  # A CSV beside Parquet files is a stray, such as a class list.
            return Claim([])
        tables = [key for key in listing.files if is_csv(key)]
        if not listing.is_selection:  # Kaggle's sample_submission.csv has made-up labels.
            tables = [key for key in tables if "submission" not in posixpath.basename(key).lower()]
        found = {key for key in tables if _lists_images(listing, key, options)}
        # A file that is named like those is a shard too, so that a damaged one is not passed over.
        shapes = {_shape(key) for key in found}
        return Claim([k for k in tables if _shape(k) in shapes or (found and split_named_in(k))])

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ImageOptions, sizes: PartSizes
    ) -> list[ShardFiles[ImageShard]]:
        return one_shard_per_file(listing, keys, partial(_open, listing.storage, options, sizes))

    def notes(self, listing: FileListing, keys: Sequence[str]) -> list[str]:
        others = sorted({*filter(is_csv, listing.files)} - {*keys}, key=natural_order)
        return note_on(others, "Passed over {}, with no image_path in the header.")


def _shape(key: str) -> str:
    return re.sub("[0-9]+", "#", posixpath.basename(key))


def _lists_images(listing: FileListing, key: str, options: ImageOptions) -> bool:
    try:
        _open_rows(listing.storage, listing.files[key], options)
    except NoHeaderError:
        # What a failed download leaves has no header either, and may stand for a shard.
        found = what_it_is(listing.storage, listing.files[key])
        if found and listing.files[key].size:
            raise SourceError(f"{listing.url(key)} {found}. Copy or download it again.") from None
        return False
    return True


def _open_rows(
    storage: Storage, file: FileInfo, options: ImageOptions
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    wanted = {column_name(options.image_column)} if options.image_column else {*PATH_NAMES}

    def rank(names: list[str]) -> int:
        # A title may well hold a plain word such as "images".
        found = wanted.intersection(names)
        return (
            2 * bool(found - _PLAIN_WORDS) + (len(names) > 1 or bool(options.image_column))
            if found
            else 0
        )

    stream = io.BufferedReader(PinnedFile(storage, file), _READ_BYTES)
    described = f"a column {options.image_column or 'image_path'}"
    return read_delimited(stream, storage.url(file.key), rank, described)


def _open(storage: Storage, options: ImageOptions, sizes: PartSizes, file: FileInfo) -> PathTable:
    url, (names, rows) = storage.url(file.key), _open_rows(storage, file, options)
    columns = choose_columns(url, pa.schema([(name, pa.string()) for name in names]), options)
    path_at = names.index(columns.image)
    target_at = names.index(columns.label or columns.text or columns.image)
    batches, total = [], 0
    while some := list(islice(rows, _PARSED_AT_ONCE)):
        for line, row in some:
            if len(row) <= max(path_at, target_at):
                raise bad_row(url, line, f"it has {len(row)} cells and the header has {len(names)}")
        check_rows(url, total := total + len(some))
        cells = ([row[path_at].strip() for _, row in some], [row[target_at] for _, row in some])
        batches.append(pa.record_batch(list(cells), _SCHEMA))
    table = pa.Table.from_batches(batches, _SCHEMA)
    if columns.label is None:
        return PathTable(table if columns.text else table.select(["path"]), columns, sizes)
    texts = pc.utf8_trim_whitespace(table["caption"])
    labelled = pa.table({"path": table["path"], "label": _as_labels(texts, as_text=False)})
    return _Labelled(labelled, columns, sizes, texts=texts)


@dataclass(frozen=True, kw_only=True)
class _Labelled(PathTable):
    """A CSV has no types. Its labels are numbers if all can be, here and in the other CSVs."""

    texts: pa.ChunkedArray

    def with_text_labels(self) -> ImageShard:
        labels = _as_labels(self.texts, as_text=True)
        return replace(self, table=self.table.set_column(1, "label", labels))


def _as_labels(cells: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray:
    def without(words: list[str]) -> pa.ChunkedArray:
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(words)), None, cells)

    numbers = without(_NO_NUMBER)
    if as_text or pc.all(pc.match_substring_regex(numbers, _NUMBER)).as_py() is False:
        return without(_NO_LABEL)
    return numbers.cast(pa.float64())
