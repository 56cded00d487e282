"""Any TFRecord files of `tf.train.Example`."""

import fnmatch
import gzip
import io
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from shardmill._errors import SourceError
from shardmill.loaders.cache.fetching import fetch, open_cache
from shardmill.loaders.datasets.blocks import BlockDataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.timing import Stage
from shardmill.storage.base import BLOCK_BYTES, FileInfo, PinnedFile, Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.names import is_hidden, natural_order
from shardmill.storage.retries import with_retries
from shardmill.storage.s3_settings import split_settings
from shardmill.store.records import digest

if TYPE_CHECKING:
    from shardmill.formats.tfrecord import RecordBlock

_BLOCK_BYTES = 2**19  # Blocks shape the shuffled order, so this cannot change.
_LONGEST_RECORD = 2**31  # Protobuf's limit.
_RECORD_FILE = re.compile(r"tfrecord|\.tfrec(\.|$)|\.record|-of-[0-9]+(\.gz)?$", re.IGNORECASE)


def open_tfrecords(
    files: Location | Sequence[Location],
    *,
    cache_dir: Location | None = None,
    cache_limit: int | str | None = None,
) -> "TFRecords":
    """Open TFRecord files of `tf.train.Example` as a dataset that can be read by index.

    Opening reads the files once, to check and count their records. Gzipped files are unpacked
    into a temporary file, in `cache_dir` if one is given.

    Args:
        files: A file, a folder, a pattern such as "data/train-*", or a list of those.
        cache_dir: A local folder in which to keep remote data for later epochs and runs.
        cache_limit: The most that `cache_dir` may hold: bytes, or text. The default is "20GB".

    Returns:
        A `Dataset`. A sample is a dict with a 1-D array for each feature: float32, int64, or
        bytes objects.

    Raises:
        SourceError: No file matches, or a file is damaged or is not TFRecord.
        UsageError: `cache_dir` or `cache_limit` cannot be used.

    Example:
        label = open_tfrecords("s3://bucket/records/train-*")[0]["label"]
    """
    locations = [files] if isinstance(files, str | os.PathLike) else list(files)
    return TFRecords([os.fspath(location) for location in locations], cache_dir, cache_limit)


@dataclass
class _File:
    storage: Storage
    info: FileInfo
    spooled_at: int | None = None  # Where a gzipped file's records start in the temporary file.
    rows: int = 0
    checksum: int = 0
    offsets: list[int] = field(default_factory=list)  # Each block's start, then the file's end.

    @property
    def url(self) -> str:
        return self.storage.url(self.info.key)


class TFRecords(BlockDataset):
    def __init__(
        self, locations: list[str], cache_dir: Location | None, cache_limit: int | str | None
    ) -> None:
        # These load Numba and protobuf, which `import shardmill.loaders` must not.
        from shardmill.formats import example, tfrecord

        self._arguments = (locations, cache_dir, cache_limit)
        self._parse, self._format = example.parse_example, tfrecord
        self._disk = open_cache(cache_dir, cache_limit)
        self._spool: IO[bytes] | None = None
        self._block_rows = 0
        self._files = [file for location in locations for file in _find(location)]
        for file in self._files:
            with_retries(partial(self._index, file))
        rows = np.array([file.rows for file in self._files], np.int64)
        is_local = all(f.storage.is_local or f.spooled_at is not None for f in self._files)
        super().__init__(self._block_rows or 1, rows, is_local=is_local)

    def __reduce__(self) -> tuple[Any, ...]:
        return TFRecords, self._arguments

    def __repr__(self) -> str:
        return f"open_tfrecords({self._arguments[0]!r})"

    @property
    def fingerprint(self) -> str:
        return digest([(file.rows, file.checksum) for file in self._files])

    def describe_sample(self, index: int) -> str:
        [file], [record] = self._locate(np.array([index]))
        return f"record {record} of {self._files[file].url}"

    def read_samples(self, indices: Indices) -> Iterator[dict[str, Any]]:
        blocks, which, within = self._blocks_for(indices)
        for index, block, record in zip(indices.tolist(), which, within, strict=True):
            try:
                with Stage("decode"):
                    sample = self._parse(blocks[block].payload(record))
            except ValueError as error:
                raise SourceError(
                    f"{self.describe_sample(index)} {error}. Check the files."
                ) from error
            yield sample

    def _fetch_block(self, file: int, block: int, rows: int) -> "RecordBlock":
        found = self._files[file]
        start, stop = found.offsets[block : block + 2]
        accept = partial(self._format.RecordBlock, count=rows)
        try:
            if self._spool and found.spooled_at is not None:
                return accept(
                    os.pread(self._spool.fileno(), stop - start, found.spooled_at + start)
                )
            read = partial(found.storage.read_range, found.info.key, start, stop, found.info.stamp)
            name = f"{found.url}:{found.checksum}:{start}:{stop}"
            return fetch(found.storage, read, accept, self._disk, name)
        except self._format.RecordError as error:
            raise _damaged(found, block * self._block_rows + error.index, str(error)) from error

    def _index(self, file: _File) -> None:
        file.rows, file.checksum, file.offsets, pending, done = 0, 0, [], b"", 0
        for chunk in self._chunks(file):
            pending += chunk
            try:
                starts = self._format.whole_records(pending)
            except self._format.RecordError as error:
                raise _damaged(file, file.rows + error.index, str(error)) from error
            if records := len(starts) - 1:
                end = int(starts[-1])
                self._block_rows = self._block_rows or max(1, _BLOCK_BYTES * records // end)
                firsts = starts[:-1][-file.rows % self._block_rows :: self._block_rows]
                file.offsets += (firsts + done).tolist()
                # The file's checksum covers the CRC that ends each record.
                crcs = np.frombuffer(pending, np.uint8)[starts[1:, None] - np.arange(1, 5)]
                file.checksum = zlib.crc32(crcs.tobytes(), file.checksum)
                file.rows, done, pending = file.rows + records, done + end, pending[end:]
            elif len(pending) > _LONGEST_RECORD:
                break
        if pending:
            raise _damaged(file, file.rows, "is cut short")
        file.offsets.append(done)

    def _chunks(self, file: _File) -> Iterator[bytes]:
        raw = PinnedFile(file.storage, file.info)
        if not self._is_gzip(raw.read(16)):
            raw.seek(0)
            yield from iter(partial(raw.read, BLOCK_BYTES), b"")
            return
        raw.seek(0)
        try:
            self._spool = self._spool or tempfile.TemporaryFile(dir=self._arguments[1])  # noqa: SIM115
            file.spooled_at = self._spool.tell()
            with gzip.open(io.BufferedReader(raw, BLOCK_BYTES)) as unpacked:
                while chunk := unpacked.read(BLOCK_BYTES):
                    self._spool.write(chunk)
                    yield chunk
            self._spool.flush()
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise SourceError(
                f"{file.url} is damaged or cut short ({error}). Copy it again."
            ) from error
        except OSError as error:
            raise SourceError(
                f"Cannot unpack {file.url}: {error.strerror}. Give a cache_dir with room for it."
            ) from error

    def _is_gzip(self, head: bytes) -> bool:
        try:  # A plain record's length can look like gzip's mark, but then its CRC holds.
            self._format.whole_records(head)
        except self._format.RecordError:
            return head.startswith(b"\x1f\x8b")
        return False


def _damaged(file: _File, record: int, problem: str) -> SourceError:
    other = ", or is not TFRecord" if record == 0 else ""
    return SourceError(
        f"Record {record} of {file.url} {problem}. The file is damaged{other}: copy it again."
    )


def _find(location: str) -> list[_File]:
    storage, location = open_storage(location), split_settings(location)[0]
    if (info := storage.stat("")) is not None:
        return [_File(storage, info)]
    found = [file for file in storage.walk() if _RECORD_FILE.search(file.key.rpartition("/")[2])]
    if not found and (wild := re.search(r"[^/]*[*?[]", location)):
        storage = open_storage(storage.locate(location[: wild.start()] or "."))
        pattern = location[wild.start() :]
        depth = pattern.count("/")
        found = [
            file
            for file in storage.walk()
            if fnmatch.fnmatchcase(file.key, pattern)
            and ("**" in pattern or file.key.count("/") == depth)
        ]
    found = [file for file in found if not is_hidden(file.key) and not file.key.endswith("idx")]
    if not found:
        raise SourceError(f"{location} matches no TFRecord file. Check it, or list the files.")
    return [_File(storage, file) for file in sorted(found, key=lambda f: natural_order(f.key))]
