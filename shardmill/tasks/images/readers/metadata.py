"""Folders of images with a metadata.jsonl or metadata.csv, as Hugging Face's imagefolder has.

A metadata.csv with a file_name column is a CSV of images like any other, and has that reader.
"""

from collections.abc import Sequence

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import ImageReader, ImageShard, check_rows
from shardmill.tasks.images.readers.columns import cell_type, choose_columns
from shardmill.tasks.images.readers.csv import Csv, is_metadata_csv
from shardmill.tasks.images.readers.folders import METADATA_LINES, ClassFolders
from shardmill.tasks.images.readers.listed_folders import (
    by_file_name,
    by_split_folder,
    with_class_folders,
)
from shardmill.tasks.images.readers.tables import with_table_options
from shardmill.tasks.images.readers.text_table import Text, TextTable
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, Evidence, ShardFiles, one_shard_per_file
from shardmill.tasks.sources.archives.archive import has_only_archived_images
from shardmill.tasks.sources.json_rows import json_lines, table_of
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.unread import refuse_twins


class MetadataFolders(ImageReader):
    name = "metadata files"
    description = "Images with a metadata.jsonl or metadata.csv that has a file_name for each"

    def claim(self, listing: FileListing, options: ImageOptions) -> Claim:
        keys = metadata_keys(listing, options)
        if not keys or has_only_archived_images(listing):
            return Claim([])
        folders = ClassFolders()
        if any(getattr(options, name) for name in folders.refuses):
            return Claim(keys, Evidence.WEAK)
        # What was published as class folders before this reader came stays so.
        return Claim([] if folders.claim(listing, options).keys else keys, Evidence.LAST_RESORT)

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ImageOptions, sizes: PartSizes
    ) -> list[ShardFiles[ImageShard]]:
        refuse_twins(listing, keys)
        shards = one_shard_per_file(
            listing, keys, lambda file: read_list(Text.of(listing.storage, file), options, sizes)
        )
        found = [piece for shard in shards for piece in by_split_folder(shard, options)]
        return with_table_options(listing, with_class_folders(found, options), options)


def metadata_keys(listing: FileListing, options: ImageOptions) -> list[str]:
    return [
        key
        for key, file in listing.files.items()
        if key.endswith(METADATA_LINES)
        or (is_metadata_csv(key) and is_list_of_images(Text.of(listing.storage, file), options))
    ]


def is_list_of_images(text: Text, options: ImageOptions) -> bool:
    return text.url.endswith(METADATA_LINES) or _csv(text, options).has_header()


def read_list(text: Text, options: ImageOptions, sizes: PartSizes) -> TextTable:
    if not text.url.endswith(METADATA_LINES):
        return _csv(text, options).table(sizes)
    with text.open() as stream:
        rows = table_of(text.url, list(json_lines(stream, text.url)))
    check_rows(text.url, len(rows))
    if not len(rows):
        raise SourceError(f"{text.url} lists no images. Add a line for each, or remove the file.")
    columns = choose_columns(text.url, rows.schema, by_file_name(rows.column_names, options))
    if pa.types.is_struct(cell_type(rows[columns.image].type)):
        raise SourceError(f"{text.url} has objects in {columns.image}. Write each path as text.")
    return TextTable.of(text.url, rows, rows[columns.image], columns, options, sizes)


def _csv(text: Text, options: ImageOptions) -> Csv:
    return Csv(text, options, is_metadata=is_metadata_csv(text.url))
