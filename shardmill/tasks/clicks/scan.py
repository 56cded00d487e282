"""A first pass over raw rows: how many there are, and which keys they have."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill.storage.base import FileInfo, MissingFileError, Storage
from shardmill.store import filenames
from shardmill.store.manifest import decode_table
from shardmill.store.records import FORMAT_VERSION, digest
from shardmill.tasks.clicks.chunks import Chunk, Piece
from shardmill.tasks.clicks.readers.base import ClickShard


def result_key(content: str, start: int, stop: int) -> str:
    return f"{filenames.RECEIPTS}/v{FORMAT_VERSION}-{digest(content, start, stop)}-scan.parquet"


@dataclass(frozen=True)
class KeyScan:
    """The task stores its keys itself, so only counts travel and a killed run keeps its work."""

    name: str
    shard: ClickShard
    start: int
    stop: int
    dataset: Storage
    key: str | None  # None in a dry run.
    verb = "scan"

    @property
    def source_file(self) -> tuple[Storage, FileInfo]:
        return self.shard.source_file

    def run(self) -> list[int]:
        from shardmill.formats import key_tables

        if self.key and (stored := read_scan(self.dataset, self.key)):
            return list(stored[0])
        shard, rules, rows, lines = self.shard, self.shard.rules, 0, 0
        wants_keys = self.key and rules.ids == "vocabulary"
        if shard.knows_rows and not wants_keys:
            return [self.start, self.stop, self.stop - self.start, 0]
        words = key_tables.empty_set(
            len(rules.hotness_per_table), (rules.modulo or 0) if wants_keys else 0
        )
        for batch in shard.batches(self.start, self.stop):
            chunk = Chunk(shard, batch)
            rows, lines = rows + len(chunk), chunk.lines
            if wants_keys:
                bad = chunk.unreadable
                key_tables.add_keys(words, chunk.ids if bad is None else chunk.ids[~bad])
        piece = Piece(self.start, self.stop, rows, lines)
        if self.key:
            used = key_tables.used_words(words)
            table = pa.table({"at": used, "word": words.reshape(-1)[used]})
            table = table.replace_schema_metadata({"piece": " ".join(map(str, piece))})
            self.dataset.write(self.key, _encoded(table))
        return list(piece)


def _encoded(table: pa.Table) -> bytes:
    """The file lives only until the commit, so speed matters more than size."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression={"at": "none", "word": "lz4"},
        column_encoding={"at": "DELTA_BINARY_PACKED"},
        use_dictionary=False,
        write_statistics=False,
    )
    return bytes(sink.getvalue())


def read_scan(
    dataset: Storage, key: str
) -> tuple[Piece, NDArray[np.int32], NDArray[np.int64]] | None:
    """Return the piece, and the index and value of each nonzero word in its set of keys."""
    try:
        table = decode_table(dataset.read(key))
        piece = Piece(*map(int, table.schema.metadata[b"piece"].split()))
        return piece, table["at"].to_numpy(), table["word"].to_numpy()
    except (MissingFileError, pa.ArrowException, OSError, ValueError, TypeError, KeyError):
        return None  # A damaged one only costs a scan.
