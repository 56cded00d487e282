"""A CSV that lists image files, each with a caption or a label."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill.formats.delimited import (
    NoHeaderError,
    Rows,
    bad_row,
    column_name,
    quoted_or_not,
    read_delimited,
)
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.names import natural_order
from shardmill.store.manifest import CARRIED
from shardmill.tasks.images.carried import typed
from shardmill.tasks.images.labels import labels_from_text
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import ImageReader, ImageShard, check_rows
from shardmill.tasks.images.readers.columns import PATH_NAMES, choose_columns
from shardmill.tasks.images.readers.listed_folders import (
    by_file_name,
    file_name_columns,
    noting_splits,
    opened,
    with_class_folders,
)
from shardmill.tasks.images.readers.tables import with_table_options
from shardmill.tasks.images.readers.text_table import Text, TextTable, split_column_in
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, ShardFiles, one_shard_per_file
from shardmill.tasks.sources.archives.archive import has_only_archived_images
from shardmill.tasks.sources.compression import without_compression
from shardmill.tasks.sources.documents import what_it_is
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import is_csv, parquet_keys
from shardmill.tasks.sources.split_names import split_named_in
from shardmill.tasks.sources.unread import refuse_twins

_PARSED_AT_ONCE = 2**16
_PLAIN_WORDS = {"image", "images", "img", "file", "path"}


class ImageCsv(ImageReader):
    name = "CSVs of images"
    description = "CSV with an image_path column, and labels or captions"

    def claim(self, listing: FileListing, options: ImageOptions) -> Claim:
        if parquet_keys(listing):  # A CSV beside Parquet files is a stray, such as a class list.
            return Claim([])
        if has_only_archived_images(listing):  # Their reader takes the lists beside them too.
            return Claim([])
        tables = [key for key in listing.files if is_csv(key)]
        if not listing.is_selection:  # Kaggle's sample_submission.csv has made-up labels.
            tables = [key for key in tables if "submission" not in posixpath.basename(key).lower()]
        found = {key for key in tables if lists_images(listing, key, options)}
        # A file that is named like those is a shard too, so that a damaged one is not passed over.
        shapes = {_shape(key) for key in found}
        return Claim([k for k in tables if _shape(k) in shapes or (found and split_named_in(k))])

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ImageOptions, sizes: PartSizes
    ) -> list[ShardFiles[ImageShard]]:
        refuse_twins(listing, keys)
        shards = one_shard_per_file(listing, keys, partial(_open, listing.storage, options, sizes))
        if not all(map(is_metadata_csv, keys)):
            return with_table_options(listing, shards, options)
        # Earlier releases took a list of nothing but paths as unlabelled, and all as one split.
        tables = with_class_folders(opened(shards), options, only_if_refused=True)
        return with_table_options(listing, [noting_splits(t, options) for t in tables], options)

    def notes(self, listing: FileListing, keys: Sequence[str]) -> list[str]:
        others = sorted({*filter(is_csv, listing.files)} - {*keys}, key=natural_order)
        return note_on(others, "Passed over {}, with no image_path in the header.")


def is_metadata_csv(key: str) -> bool:
    return posixpath.basename(key) == "metadata.csv"


def _shape(key: str) -> str:
    return re.sub("[0-9]+", "#", without_compression(posixpath.basename(key)))


def lists_images(listing: FileListing, key: str, options: ImageOptions) -> bool:
    try:
        with Csv(Text.of(listing.storage, listing.files[key]), options).rows():
            return True
    except NoHeaderError:
        # What a failed download leaves has no header either, and may stand for a shard.
        found = what_it_is(listing.storage, listing.files[key])
        if found and listing.files[key].size:
            raise SourceError(f"{listing.url(key)} {found}. Copy or download it again.") from None
        return False


@dataclass(frozen=True)
class Csv:
    text: Text
    options: ImageOptions
    is_metadata: bool = False  # Whether Hugging Face's names for the image's column count.

    @property
    def url(self) -> str:
        return self.text.url

    def has_header(self) -> bool:
        with suppress(NoHeaderError), self.rows():
            return True
        return False

    @contextmanager
    def rows(self, *, quoting: bool = True) -> Iterator[tuple[list[str], Rows]]:
        asked = self.options.image_column
        wanted = {column_name(asked)} if asked else {*PATH_NAMES}

        def rank(names: list[str]) -> int:
            # A title may well hold a plain word such as "images".
            found = wanted.intersection(names)
            if self.is_metadata and not asked:
                found.update(file_name_columns(names))
            return 2 * bool(found - _PLAIN_WORDS) + (len(names) > 1 or bool(asked)) if found else 0

        with self.text.open() as stream:
            described = f"a column {asked or 'image_path'}"
            yield read_delimited(stream, self.url, rank, described, quoting=quoting)

    def read(self, wanted: Sequence[str]) -> list[pa.ChunkedArray]:
        return quoted_or_not(partial(self._read, wanted))

    def _read(self, wanted: Sequence[str], quoting: bool) -> list[pa.ChunkedArray]:
        chunks, total = [list[pa.Array]() for _ in wanted], 0
        with self.rows(quoting=quoting) as (names, rows):
            places = [*map(names.index, wanted)]
            while some := list(islice(rows, _PARSED_AT_ONCE)):
                for line, row in some:
                    if len(row) <= max(places):
                        problem = f"it has {len(row)} cells and the header has {len(names)}"
                        raise bad_row(self.url, line, problem)
                check_rows(self.url, total := total + len(some))
                for own, at in zip(chunks, places, strict=True):
                    own.append(pa.array([row[at] for _, row in some], pa.large_string()))
        return [pa.chunked_array(own, pa.large_string()) for own in chunks]

    def table(self, sizes: PartSizes) -> TextTable:
        with self.rows() as (names, _):
            options = by_file_name(names, self.options) if self.is_metadata else self.options
            columns = choose_columns(self.url, pa.schema((n, pa.string()) for n in names), options)
        split = split_column_in(names, options)
        paths, *cells = self.read([columns.image, *columns.roles.values(), *split])
        splits = cells.pop() if split else None
        table, texts = dict(zip(columns.roles, cells, strict=True)), None
        table["path"] = pc.utf8_trim_whitespace(paths)
        if columns.label:
            texts = pc.utf8_trim_whitespace(table["label"])
            table["label"] = labels_from_text(texts, as_text=False)
        carried = {field.name: typed(table[CARRIED + field.name]) for field in columns.carried}
        table |= {CARRIED + name: values for name, values in carried.items()}
        columns = replace(columns, carried=tuple(pa.table(carried).schema))
        return TextTable(
            pa.table(table),
            columns,
            sizes,
            url=self.url,
            names=names,
            texts=texts,
            split_cells=splits,
        )


def _open(storage: Storage, options: ImageOptions, sizes: PartSizes, file: FileInfo) -> TextTable:
    return Csv(Text.of(storage, file), options).table(sizes)
