"""Class folders, as torchvision's ImageFolder reads them: [SPLIT/]CLASS/.../IMAGE."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.store import filenames
from shardmill.store.records import digest
from shardmill.tasks.images.labels import UNLABELLED
from shardmill.tasks.images.names import class_folder
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.base import (
    Columns,
    ImageReader,
    ImageShard,
    PathTable,
    paths_per_part,
)
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import Claim, Evidence, ShardFiles
from shardmill.tasks.sources.documents import read_json_object
from shardmill.tasks.sources.hive import SPARK_AT_WORK
from shardmill.tasks.sources.listing import IMAGE_EXTENSIONS, FileListing
from shardmill.tasks.sources.split_names import is_split_name, split_named_in
from shardmill.tasks.sources.unread import like_data, passed_over

HOLDS_IMAGES = re.compile(r"(?i)(jpeg)?(images?|imgs?|photos?|pictures?|data|files)")
# Beside other top folders, these show that the folders are no classes. `photo` may be one.
_NEVER_A_CLASS = re.compile(r"(?i)(jpeg)?images|imgs|(test|testing|val|valid|validation)[-_0-9]*")
# Unlike Hadoop, torchvision reads folders that start with `_`, such as _background_.
NEVER_READ = rf"(^|/)(\.|(__MACOSX|{SPARK_AT_WORK})(/|$))"
METADATA_LINES = "metadata.jsonl"
PASSED_OVER = "Passed over {}: only images in class folders are read."
_OTHER_PICTURES = re.compile(r"(?i)\.(hei[cf]|jxl|jp2|jpe|svg|psd|dcm|exr|dng|cr[23]|nef|arw)$")


class ClassFolders(ImageReader):
    name = "class folders"
    description = "Images in a folder for each class, such as cat/1.jpg or train/cat/1.jpg"
    refuses = ("image_column", "label_column", "text_column", "id_column", "columns")

    def claim(self, listing: FileListing, options: ImageOptions) -> Claim:
        with suppress(SourceError):  # `explain` reports it, unless another reader takes the files.
            splits = _arrange(listing, options)
            keys = [key for classes in splits.values() for own in classes.values() for key in own]
            return Claim(keys, Evidence.LAST_RESORT)
        return Claim([])

    def explain(self, listing: FileListing, options: ImageOptions) -> None:
        _arrange(listing, options)

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ImageOptions, sizes: PartSizes
    ) -> list[ShardFiles[ImageShard]]:
        splits = _arrange(listing, options)
        labelling = Labelling.of(splits, listing.url, partial(stored_metadata, listing))
        files = listing.files | {file.key: file for file in listing.hidden}
        empty = cache(partial(_empty_classes, listing))

        def open_shard(split: str, rows: Sequence[tuple[str, str]]) -> PathTable:
            columns = {"path": pa.array([key for key, _ in rows], pa.large_string())}
            if "" in splits[split]:
                return PathTable(pa.table(columns), without_classes(split, options), sizes)
            columns["label"] = pa.array([labelling.label(name) for _, name in rows])
            unused = () if labelling.class_names else empty(split)
            return PathTable(pa.table(columns), labelling.columns, sizes, unused)

        return [
            ShardFiles(
                posixpath.join(split, f"files-{mark:016x}"),
                partial(open_shard, split, rows),
                linked=[files[key] for key, _ in rows],
                folder=split,
                context=labelling.digest,
            )
            for split, classes in splits.items()
            for mark, rows in _cut(split, classes, paths_per_part(sizes))
        ]

    def notes(self, listing: FileListing, keys: Sequence[str]) -> list[str]:
        return note_on(passed_over(listing, keys), PASSED_OVER)

    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        return like_images_or_data(passed_over(listing, read), read)


def like_images_or_data(unread: Collection[str], read: Collection[str]) -> list[str]:
    pictures = (key for key in unread if "/" in key and _OTHER_PICTURES.search(key))
    return [*pictures, *like_data(unread, read)]


def without_classes(split: str, options: ImageOptions) -> Columns:
    told = f"{split} has no class folders, so its images are unlabelled."
    return Columns("path", notes=() if options.unlabelled else (told,))


# The keys of the images in torchvision's order, by split folder and by class folder. A name is
# empty where there is no such folder.
Splits = Mapping[str, Mapping[str, Sequence[str]]]


def _arrange(listing: FileListing, options: ImageOptions) -> Splits:
    hidden = (file.key for file in listing.hidden if not re.search(NEVER_READ, file.key))
    keys = [key for key in (*listing.files, *hidden) if key.lower().endswith(IMAGE_EXTENSIONS)]
    if not keys or (_lists_its_images(listing) and not options.unlabelled):
        return {}
    return arrange(keys, listing.url, options)


def arrange(keys: Iterable[str], url: Callable[[str], str], options: ImageOptions) -> Splits:
    """Tell split folders from class folders. Raises wherever that would be a guess."""
    folders = defaultdict(list)
    for key in keys:
        folders[key.rpartition("/")[0]].append(key)
    paths = [folder.split("/") for folder in folders if folder]
    has_splits = are_splits(paths)
    splits: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for folder in sorted(folders, key=lambda f: (f.split("/")[: has_splits + 1], f)):
        if not folder and paths and (has_splits or not options.unlabelled):
            continue  # Such as a cover picture, which `notes` names.
        split, name, *deeper = [*[""] * (not has_splits), *folder.split("/"), ""]
        if any(map(is_split_name, deeper)) or (
            not has_splits and is_split_name(name) and deeper[0]
        ):
            raise SourceError(
                f"{url(folder)} has a split's name in its path, but the folders at the top "
                "of the source are not all splits. Give the folder that directly holds the split "
                "folders, or arrange the images as SPLIT/CLASS/IMAGE."
            )
        splits[split]["" if options.unlabelled else name] += sorted(folders[folder])
    if not options.unlabelled:
        _unwrap_lone_folders(url, splits)
        _refuse_unlabelled(url, splits)
    return splits


def _unwrap_lone_folders(
    url: Callable[[str], str], splits: dict[str, dict[str, list[str]]]
) -> None:
    """A split's only folder is no class if it is named like val/images or test/test."""
    sure = {name for classes in splits.values() if len(classes) > 1 for name in classes}
    for name in filter(_NEVER_A_CLASS.fullmatch, sure if "" in splits else ()):
        raise SourceError(
            f"{url(name)} does not look like a class. Arrange the images as CLASS/IMAGE "
            f"or SPLIT/CLASS/IMAGE, or leave it out with {option('exclude')}."
        )
    for split, classes in splits.items():
        [name, *others] = classes
        if others or not name or name in sure:
            continue
        if len({posixpath.dirname(key) for key in classes[name]}) > 1:
            paths = [key.split("/") for key in classes[name]]
            if name.lower() == split.lower() and all(len(path) > 3 for path in paths):
                splits[split] = defaultdict(list)  # Kaggle's train/train/cat/1.jpg.
                for path in sorted(paths, key=lambda path: path[2]):
                    splits[split][path[2]].append("/".join(path))
                continue
            raise SourceError(
                f"{url(posixpath.join(split, name))} would be the only class, though it has "
                "folders of its own. If those are the classes, give it as the source, or move "
                "them up."
            )
        if HOLDS_IMAGES.fullmatch(name) or (split and name.lower().startswith(split.lower())):
            classes[""] = classes.pop(name)


def are_splits(paths: Collection[Sequence[str]]) -> bool:
    """Tell whether the top folders are splits. `train` may also be a class, beside `bus`."""
    tops, named = {path[0] for path in paths}, {}
    for top in tops:
        with suppress(SourceError):
            named[top] = split_named_in(top)
    named = {top: split for top, split in named.items() if split}
    if any(path[0] in named and len(path) > 1 for path in paths):
        return 2 * len(named) >= len(tops)
    return bool(named) and len({*named.values()}) == len(tops)


def _lists_its_images(listing: FileListing) -> bool:
    """Such a file may hold the images' real labels or captions, and has its own reader."""
    return any(key.endswith(METADATA_LINES) for key in listing.files)


def _refuse_unlabelled(url: Callable[[str], str], splits: Splits) -> None:
    """Only a held-out split may lack class folders, and then all of its images must."""
    remedy = (
        f"Put each image in a folder named for its class, or give {option('unlabelled', True)}. "
        "Or list them in a CSV with image_path and label columns: if one has its file names in "
        f"another column, name that with {option('image_column')}."
    )
    named = [(split, name) for split, classes in splits.items() for name in classes if name]
    for split, classes in splits.items():
        is_held_out = named and split_named_in(split) not in (None, "train")
        if "" in classes and not (is_held_out and len(classes) == 1):
            raise SourceError(f"{url(classes[''][0])} is in no class folder. {remedy}")


def _cut(
    split: str, classes: Mapping[str, Sequence[str]], mean_rows: int
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Yield each shard's boundary hash, and its keys with their classes.

    A shard begins at every file whose name has a certain hash. So a file that is added or removed
    changes only the shard that it falls in, where counting files off would shift all later ones.
    """
    mark, rows = 0, list[tuple[str, str]]()
    for name, keys in classes.items():
        for key in keys:
            hashed = xxh3_64_intdigest(key[len(split) :].lstrip("/").encode())
            if hashed % mean_rows == 0:
                if rows:
                    yield mark, rows
                mark, rows = hashed, []
            rows.append((key, name))
    yield mark, rows


@dataclass(frozen=True)
class Labelling:
    """A folder's name is its class's, except in a tree that shardmill wrote.

    There it is the class's number, which stays right although S3 shows no empty folders.
    """

    class_names: tuple[str, ...] | None = None
    numbers: Mapping[str, int] | None = None
    digest: str = ""

    @classmethod
    def of(
        cls, splits: Splits, url: Callable[[str], str], metadata: Callable[[], Mapping[str, Any]]
    ) -> "Labelling":
        found = {name for classes in splits.values() for name in classes if name}
        is_numbered = all(re.fullmatch("class_[0-9]+|unlabelled", name) for name in found)
        names = metadata().get("class_names") if found and is_numbered else None
        if not (isinstance(names, list) and names):
            return cls()
        numbers = {class_folder(n, len(names)): n for n in range(UNLABELLED, len(names))}
        for name in sorted(found - numbers.keys()):
            raise SourceError(
                f"{url(filenames.METADATA)} names {len(names):,} classes, and the folder "
                f"{name} is none of them. Add its name to class_names, or remove that file."
            )
        return cls(tuple(map(str, names)), numbers, digest(names))

    @property
    def columns(self) -> Columns:
        return Columns("path", "folder", class_names=self.class_names)

    def label(self, folder: str) -> int | str:
        return folder if self.numbers is None else self.numbers[folder]


def stored_metadata(listing: FileListing) -> dict[str, Any]:
    file = listing.find(filenames.METADATA)
    return read_json_object(listing.storage, file) if file else {}


def _empty_classes(listing: FileListing, split: str) -> list[str]:
    if listing.is_selection:
        return []
    empty = [f"{folder}/" for folder in listing.storage.empty_folders(split) or ()]
    return empty_classes(split, [*empty, *(file.key for file in listing.hidden)], listing.files)


def empty_classes(split: str, unseen: Iterable[str], seen: Iterable[str]) -> list[str]:
    """torchvision gives a number to a class folder that is empty, or has only hidden files."""
    prefix = f"{split}/" if split else ""

    def classes_of(paths: Iterable[str]) -> set[str]:
        below = (path[len(prefix) :].partition("/") for path in paths if path.startswith(prefix))
        return {name for name, slash, _ in below if slash and not name.startswith((".", "_"))}

    return sorted(classes_of(unseen) - classes_of(seen))
