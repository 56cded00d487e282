"""Convert one part of a click shard: validate its rows, and hand the good ones to the layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa

from shardmill.formats import carried_records
from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.click_records import Rows
from shardmill.formats.dense import dense_features
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.chunks import Chunk, Lookup, Piece, read_chunks
from shardmill.tasks.clicks.layouts.tfrecord import MANIFEST, PartFiles
from shardmill.tasks.clicks.layouts.writer import FileEntry, Run, write_file
from shardmill.tasks.clicks.readers.base import ClickShard
from shardmill.tasks.clicks.validate import Validator
from shardmill.tasks.clicks.validate_kernels import find_faults
from shardmill.tasks.model.parts import Cost, PartRows, Span

# For estimates.
_FRAMING_BYTES, _BYTES_A_DENSE_VALUE, _BYTES_AN_ID = 66, 4, 2
_BYTES_A_FEATURE = {"float32": 14, "int64": 16, "string": 26}  # Without its name.


@dataclass(frozen=True)
class ClickConversion:
    shard: ClickShard
    piece: Piece
    span: Span
    lines_before: int  # In the shard's earlier pieces.
    vocabulary: Lookup | None
    target: PartFiles
    most_listed: int  # Rejected rows, for each check. A wrong vocabulary can reject billions.

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.shard.source_file

    @property
    def is_self_contained(self) -> bool:
        return self.vocabulary is None and self.shard.knows_rows  # A scan keeps what it parsed.

    def chunks(self) -> Iterator[Chunk]:
        return read_chunks(self.shard, self.piece, self.span.start, self.lines_before)

    def run(self) -> PartRows:
        target, cuts, entries = self.target, self.target.cuts, []
        validator = Validator(self.shard.rules, self.vocabulary, self.most_listed)
        for number, found in groupby(_by_file(self.chunks(), validator, cuts), itemgetter(0)):
            runs, rows = (run for _, run in found), cuts[number + 1] - cuts[number]
            entry = write_file(
                target.dataset,
                target.path(number),
                self.shard.schema,
                runs,
                rows,
                has_unknown_id=self.shard.rules.ids == "counted",
            )
            entries.append({"row": cuts[number], **entry})
        sound = not any(entry["mismatched_rows"] for entry in entries)
        files = pa.Table.from_pylist(entries, MANIFEST)
        return PartRows(files, sorted(validator.listed), validator.unlisted, sound)

    def cost(self) -> Cost:
        requests, size = self.shard.reads(self.piece.start, self.piece.stop)
        dense, ids = self.shard.schema.width("dense"), self.shard.rules.id_width
        record = _FRAMING_BYTES + _BYTES_A_DENSE_VALUE * dense + _BYTES_AN_ID * ids
        carried = CarriedLayout(self.shard.schema.carried()).features
        record += sum(len(feature.name) + _BYTES_A_FEATURE[feature.dtype] for feature in carried)
        sizes = [(stop - start) * record for start, stop in pairwise(self.target.cuts)]
        batch = self.shard.batch_rows * record
        writes = sum(self.target.dataset.write_requests(size, batch) for size in sizes)
        return Cost(requests, size, writes, sum(sizes))


def _by_file(
    chunks: Iterator[Chunk], validator: Validator, cuts: Sequence[int]
) -> Iterator[tuple[int, Run]]:
    """Yield runs of good rows, each after its file's number."""
    for chunk in chunks:
        rows, good, clipped = validator.good_rows(chunk)
        carried = chunk.carried
        # Rows past the last cut stay in the last file, for the gate to count.
        edges = np.clip(np.array(cuts[1:-1], np.int64) - chunk.first_row, 0, len(good)).tolist()
        for number, (start, stop) in enumerate(pairwise([0, *edges, len(good)])):
            if start < stop:
                some = good[start:stop]
                chosen = slice(start, stop) if some.all() else start + np.flatnonzero(some)
                raised = 0 if clipped is None else int(clipped[chosen].sum())
                yield number, Run(rows.take(chosen), carried_records.take(carried, chosen), raised)


def load_kernels(schema: Schema) -> None:
    """Compile or load the kernels once, before several threads need them at the same moment."""
    rows = Rows.empty(1, schema.width("dense"), schema.width("categorical"))
    for values in rows:
        values.fill(0)
    dense_features(rows.dense, log=True)
    find_faults(*rows, np.ones(rows.ids.shape[1], np.int64), np.empty(1, np.uint8))
    carried = carried_records.zeros(CarriedLayout(schema.carried()), 1)
    FileEntry(schema, 1).add(Run(rows, carried, 0))
