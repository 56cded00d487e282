"""Any ImageFolder tree: a folder for each class, with images at any depth below it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from shardmill._errors import SourceError
from shardmill.loaders.cache.fetching import fetch, open_cache
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.datasets.images import ImageDataset
from shardmill.loaders.order.permutation import Indices
from shardmill.storage.base import MissingFileError, Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.records import digest

_UNLABELLED = "unlabelled"


def get_image_extensions() -> tuple[str, ...]:
    """Return the extensions, such as ".jpg", that mark a file as an image in any letter case."""
    return (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


class ImageFolderDataSource(Dataset):
    """`(path, label)` for each image in class folders, in torchvision's order and numbering.

    Args:
        root_dir: The path or URL of the folder that holds the class folders.

    Attributes:
        classes: The class folders' names, in the order of their labels.
        class_to_idx: The label of each name.
        samples: Every `(path, label)`.

    Raises:
        SourceError: No class folder holds an image.

    Example:
        Loader(ImageFolderDataSource("photos/train"), operations=[OpenCVLoadImageMap()])
    """

    def __init__(self, root_dir: Location) -> None:
        self._storage = storage = open_storage(root_dir)
        self.root_dir = storage.root
        self._files = sorted(
            (file for file in with_retries(lambda: list(storage.walk())) if _is_image(file.key)),
            key=lambda file: (file.key.partition("/")[0], file.key.rpartition("/")[::2]),
        )
        if not self._files:
            raise SourceError(
                f"{storage.root} has no images in class folders, like cat/1.jpg. "
                "Give the folder that holds the class folders."
            )
        folders = [file.key.partition("/")[0] for file in self._files]
        self.classes, self.class_to_idx = _classes(storage, set(folders))
        self.samples = [
            (storage.locate(storage.url(file.key)), self.class_to_idx[folder])
            for file, folder in zip(self._files, folders, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"ImageFolderDataSource({self.root_dir!r})"

    def read_samples(self, indices: Indices) -> Iterator[tuple[str, int]]:
        return map(self.samples.__getitem__, indices.tolist())

    def describe_sample(self, index: int) -> str:
        return self.samples[index][0]

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.classes, [(file.key, file.size) for file in self._files])


def _is_image(key: str) -> bool:
    hidden = key.startswith((".", "__MACOSX/")) or "/." in key
    return "/" in key and not hidden and key.lower().endswith(get_image_extensions())


def _classes(storage: Storage, found: set[str]) -> tuple[list[str], dict[str, int]]:
    numbered = sorted(found - {_UNLABELLED})
    if all(re.fullmatch(r"class_[0-9]+", name) for name in numbered):
        # In a published tree a folder's name gives its label, even though S3 shows no empty
        # folders. A failed read must not be mistaken for a missing file: the labels would shift.
        with suppress(MissingFileError, ValueError, KeyError, TypeError):
            parent = open_storage(storage.locate(storage.root.rpartition("/")[0] or "/"))
            metadata = json.loads(with_retries(lambda: parent.read(filenames.METADATA)))
            if metadata["format_version"] and "num_classes" in metadata:
                digits = len(numbered[0]) - len("class_") if numbered else 3
                names = [f"class_{label:0{digits}d}" for label in range(metadata["num_classes"])]
                labels = {name: int(name[len("class_") :]) for name in (*names, *numbered)}
                return names, labels | {_UNLABELLED: -1}
    if storage.is_local:  # An empty class still takes a label.
        entries = (entry.name for entry in os.scandir(storage.root) if entry.is_dir())
        found |= {name for name in entries if not name.startswith((".", "__MACOSX"))}
    return sorted(found), {name: label for label, name in enumerate(sorted(found))}


class ImageFolder(ImageDataset):
    """The decoded images of the files that `ImageFolderDataSource` lists."""

    def __init__(
        self, root: Location, cache_dir: Location | None, cache_limit: int | str | None
    ) -> None:
        import cv2  # noqa: F401 - imported now, since a fork could catch a worker halfway through it.

        self._listing = ImageFolderDataSource(root)
        self._disk = open_cache(cache_dir, cache_limit)
        self.classes, self._pairs = self._listing.classes, tuple(self._listing.samples)
        super().__init__(self._listing._storage)

    @property
    def samples(self) -> tuple[tuple[str, int], ...]:
        """Every `(path, label)`. Read-only, because changing it would not change what is read."""
        return self._pairs

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"open_image_folder({self._storage.root!r})"

    @property
    def fingerprint(self) -> str:
        return self._listing.fingerprint

    def describe_sample(self, index: int) -> str:
        return self._listing.describe_sample(index)

    def _label(self, index: int) -> Any:
        return self.samples[index][1]

    def _content_key(self, index: int) -> str:
        file = self._listing._files[index]
        return f"{self._storage.url(file.key)}:{file.size}:{file.stamp}" if file.stamp else ""

    def _fetch(self, index: int) -> bytes:
        storage, file = self._storage, self._listing._files[index]

        def accept(data: bytes) -> bytes:
            if len(data) != file.size:
                raise ValueError
            return data

        name = self._content_key(index)
        try:
            return fetch(
                storage, lambda: storage.read(file.key), accept, self._disk if name else None, name
            )
        except ValueError as error:
            raise storage.changed_while_read(file.key) from error

    def _undecodable(self, index: int, error: ValueError) -> Exception:
        return SourceError(
            f"Cannot decode {self.describe_sample(index)}: {error}. Replace or remove it."
        )


def open_image_folder(
    root: Location, *, cache_dir: Location | None = None, cache_limit: int | str | None = None
) -> ImageFolder:
    """Open a folder of class folders as a dataset of decoded images.

    Args:
        root: The path or URL of the folder that holds the class folders.
        cache_dir: A local folder in which to keep remote files for later epochs and runs.
        cache_limit: The most that `cache_dir` may hold: bytes, or text. The default is "20GB".

    Returns:
        A `Dataset` of `(RGB uint8 image, label)`, in torchvision's order and numbering. It also
        has `.classes` and `.samples`.

    Raises:
        SourceError: No class folder holds an image.
        UsageError: `cache_dir` or `cache_limit` cannot be used.

    Example:
        image, label = open_image_folder("s3://bucket/photos/train")[0]
    """
    return ImageFolder(root, cache_dir, cache_limit)
