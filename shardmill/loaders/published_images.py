"""A published image dataset."""

from typing import SupportsIndex

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.loaders.published import Origin, PublishedSource
from shardmill.store.manifest import read_split
from shardmill.store.records import sha256
from shardmill.store.storage import MissingFileError
from shardmill.store.versions import Version

_COLUMNS = ["partition", "shard", "row", "path", "sha256", "label"]


class PublishedImages(PublishedSource):
    def __init__(self, version: Version, split: str) -> None:
        super().__init__(version, split)
        # Arrow columns hold no Python objects, whose reference counts would dirty forked pages.
        table = read_split(version, split, _COLUMNS)
        self._columns = {name: table[name] for name in _COLUMNS}

    def __getitem__(self, index: SupportsIndex) -> tuple[NDArray[np.uint8], int]:
        at = self._checked(index)
        path, expected, label = (self._columns[n][at].as_py() for n in ("path", "sha256", "label"))
        try:
            data = self._version.storage.read(path)
        except MissingFileError as error:
            raise self._damaged(path, "is missing") from error
        if sha256(data) != expected:
            raise self._damaged(path, "was altered after it was published")
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        if image is None:
            raise self._damaged(path, "cannot be decoded")
        return np.asarray(image, np.uint8), label

    def origin(self, index: SupportsIndex) -> Origin:
        at = self._checked(index)
        partition, shard, row, path = (self._columns[name][at].as_py() for name in Origin._fields)
        return Origin(partition or None, shard, row, self._version.storage.url(path))
