"""Class folders in archives, which give what the unpacked folders would."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.store.records import digest
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.archives.contents import Contents
from shardmill.tasks.images.readers.archives.mounts import Mount, mounts, own_name
from shardmill.tasks.images.readers.archives.shard import MemberShard
from shardmill.tasks.images.readers.base import ImageShard
from shardmill.tasks.images.readers.folders import (
    PASSED_OVER,
    Labelling,
    arrange,
    empty_classes,
    stored_metadata,
    without_classes,
)
from shardmill.tasks.images.readers.listed_folders import Folders
from shardmill.tasks.images.readers.text_table import TextTable
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import ShardFiles
from shardmill.tasks.sources.documents import json_object
from shardmill.tasks.sources.listing import FileListing

_ANY_IMAGE = "*.jpg"  # It stands for all the images of a folder.


def is_flat(contents: Contents) -> bool:
    """Tell whether the images are at the archive's top, or in a folder with its own name."""
    folders = {*Folders.of(contents.images["name"]).names}
    return not contents.lists and folders in ({""}, {own_name(contents.archive.file.key)})


@dataclass(frozen=True)
class ArchivedFolders:
    listing: FileListing
    listed: Mapping[str, Contents]
    flat: Mapping[str, Callable[[], Contents]]  # Taken for flat, so that they need not be read yet.
    flat_context: str
    options: ImageOptions
    sizes: PartSizes

    def shards(self) -> list[ShardFiles[ImageShard]]:
        """Make a shard of each split of each archive."""
        splits = arrange(self._sources, self._url, self.options)
        labelling = Labelling.of(splits, self._url, self._stored_metadata)
        classes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # By archive and split.
        for split, images_by_class in splits.items():
            for name, images in images_by_class.items():
                for key, folder in (source for image in images for source in self._sources[image]):
                    classes[key, split][folder] = name
        read = {(key, folder) for (key, _), own in classes.items() for folder in own}
        notes = self._notes({source for own in self._sources.values() for source in own} - read)
        has_one = Counter(key for key, _ in classes)
        return [
            ShardFiles(
                key if has_one[key] == 1 else f"{key}[{split}]",
                partial(self._open, key, split, own, labelling, notes),
                [self.listing.files[key]],
                folder=split,
                context=digest(list(own.items()), labelling.digest, self._context(key)),
                is_self_contained=True,
            )
            for (key, split), own in classes.items()
        ]

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        listed = {key: Folders.of(own.images["name"]).names for key, own in self.listed.items()}
        return {
            key: listed.get(key, [""])
            for key in self.listing.files
            if key in listed or key in self.flat
        }

    @cached_property
    def _mounts(self) -> dict[str, Mount]:
        return mounts(self._folders)

    @cached_property
    def _sources(self) -> dict[str, list[tuple[str, str]]]:
        """Map an image of each unpacked folder to the archives and folders that it comes from."""
        found = defaultdict(list)
        for key, folders in self._folders.items():
            for folder in folders:
                place = self._mounts[key].place(folder) or ""
                found[posixpath.join(place, _ANY_IMAGE)].append((key, folder))
        return found

    def _url(self, path: str) -> str:
        """Name the archive that a path of the unpacked source comes from."""
        images = (image for image in self._sources if f"{image}/".startswith(f"{path}/"))
        key, _ = self._sources[next(images, next(iter(self._sources)))][0]
        return f"{path.replace(_ANY_IMAGE, '').rstrip('/') or 'The top'} of {self.listing.url(key)}"

    def _context(self, key: str) -> str:
        return self.listed[key].context if key in self.listed else self.flat_context

    def _notes(self, unread: set[tuple[str, str]]) -> list[str]:
        names = []
        for key, folder in sorted(unread):
            if key in self.flat:
                raise SourceError(
                    f"{self.listing.url(key)} is in no class or split folder, as others are. "
                    f"Move it into one, or give {option('exclude', [key])}."
                )
            images = self.listed[key].images["name"]
            folders = Folders.of(images)
            names += images.filter(folders.of_rows == folders.names.index(folder)).to_pylist()
        names += [name for own in self.listed.values() for name in own.passed_over()]
        return [*note_on(names, PASSED_OVER), *(n for c in self.listed.values() for n in c.notes)]

    def _stored_metadata(self) -> dict[str, Any]:
        """Find the metadata.json of an export, which was archived whole or split by split."""
        for contents in self.listed.values():
            for at, name in enumerate(contents.documents["name"].to_pylist()):
                data = contents.archive.content(contents.documents.slice(at, 1))
                return json_object(f"{contents.archive.url}/{name}", data)
        return stored_metadata(self.listing)

    @cached_property
    def _empty_classes(self) -> Callable[[str], list[str]]:
        def places(key: str, folders: Sequence[str]) -> list[str]:
            return [f"{place}/" for f in folders if (place := self._mounts[key].place(f))]

        seen, unseen = [*self._sources], []
        for key, contents in self.listed.items():
            seen += places(key, [*{*map(posixpath.dirname, contents.others)}])
            unseen += places(key, contents.unseen)
        return cache(lambda split: empty_classes(split, unseen, seen) if unseen else [])

    def _open(
        self, key: str, split: str, classes: dict[str, str], labelling: Labelling, notes: list[str]
    ) -> ImageShard:
        """`classes` maps the shard's folders, in their order, to their classes."""
        contents = self.listed.get(key) or self.flat[key]()
        folders = Folders.of(contents.images["name"])
        if key in self.flat:
            notes = [*notes, *self._check_flat(contents, folders.names)]
            classes = dict.fromkeys(sorted(folders.names), classes[""])
        ranks = {folder: rank for rank, folder in enumerate(classes)}
        of_rows = np.array([ranks.get(name, -1) for name in folders.names])[folders.of_rows]
        images = contents.images.append_column("rank", pa.array(of_rows)).filter(of_rows >= 0)
        if (
            not self.options.unlabelled
        ):  # Without classes, the stored order is the cheapest to read.
            images = images.sort_by([("rank", "ascending"), ("name", "ascending")])
        table, columns, empty = {"path": images["name"]}, without_classes(split, self.options), []
        if all(classes.values()):
            labels = pa.array([*map(labelling.label, classes.values())])
            table["label"] = pa.DictionaryArray.from_arrays(
                np.asarray(images["rank"], np.int32), labels
            )
            columns = labelling.columns
            empty = [] if labelling.class_names else self._empty_classes(split)
        rows = TextTable(pa.table(table), columns, self.sizes, empty, url=contents.archive.url)
        return MemberShard.of(contents.archive, rows.noting(notes), images)

    def _check_flat(self, contents: Contents, folders: Sequence[str]) -> list[str]:
        """Raise unless the archive is one class, as it was taken to be. Return its notes."""
        name = own_name(contents.archive.file.key)
        others = [folder for folder in folders if folder.partition("/")[0] != name]
        if contents.lists or (others and "" not in folders):
            raise SourceError(
                f"{contents.archive.url} holds {some([*contents.lists] or others)}, while other "
                "archives hold nothing but images. Give them all one form, or leave it out with "
                f"{option('exclude', [contents.archive.file.key])}."
            )
        # By their endings, since each of thousands of archives may have such files.
        endings = {f"*{posixpath.splitext(name)[1]}" for name in contents.passed_over()}
        return [*note_on(sorted(endings), PASSED_OVER), *contents.notes]
