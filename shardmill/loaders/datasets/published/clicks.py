"""A published click dataset."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, SupportsIndex

import numpy as np

from shardmill.formats.click_records import Rows, encode, gather
from shardmill.formats.tfrecord import RecordBlock, RecordError
from shardmill.loaders.cache.disk import DiskCache
from shardmill.loaders.cache.fetching import fetch
from shardmill.loaders.datasets.blocks import BlockDataset
from shardmill.loaders.datasets.published.base import Origin, PublishedDataset
from shardmill.loaders.order.permutation import Indices
from shardmill.loaders.timing import Stage
from shardmill.storage.base import MissingFileError
from shardmill.store import filenames
from shardmill.store.versions import Version

BLOCK_ROWS = 4096  # About 700 kB a read. It shapes the shuffled order, so it cannot change.


class PublishedClicks(PublishedDataset, BlockDataset):
    def __init__(self, version: Version, split: str, disk: DiskCache | None) -> None:
        self._open(version, split, disk, ["rows", "size", "block_rows", "block_offsets"])
        rows = np.array(self._columns["rows"].to_pylist(), np.int64)
        super().__init__(BLOCK_ROWS, rows, is_local=version.storage.is_local)
        features = self.metadata["features"]
        self._widths = features["den_fea"]["length"], features["spa_fea"]["length"]
        _load_kernels()

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        (dense, ids), labels = self.read_batch(indices)
        return zip(zip(dense, ids, strict=True), labels, strict=True)

    def read_batch(self, indices: Indices) -> Any:
        found = self._blocks_for(indices)
        try:
            with Stage("decode"):
                rows = gather(*found, *self._widths)
        except RecordError as error:
            [file], [record] = self._locate(indices[error.index : error.index + 1])
            raise self._damaged(file, f"has a record (number {record}) that {error}") from error
        return (rows.dense, rows.ids), rows.labels[:, None]

    def _fetch_block(self, file: int, block: int, rows: int) -> RecordBlock:
        offsets = self._columns["block_offsets"][file].values
        stride = BLOCK_ROWS // self._cell("block_rows", file)
        start, stop = (
            offsets[at].as_py() if at < len(offsets) else self._cell("size", file)
            for at in (block * stride, (block + 1) * stride)
        )
        storage = self._version.storage
        read = partial(storage.read_range, self._cell("path", file), start, stop)
        name = f"{self._cell('sha256', file)}:{start}:{stop}"
        try:
            return fetch(storage, read, partial(RecordBlock, count=rows), self._disk, name)
        except MissingFileError as error:
            raise self._damaged(file, "is missing") from error
        except RecordError as error:
            record = block * BLOCK_ROWS + error.index
            raise self._damaged(file, f"has a record (number {record}) that {error}") from error

    def origin(self, index: SupportsIndex) -> Origin:
        [file], [record] = self._locate(np.array([self._checked_index(index)]))
        first = self._file_origin(file)
        row = first.row + int(record)
        # Each rejected row before this one moved it up by one place in the published file.
        for left_out in self._rejected.get((first.partition or "", first.shard), ()):
            row += first.row <= left_out <= row
        return first._replace(row=row)

    @cached_property
    def _rejected(self) -> dict[tuple[str, str], list[int]]:
        rows: dict[tuple[str, str], list[int]] = {}
        for item in self._version.table(
            filenames.REJECTED, ["partition", "shard", "row"]
        ).to_pylist():
            rows.setdefault((item["partition"], item["shard"]), []).append(item["row"])
        return rows


def _load_kernels() -> None:
    """Load the kernels now, so that forked workers inherit them and no timeout counts the wait."""
    first = np.zeros(1, np.int64)
    gather([RecordBlock(encode(Rows.empty(1, 2, 2))[0].tobytes(), 1)], first, first, 2, 2)
