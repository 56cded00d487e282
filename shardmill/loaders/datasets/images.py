"""A base for datasets whose samples are image files with labels."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.datasets.decoding import Decoding, Pending, Pixels, decode_with_opencv
from shardmill.loaders.order.permutation import Indices
from shardmill.storage.base import Storage

_MOST_FILES_AHEAD = 8192
_RUN = 16


class ImageDataset(Dataset):
    _decoding = Decoding()
    _files_are_checked = False  # Whether `_fetch` gives only intact, upright images.

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._ahead: PrefetchCache[int, bytes] = PrefetchCache(_MOST_FILES_AHEAD)

    @abstractmethod
    def _fetch(self, index: int) -> bytes: ...

    @abstractmethod
    def _label(self, index: int) -> Any: ...

    @abstractmethod
    def _undecodable(self, index: int, error: ValueError) -> Exception: ...

    @abstractmethod
    def _content_key(self, index: int) -> str:
        """Return text that changes whenever the file's bytes do, or "" if there is none."""

    def _decode(self, index: int, data: bytes) -> Pixels:
        from shardmill.formats.jpeg import plain_header

        header = plain_header(data) if self._decoding.resizing else None
        factor = self._decoding.shrinkable_by(min(header.width, header.height)) if header else 1
        return decode_with_opencv(data, factor)

    def with_decoding(self, decoding: Decoding) -> Dataset:
        if decoding == self._decoding:
            return self
        other = copy.copy(self)
        other._decoding = decoding
        return other

    def read_ahead(self, indices: Indices) -> None:
        if not self._storage.is_local:
            wanted = (
                i for i in indices.tolist() if not self._decoding.is_cached(self._content_key(i))
            )
            self._start_fetching(wanted)

    def _start_fetching(self, indices: Iterable[int]) -> None:
        self._ahead.start(indices, self._fetch)

    def _stop_waiting_for(self, index: int) -> None:
        self._ahead.forget(index)

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        if not self._decoding.defers:
            return self._decoded_samples(indices)
        return ((self._pending(index), self._label(index)) for index in indices.tolist())

    def _pending(self, index: int) -> Pending | Pixels:
        decoding, is_local = self._decoding, self._storage.is_local
        if decoding.cache is None:
            data = self._fetch(index) if is_local else self._ahead.take(index, self._fetch)
            decode = partial(self._finish, index, "", data)
            return Pending(data, None, decode) if self._files_are_checked else decode()
        content = self._content_key(index)
        if not content or not (is_local or decoding.is_cached(content)):
            return self._load(index)
        if not is_local:
            self._stop_waiting_for(index)
        return Pending(decoding.key(content), decoding.cache, partial(self._load, index))

    def _load(self, index: int) -> Pixels:
        image: Pixels = next(self._decoded_samples(np.array([index])))[0]
        return image

    def _decoded_samples(self, indices: Indices) -> Iterator[Any]:
        # Fetch several files before decoding any. A decode empties the CPU's caches, and the Python
        # that runs right after it is several times slower.
        for start in range(0, len(indices), _RUN):
            run = [*map(self._try_read, indices[start : start + _RUN].tolist())]
            for index, content, found, label in run:
                if isinstance(found, Exception):
                    raise found
                yield (
                    (self._finish(index, content, found) if isinstance(found, bytes) else found),
                    label,
                )

    def _finish(self, index: int, content: str, data: bytes) -> Pixels:
        try:
            return self._decoding.resize_and_cache(content, self._decode(index, data))
        except ValueError as error:
            raise self._undecodable(index, error) from error

    def _try_read(self, index: int) -> tuple[int, str, bytes | Pixels | Exception, Any]:
        content = self._content_key(index) if self._decoding.cache else ""
        found: bytes | Pixels | Exception | None
        try:
            if (found := self._decoding.cached(content)) is None:
                found = self._ahead.take(index, self._fetch)
            else:
                self._stop_waiting_for(index)  # Another rank may have cached it meanwhile.
        except Exception as error:  # Raised later, so that the error names the right sample.
            found = error
        return index, content, found, self._label(index)
