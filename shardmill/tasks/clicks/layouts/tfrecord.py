"""The TFRecord layout: each part is a file in a shared folder, with an index of its blocks."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardmill.storage.base import MissingFileError, Storage
from shardmill.store.manifest import FILE_FIELDS
from shardmill.tasks.clicks import statistics
from shardmill.tasks.clicks.readers.base import even_bounds
from shardmill.tasks.model.parts import PartRows, PartSizes, Span
from shardmill.tasks.model.plan import Plan

BLOCK_ROWS = 1024

MANIFEST = pa.schema(
    [
        *FILE_FIELDS,
        ("block_rows", pa.int32()),
        ("block_offsets", pa.list_(pa.int64())),  # Where record 0, block_rows, ... starts.
        ("block_clicks", pa.list_(pa.int32())),  # So that a view can downsample without a scan.
        ("clicks", pa.int64()),
        ("clipped_values", pa.int64()),
        ("unknown_rows", pa.list_(pa.int64())),  # For each column, where an id means unknown.
        ("highest_ids", pa.list_(pa.int64())),
        ("mismatched_rows", pa.int64()),  # Those that did not decode to the source's values.
        *statistics.FIELDS,
    ]
)


class TFRecords:
    name = "shared"
    is_shared = True

    def target(self, plan: Plan, span: Span, variant: str, sizes: PartSizes) -> "PartFiles":
        cuts = [span.start + row for row in even_bounds(span.stop - span.start, sizes.records)]
        return PartFiles(plan.dataset, plan.shared_folder(span, variant), span.index, cuts)

    def file_names(self, manifest: pa.Table) -> pa.Array:
        """Return each file's path in an exported folder."""
        taken: Counter[str] = Counter()
        names = []
        for split in manifest["split"].to_pylist():
            names.append(f"{split}/part-{taken[split]:05d}.tfrecord")
            taken[split] += 1
        return pa.array(names, pa.string())


@dataclass(frozen=True)
class PartFiles:
    """A part is one file, unless its source cannot be read from the middle, as gzip cannot."""

    dataset: Storage
    folder: str
    index: int
    cuts: Sequence[int]  # The first source row of each file, and the end.

    def path(self, number: int) -> str:
        more = f"-{number:05d}" if len(self.cuts) > 2 else ""
        return f"{self.folder}/part-{self.index:05d}{more}.tfrecord"

    def reuse(self, earlier: PartRows) -> PartRows | None:
        files = earlier.files.to_pylist()
        for old in files:
            found = self.dataset.stat(old["path"])
            if not found or found.size != old["size"]:
                return None
        if self.is_in_place(earlier):
            return earlier
        moved = [old | {"path": self._own(old["path"])} for old in files]
        try:
            for old, new in zip(files, moved, strict=True):
                self.dataset.copy(old["path"], new["path"])
        except MissingFileError:
            return None
        return PartRows(pa.Table.from_pylist(moved, MANIFEST), earlier.rejected)

    def is_in_place(self, earlier: PartRows) -> bool:
        return all(path == self._own(path) for path in earlier.files["path"].to_pylist())

    def _own(self, path: str) -> str:
        return f"{self.folder}/{posixpath.basename(path)}"
