"""A published Criteo dataset."""

from functools import lru_cache
from typing import Any, SupportsIndex

import numpy as np

from shardmill.formats.criteo_records import RecordError, Rows, decode
from shardmill.loaders.order import BLOCKS_IN_PLAY, Blocks
from shardmill.loaders.permutation import Indices
from shardmill.loaders.published import Origin, PublishedSource
from shardmill.store import layout
from shardmill.store.manifest import read_split
from shardmill.store.storage import MissingFileError
from shardmill.store.versions import Version

_READ_ROWS = 4096
_COLUMNS = ["partition", "shard", "row", "rows", "path", "size", "block_rows", "block_offsets"]


class PublishedCriteo(PublishedSource):
    def __init__(self, version: Version, split: str) -> None:
        super().__init__(version, split)
        self._parts = read_split(version, split, _COLUMNS).to_pylist()
        rows = np.array([part["rows"] for part in self._parts], np.int64)
        self._starts = np.cumsum(rows) - rows
        self._blocks = Blocks(_READ_ROWS, rows)
        self._block = lru_cache(2 * BLOCKS_IN_PLAY)(self._read_block)

    def __getitem__(self, index: SupportsIndex) -> Any:
        (dense, ids), labels = self._read_batch(np.array([self._checked(index)]))
        return (dense[0], ids[0]), labels[0]

    def _read_batch(self, indices: Indices) -> Any:
        parts = np.searchsorted(self._starts, indices, side="right") - 1
        blocks, within = np.divmod(indices - self._starts[parts], _READ_ROWS)
        keys = parts << 32 | blocks
        by_block = np.argsort(keys)
        batch = Rows.empty(len(indices))
        for group in np.split(by_block, np.flatnonzero(np.diff(keys[by_block])) + 1):
            rows = self._block(int(parts[group[0]]), int(blocks[group[0]]))
            taken = rows.take(within[group])
            batch.dense[group], batch.ids[group], batch.labels[group] = taken
        return (batch.dense, batch.ids), batch.labels[:, None]

    def _read_block(self, number: int, block: int) -> Rows:
        part = self._parts[number]
        offsets = [*part["block_offsets"][:: _READ_ROWS // part["block_rows"]], part["size"]]
        rows = Rows.empty(min(_READ_ROWS, part["rows"] - block * _READ_ROWS))
        try:
            decode(
                self._version.storage.read_range(part["path"], *offsets[block : block + 2]), rows
            )
        except MissingFileError as error:
            raise self._damaged(part["path"], "is missing") from error
        except RecordError as error:
            record = block * _READ_ROWS + error.index
            raise self._damaged(
                part["path"], f"has a record ({record}) that {error.problem}"
            ) from error
        return rows

    def origin(self, index: SupportsIndex) -> Origin:
        at = self._checked(index)
        number = int(np.searchsorted(self._starts, at, side="right")) - 1
        part = self._parts[number]
        row = part["row"] + at - int(self._starts[number])
        for left_out in self._version.table(layout.REJECTED).to_pylist():
            same_shard = all(left_out[key] == part[key] for key in ("partition", "shard"))
            row += same_shard and part["row"] <= left_out["row"] <= row
        url = self._version.storage.url(part["path"])
        return Origin(part["partition"] or None, part["shard"], row, url)
