"""What unpacking an archive would leave: its images, its lists of them, and its other files."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.storage.names import is_hidden, natural_order
from shardmill.store import filenames
from shardmill.store.records import digest
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.folders import METADATA_LINES, NEVER_READ, like_images_or_data
from shardmill.tasks.images.readers.listed_folders import Folders
from shardmill.tasks.images.readers.metadata import is_list_of_images
from shardmill.tasks.images.readers.text_table import Text
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.sources.archives.archive import Archive
from shardmill.tasks.sources.archives.members import PLACE
from shardmill.tasks.sources.listing import IMAGE_EXTENSIONS, is_excluded
from shardmill.tasks.sources.unread import OURS, may_hold_data

IMAGE = rf"(?i)\.({'|'.join(ending[1:] for ending in IMAGE_EXTENSIONS)})$"


def matching(members: pa.Table, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(members["name"], pattern)


def visible(members: pa.Table) -> pa.Table:
    """Drop the folders, and the hidden files such as macOS adds."""
    return members.filter(pc.invert(matching(members, f"{NEVER_READ}|/$")))


def may_list_images(name: str) -> bool:
    own = posixpath.basename(name).lower()  # Kaggle's sample_submission.csv has made-up labels.
    return name.endswith(METADATA_LINES) or (
        own.endswith((".csv", ".tsv")) and "submission" not in own
    )


@dataclass(frozen=True)
class Contents:
    archive: Archive
    images: pa.Table  # Each one's name and place, in the order that they are stored in.
    lists: dict[str, Text]  # The members that list images, by name.
    documents: pa.Table  # The members that are named like a version's metadata.
    others: list[str]  # The files that are none of these.
    unseen: list[str]  # The folders that it names, or that have hidden files.
    notes: list[str]
    context: str  # Names what was excluded.

    @classmethod
    def of(
        cls, archive: Archive, members: pa.Table, exclude: Sequence[str], options: ImageOptions
    ) -> "Contents":
        kept = _not_excluded(archive, members, exclude)
        files, repeated = _last_of_each_name(visible(kept))
        is_image = matching(files, IMAGE)
        rest = files.filter(pc.invert(is_image))
        others = {n: at for at, n in enumerate(rest["name"].to_pylist()) if not is_hidden(n)}
        texts = (
            (name, Text.holding(f"{archive.url}/{name}", archive.content(rest.slice(at, 1))))
            for name, at in sorted(others.items(), key=lambda item: natural_order(item[0]))
            if may_list_images(name)
        )
        lists = {name: text for name, text in texts if is_list_of_images(text, options)}
        if not (len(images := files.filter(is_image)) or lists):
            raise SourceError(
                f"{archive.url} holds no images. If it holds other data, unpack it. To publish "
                f"without it, give {option('exclude', [archive.file.key])}."
                + "".join(note_on([*others], " It holds {}."))
            )
        told = f"{archive.file.key} holds {some(repeated)} more than once. The last one is read."
        return cls(
            archive,
            images.select(["name", *PLACE]),
            lists,
            rest.filter(matching(rest, f"(^|/){filenames.METADATA}$")),
            [name for name in others if name not in lists],
            Folders.of(kept.filter(matching(kept, f"{NEVER_READ}|/$"))["name"]).names,
            [told] if repeated else [],
            digest(exclude) if len(kept) < len(members) else "",
        )

    def passed_over(self) -> list[str]:
        """Return the other files that may hold data. Raise if one surely does."""
        unread = [n for n in self.others if may_hold_data(n) and posixpath.basename(n) not in OURS]
        read = [f"{folder}/_.jpg" for folder in Folders.of(self.images["name"]).names]
        for name in like_images_or_data(unread, [*read, *self.lists]):
            raise SourceError(
                f"{self.archive.url} holds {name}, which is named like data and is not read inside "
                f"an archive. Unpack the archive, or give {option('exclude', [name])}."
            )
        side_files = [name for name in self.others if name.lower().endswith(".json")]
        return unread + (side_files if len(side_files) > max(len(self.images) / 2, 1) else [])


def _not_excluded(archive: Archive, members: pa.Table, exclude: Sequence[str]) -> pa.Table:
    if not exclude:
        return members
    names = (name.as_py().rstrip("/") for name in members["name"])
    paths = ((name, f"{archive.file.key}/{name}") for name in names)
    is_out = np.fromiter((any(is_excluded(p, exclude) for p in both) for both in paths), bool)
    return members.filter(~is_out)


def _last_of_each_name(files: pa.Table) -> tuple[pa.Table, list[str]]:
    encoded = files["name"].combine_chunks().dictionary_encode()
    if len(encoded.dictionary) == len(files):
        return files, []
    last = np.zeros(len(encoded.dictionary), np.int64)
    np.maximum.at(last, np.asarray(encoded.indices), np.arange(len(files)))
    repeated = encoded.dictionary.filter(np.bincount(encoded.indices) > 1)
    return files.take(np.sort(last)), repeated.to_pylist()
