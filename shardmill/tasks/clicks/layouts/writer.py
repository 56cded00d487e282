"""Encode rows as one TFRecord file, and decode them again for its manifest entry."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from shardmill.features.id_columns import UNKNOWN_ID
from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.carried_records import Carried, same_rows
from shardmill.formats.click_records import Rows, decode, encode
from shardmill.formats.jit import Bytes
from shardmill.formats.tfrecord import RecordError
from shardmill.storage.base import Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks import validate_kernels as kernels
from shardmill.tasks.clicks.counting import Counting
from shardmill.tasks.clicks.layouts.tfrecord import BLOCK_ROWS


class Run(NamedTuple):
    """Good rows that follow each other in one file."""

    rows: Rows
    carried: Carried
    clipped: int  # How many of their dense values were clipped.


def write_file(
    dataset: Storage,
    path: str,
    schema: Schema,
    runs: Iterable[Run],
    expected_rows: int,
    *,
    has_unknown_id: bool,
) -> dict[str, Any]:
    """Store runs of rows, and return the file's entry."""
    entry = FileEntry(schema, expected_rows, has_unknown_id=has_unknown_id)
    with dataset.writer(path) as append:
        for run in runs:
            append(entry.add(run).data)
    return {"path": path, **entry.entry()}


class FileEntry:
    """A file's manifest entry. Its statistics come from decoding the very bytes that are stored."""

    def __init__(self, schema: Schema, expected_rows: int, *, has_unknown_id: bool = False) -> None:
        self._counting = Counting(schema, expected_rows)
        self._hash, self._hotness = hashlib.sha256(), schema.lengths("categorical")
        self._rows = self._size = self._clipped = self._mismatched = 0
        self._offsets: list[int] = []
        self._block_clicks: Counter[int] = Counter()
        self._layout = CarriedLayout(schema.carried())
        self._highest_ids = np.full(schema.width("categorical"), -1, np.int64)
        self._edges, self._other_labels = np.cumsum([0, *self._hotness]), 0
        self._unknown = np.zeros(len(self._hotness), np.int64) if has_unknown_id else None

    def add(self, run: Run) -> Bytes:
        """Count a run in, and return its records."""
        rows, carried, clipped = run
        records, starts = encode(rows, self._layout, carried)
        decoded = Rows.empty(len(starts), rows.dense.shape[1], len(self._highest_ids))
        try:
            decoded_carried = decode(records, decoded, self._layout)
        except RecordError:
            self._mismatched += len(starts)
        else:
            self._mismatched += _differing_rows(run, decoded, decoded_carried)
            first, passed = divmod(self._rows, BLOCK_ROWS)
            clicks = np.bincount((np.flatnonzero(decoded.labels > 0) + passed) // BLOCK_ROWS)
            self._block_clicks.update(dict(enumerate(clicks.tolist(), first)))
            self._other_labels += int(
                np.count_nonzero((decoded.labels != 0) & (decoded.labels != 1))
            )
            if self._unknown is not None:
                kernels.count_rows_with(UNKNOWN_ID, decoded.ids, self._edges, self._unknown)
            kernels.raise_maxima(decoded.ids, self._highest_ids)
            self._counting.add(decoded)
        self._hash.update(records.data)
        self._offsets += (starts[-self._rows % BLOCK_ROWS :: BLOCK_ROWS] + self._size).tolist()
        self._rows += len(starts)
        self._size += len(records)
        self._clipped += clipped
        return records

    def entry(self) -> dict[str, Any]:
        return {
            "rows": self._rows,
            "size": self._size,
            "sha256": self._hash.hexdigest(),
            "block_rows": BLOCK_ROWS,
            "block_offsets": self._offsets,
            "block_clicks": [self._block_clicks[block] for block in range(len(self._offsets))],
            "clicks": self._block_clicks.total(),
            "clipped_values": self._clipped,
            "other_labels": self._other_labels,
            "unknown_rows": None if self._unknown is None else self._unknown.tolist(),
            "highest_ids": np.maximum.reduceat(self._highest_ids, self._edges[:-1]).tolist(),
            "mismatched_rows": self._mismatched,
            **self._counting.entry(),
        }


def _differing_rows(run: Run, decoded: Rows, carried: Carried) -> int:
    same = same_rows(carried, run.carried, len(decoded.labels))
    rest = slice(None) if same.all() else same  # A row counts once, however much of it differs.
    return int((~same).sum()) + kernels.differing_rows(*decoded.take(rest), *run.rows.take(rest))
