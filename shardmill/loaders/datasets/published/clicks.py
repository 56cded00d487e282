"""A published click dataset."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, SupportsIndex

import numpy as np

from shardmill._errors import UsageError
from shardmill._words import plain
from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.carried_records import Carried, as_strings, zeros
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
from shardmill.store.schema import Schema
from shardmill.store.versions import Version

BLOCK_ROWS = 4096  # About 700 kB a read. It shapes the shuffled order, so it cannot change.
# Memory holds hundreds of blocks, so records that carried columns make long get shorter blocks.
_LONG_RECORD_BYTES, _LONG_RECORD_BLOCK_ROWS = 512, 1024
_ALWAYS_GIVEN = ("dense", "category", "label")


class PublishedClicks(PublishedDataset, BlockDataset):
    def __init__(
        self, version: Version, split: str, disk: DiskCache | None, columns: list[str] | None
    ) -> None:
        schema = Schema(columns=tuple(version.build.columns or ()))
        self._layout, self._asked_columns = CarriedLayout(schema.carried()), columns
        self._added = [name for name in columns or () if name not in _ALWAYS_GIVEN]
        _check_names(version, schema, self._added)
        self._carried = [name for name in self._added if name in self._layout.dtypes]
        self._open(version, split, disk, ["rows", "size", "block_rows", "block_offsets"])
        rows = np.array(self._columns["rows"].to_pylist(), np.int64)
        is_long = sum(self._columns["size"].to_pylist()) > _LONG_RECORD_BYTES * rows.sum()
        block_rows = _LONG_RECORD_BLOCK_ROWS if self._layout.features and is_long else BLOCK_ROWS
        super().__init__(block_rows, rows, is_local=version.storage.is_local)
        features = self.metadata["features"]
        self._widths = features["den_fea"]["length"], features["spa_fea"]["length"]
        _load_kernels(with_carried=bool(self._layout.features))

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        batch = self.read_batch(indices)
        if self._asked_columns is not None:
            return (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
        (dense, ids), labels = batch
        return zip(zip(dense, ids, strict=True), labels, strict=True)

    def read_batch(self, indices: Indices) -> Any:
        rows, carried = self._gather(indices, self._carried)
        if self._asked_columns is None:
            return (rows.dense, rows.ids), rows.labels[:, None]
        batch: dict[str, Any] = {"dense": rows.dense, "category": rows.ids}
        batch["label"] = rows.labels[:, None]
        with Stage("decode"):
            for name in self._added:
                values = carried[name] if name in carried else rows.labels.copy()
                batch[name] = values if isinstance(values, np.ndarray) else as_strings(values)
        return batch

    def _gather(self, indices: Indices, carried: list[str]) -> tuple[Rows, Carried]:
        found = self._blocks_for(indices)
        try:
            with Stage("decode"):
                return gather(*found, *self._widths, self._layout, carried)
        except RecordError as error:
            [file], [record] = self._locate(indices[error.index : error.index + 1])
            raise self._damaged(file, f"has a record (number {record}) that {error}") from error

    def _fetch_block(self, file: int, block: int, rows: int) -> RecordBlock:
        offsets = self._columns["block_offsets"][file].values
        stride = self._block_rows // self._cell("block_rows", file)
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
            record = block * self._block_rows + error.index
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


def _check_names(version: Version, schema: Schema, names: list[str]) -> None:
    carried = schema.names("carried")
    known = {*carried, *schema.names("label")}
    if unknown := [name for name in names if name not in known]:
        remedy = f"Its carried columns are: {plain(', '.join(carried))}."
        raise UsageError(
            f"{version.ref} does not carry a column {unknown[0]!r}. "
            + (remedy if carried else "It has no carried columns: list them in a schema's columns.")
        )


def _load_kernels(*, with_carried: bool) -> None:
    """Load the kernels now, so that forked workers inherit them and no timeout counts the wait."""
    first = np.zeros(1, np.int64)
    layout = CarriedLayout({"any": "text"} if with_carried else {})
    records, _ = encode(Rows.empty(1, 2, 2), layout, zeros(layout, 1))
    gather([RecordBlock(records.tobytes(), 1)], first, first, 2, 2, layout, layout.dtypes)
