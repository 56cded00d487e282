"""Class folders, as torchvision's ImageFolder reads them: [SPLIT/]CLASS/.../IMAGE."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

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
from shardmill.tasks.sources.unread import passed_over

_HOLDS_IMAGES = re.compile(r"(?i)(jpeg)?(images?|imgs?|photos?|pictures?|data|files)")
# Beside other top folders, these show that the folders are no classes. `photo` may be one.
_NEVER_A_CLASS = re.compile(r"(?i)(jpeg)?images|imgs|(test|testing|val|valid|validation)[-_0-9]*")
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
        labelling = _Labelling.of(listing, splits)
        files = listing.files | {file.key: file for file in listing.hidden}
        empty_classes = cache(partial(_empty_classes, listing))

        def open_shard(split: str, rows: Sequence[tuple[str, str]]) -> PathTable:
            columns = {"path": pa.array([key for key, _ in rows], pa.large_string())}
            if "" in splits[split]:
                told = f"{split} has no class folders, so its images are unlabelled."
                notes = () if options.unlabelled else (told,)
                return PathTable(pa.table(columns), Columns("path", notes=notes), sizes)
            columns["label"] = pa.array([labelling.label(name) for _, name in rows])
            named = Columns("path", "folder", class_names=labelling.class_names)
            empty = () if labelling.class_names else empty_classes(split)
            return PathTable(pa.table(columns), named, sizes, empty)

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
        unused = passed_over(listing, keys)
        return note_on(unused, "Passed over {}: only images in class folders are read.")

    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        pictures = (k for k in passed_over(listing, read) if "/" in k and _OTHER_PICTURES.search(k))
        return [*pictures, *super().unread_data(listing, read)]


# The keys of the images in torchvision's order, by split folder and by class folder. A name is
# empty where there is no such folder.
_Splits = Mapping[str, Mapping[str, Sequence[str]]]


def _arrange(listing: FileListing, options: ImageOptions) -> _Splits:
    """Tell split folders from class folders. Raises wherever that would be a guess."""
    folders = defaultdict(list)
    for key in _visible(listing):
        if key.lower().endswith(IMAGE_EXTENSIONS):
            folders[key.rpartition("/")[0]].append(key)
    if not folders:
        return {}
    _refuse_captions(listing, options)
    paths = [folder.split("/") for folder in folders if folder]
    has_splits = _are_splits(paths)
    splits: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for folder in sorted(folders, key=lambda f: (f.split("/")[: has_splits + 1], f)):
        if not folder and paths and (has_splits or not options.unlabelled):
            continue  # Such as a cover picture, which `notes` names.
        split, name, *deeper = [*[""] * (not has_splits), *folder.split("/"), ""]
        if any(map(is_split_name, deeper)) or (
            not has_splits and is_split_name(name) and deeper[0]
        ):
            raise SourceError(
                f"{listing.url(folder)} has a split's name in its path, but the folders at the top "
                "of the source are not all splits. Give the folder that directly holds the split "
                "folders, or arrange the images as SPLIT/CLASS/IMAGE."
            )
        splits[split]["" if options.unlabelled else name] += sorted(folders[folder])
    if not options.unlabelled:
        _unwrap_lone_folders(listing, splits)
        _refuse_unlabelled(listing, splits)
    return splits


def _visible(listing: FileListing) -> Iterator[str]:
    """Unlike Hadoop, torchvision reads folders that start with `_`, such as _background_."""
    yield from listing.files
    for key in (file.key for file in listing.hidden):
        if not any(n.startswith(".") or n in ("__MACOSX", SPARK_AT_WORK) for n in key.split("/")):
            yield key


def _unwrap_lone_folders(listing: FileListing, splits: dict[str, dict[str, list[str]]]) -> None:
    """A split's only folder is no class if it is named like val/images or test/test."""
    sure = {name for classes in splits.values() if len(classes) > 1 for name in classes}
    for name in filter(_NEVER_A_CLASS.fullmatch, sure if "" in splits else ()):
        raise SourceError(
            f"{listing.url(name)} does not look like a class. Arrange the images as CLASS/IMAGE "
            f"or SPLIT/CLASS/IMAGE, or leave it out with {option('exclude')}."
        )
    for split, classes in splits.items():
        [name, *others] = classes
        if others or not name or name in sure:
            continue
        if len({posixpath.dirname(key) for key in classes[name]}) > 1:
            raise SourceError(
                f"{listing.url(posixpath.join(split, name))} would be the "
                "only class, though it has "
                "folders of its own. "
                "If those are the classes, give it as the source, or move them up."
            )
        if _HOLDS_IMAGES.fullmatch(name) or (split and name.lower().startswith(split.lower())):
            classes[""] = classes.pop(name)


def _are_splits(paths: Collection[Sequence[str]]) -> bool:
    """Tell whether the top folders are splits. `train` may also be a class, beside `bus`."""
    tops, named = {path[0] for path in paths}, {}
    for top in tops:
        with suppress(SourceError):
            named[top] = split_named_in(top)
    named = {top: split for top, split in named.items() if split}
    if any(path[0] in named and len(path) > 1 for path in paths):
        return 2 * len(named) >= len(tops)
    return bool(named) and len({*named.values()}) == len(tops)


def _refuse_captions(listing: FileListing, options: ImageOptions) -> None:
    for key in () if options.unlabelled else listing.files:
        if key.endswith("metadata.jsonl"):
            raise SourceError(
                f"{listing.url(key)} may hold the images' captions or labels, and is not read. "
                "List the images in a CSV with an image_path column. If the folders are the "
                f"classes, give {option('exclude', [key])}."
            )


def _refuse_unlabelled(listing: FileListing, splits: _Splits) -> None:
    """Only a held-out split may lack class folders, and then all of its images must."""
    remedy = (
        "Put each image in a folder named for its class, list them in a CSV with image_path and "
        f"label columns, or give {option('unlabelled', True)}."
    )
    named = [(split, name) for split, classes in splits.items() for name in classes if name]
    for split, classes in splits.items():
        is_held_out = named and split_named_in(split) not in (None, "train")
        if "" in classes and not (is_held_out and len(classes) == 1):
            raise SourceError(f"{listing.url(classes[''][0])} is in no class folder. {remedy}")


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
class _Labelling:
    """A folder's name is its class's, except in a tree that shardmill wrote.

    There it is the class's number, which stays right although S3 shows no empty folders.
    """

    class_names: tuple[str, ...] | None = None
    numbers: Mapping[str, int] | None = None
    digest: str = ""

    @classmethod
    def of(cls, listing: FileListing, splits: _Splits) -> "_Labelling":
        found = {name for classes in splits.values() for name in classes if name}
        is_numbered = all(re.fullmatch("class_[0-9]+|unlabelled", name) for name in found)
        file = listing.find(filenames.METADATA) if found and is_numbered else None
        names = read_json_object(listing.storage, file).get("class_names") if file else None
        if not (isinstance(names, list) and names):
            return cls()
        numbers = {class_folder(n, len(names)): n for n in range(UNLABELLED, len(names))}
        for name in sorted(found - numbers.keys()):
            raise SourceError(
                f"{listing.url(filenames.METADATA)} names {len(names):,} classes, and the folder "
                f"{name} is none of them. Add its name to class_names, or remove that file."
            )
        return cls(tuple(map(str, names)), numbers, digest(names))

    def label(self, folder: str) -> int | str:
        return folder if self.numbers is None else self.numbers[folder]


def _empty_classes(listing: FileListing, split: str) -> list[str]:
    """torchvision gives a number to a class folder that is empty, or has only hidden files."""
    if listing.is_selection:
        return []
    prefix = f"{split}/" if split else ""

    def classes_of(paths: Collection[str]) -> set[str]:
        below = (path[len(prefix) :].partition("/") for path in paths if path.startswith(prefix))
        return {name for name, slash, _ in below if slash and not name.startswith((".", "_"))}

    empty = [f"{folder}/" for folder in listing.storage.empty_folders(split) or ()]
    return sorted(
        classes_of([*empty, *(f.key for f in listing.hidden)]) - classes_of(listing.files)
    )
