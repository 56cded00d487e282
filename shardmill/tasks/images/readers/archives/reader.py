"""Claim a source's archives, and tell from the first which form their images have."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from shardmill._threads import ordered_map
from shardmill.store.records import digest
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.archives.class_folders import ArchivedFolders, is_flat
from shardmill.tasks.images.readers.archives.contents import Contents, may_list_images, visible
from shardmill.tasks.images.readers.archives.img2dataset import unfinished_notes
from shardmill.tasks.images.readers.archives.lists import listed_shards
from shardmill.tasks.images.readers.archives.mounts import named_like_classes
from shardmill.tasks.images.readers.archives.webdataset import is_webdataset, webdataset_shards
from shardmill.tasks.images.readers.base import ImageReader, ImageShard
from shardmill.tasks.images.readers.folders import ClassFolders
from shardmill.tasks.images.readers.listed_folders import split_folders
from shardmill.tasks.images.readers.metadata import MetadataFolders, is_list_of_images
from shardmill.tasks.images.readers.text_table import Text
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, Evidence, ShardFiles
from shardmill.tasks.sources.archives.archive import ENDING, Archive, archive_keys
from shardmill.tasks.sources.listing import IMAGE_EXTENSIONS, FileListing
from shardmill.tasks.sources.unread import like_data, passed_over, refuse_twins, split_if_any, stem

_MOST_LISTED_AT_ONCE = 8


class Archives(ImageReader):
    name = "archives of images"
    description = "Zips or tars of class folders, of images with a list, or of WebDataset samples"

    def claim(self, listing: FileListing, options: ImageOptions) -> Claim:
        """Open none: beside other data, an archive is often just the download of that data."""
        keys = archive_keys(listing)
        if keys and any(
            r.claim(listing, options).keys for r in (ClassFolders(), MetadataFolders())
        ):
            every = (*listing.files, *(file.key for file in listing.hidden))
            images = [key for key in every if key.lower().endswith(IMAGE_EXTENSIONS)]
            keys = keys if like_data(keys, images) else []
        return Claim(keys, Evidence.LAST_RESORT)

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ImageOptions, sizes: PartSizes
    ) -> Sequence[ShardFiles[ImageShard]]:
        refuse_twins(listing, keys)
        lister = _Lister(listing, options)
        if beside := _lists_beside(listing, options):
            return listed_shards(listing, lister.each(keys), beside, options, sizes)
        key, files = lister.first(keys)
        if is_webdataset(files, options):
            is_cut = not split_if_any(key) and bool(split_folders(key, files["name"]))
            return webdataset_shards(
                listing, keys, lister.members, options, sizes, has_split_folders=is_cut
            )

        # Thousands of tars may each be a class. If the first is, the others need not be read yet.
        many = {*keys} if options.unlabelled else named_like_classes(keys)
        flat = [key for key in keys if key in many]
        listed = lister.each(flat[:1])
        if all(map(is_flat, listed.values())):
            listed = lister.each([key for key in keys if key not in many])
        else:
            listed, flat = listed | lister.each([key for key in keys if key not in listed]), []
        if any(contents.lists for contents in listed.values()):
            return listed_shards(listing, listed | lister.each(flat), {}, options, sizes)
        options.refuse_for("archives of class folders", *ClassFolders.refuses)
        # Leaving out one archive must not change the others.
        patterns = [pattern for pattern in listing.exclude if not ENDING.search(pattern)]
        later = {key: partial(lister.contents, patterns, key) for key in flat}
        context = digest(patterns) if patterns else ""
        return ArchivedFolders(listing, listed, later, context, options, sizes).shards()

    def notes(self, listing: FileListing, keys: Sequence[str]) -> list[str]:
        twins = {*map(stem, keys)}  # Such as img2dataset's Parquet files.
        others = (key for key in passed_over(listing, keys) if stem(key) not in twins)
        told = "Passed over {}: only the archives are read."
        unused = [key for key in others if not may_list_images(key)]
        return [*note_on(unused, told), *unfinished_notes(listing, keys)]


class _Lister:
    def __init__(self, listing: FileListing, options: ImageOptions) -> None:
        self._listing, self._options = listing, options
        self._looked_at: dict[str, pa.Table] = {}

    def first(self, keys: Sequence[str]) -> tuple[str, pa.Table]:
        """Return the first archive that has files, and those. A test split may have only images."""
        for key in sorted(keys, key=lambda key: split_if_any(key) not in (None, "train")):
            self._looked_at[key] = self.members(self._archive(key))
            if len(files := visible(self._looked_at[key])):
                break
        return key, files

    def members(self, archive: Archive) -> pa.Table:
        known = self._looked_at.pop(archive.file.key, None)
        return archive.members() if known is None else known

    def contents(self, exclude: Sequence[str], key: str) -> Contents:
        archive = self._archive(key)
        return Contents.of(archive, self.members(archive), exclude, self._options)

    def each(self, keys: Sequence[str]) -> dict[str, Contents]:
        threads = min(self._listing.storage.concurrency, _MOST_LISTED_AT_ONCE)
        found = ordered_map(partial(self.contents, self._listing.exclude), keys, threads)
        return dict(zip(keys, found, strict=True))

    def _archive(self, key: str) -> Archive:
        return Archive(self._listing.storage, self._listing.files[key])


def _lists_beside(listing: FileListing, options: ImageOptions) -> dict[str, Text]:
    files = (file for key, file in listing.files.items() if may_list_images(key))
    texts = {file.key: Text.of(listing.storage, file) for file in files}
    return {key: text for key, text in texts.items() if is_list_of_images(text, options)}
