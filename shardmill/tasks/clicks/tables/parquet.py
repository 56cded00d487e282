"""A Parquet file's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.clicks.tables.base import RawBatch, RawTable
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.parquet import check_count, column_reads, explained, open_parquet
from shardmill.tasks.sources.parquet_dictionaries import repetitive_columns

_COLUMN_BUFFER_BYTES = 2**20  # There is one for each column that is read.


@dataclass(frozen=True)
class ParquetTable(RawTable):
    group_starts: Sequence[int]  # The first row of each row group, and the end.
    part_rows: int

    @classmethod
    def open(cls, storage: Storage, file: FileInfo, sizes: PartSizes) -> "ParquetTable":
        with explained(storage, file):
            parquet = open_parquet(storage, file)
            footer, columns = parquet.metadata, parquet.schema_arrow
            rows = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
        check_count(storage.url(file.key), sum(map(abs, rows)), footer.num_rows)
        for name in columns.names:
            if name.startswith("__index_level_"):  # pandas' row numbers.
                columns = columns.remove(columns.names.index(name))
        return cls(storage, file, columns.remove_metadata(), [0, *accumulate(rows)], sizes.records)

    def ranges(self) -> list[tuple[int, int]]:
        """A range is whole row groups, as many as fit in a part."""
        bounds = [0]
        for start, stop in pairwise(self.group_starts):
            if start > bounds[-1] and stop - bounds[-1] > self.part_rows:
                bounds.append(start)
        return [(a, b) for a, b in pairwise([*bounds, self.group_starts[-1]]) if a < b]

    def batches(
        self,
        start: int,
        stop: int,
        names: Sequence[str],
        rows: int,
        as_dictionaries: Sequence[str] = (),
    ) -> Iterator[RawBatch]:
        """Those of `as_dictionaries` whose values mostly repeat come dictionary-encoded."""
        row = start
        with explained(self.storage, self.file, lambda: row):
            opened = partial(open_parquet, self.storage, self.file, _COLUMN_BUFFER_BYTES)
            parquet, groups = opened(), self._groups(start, stop)
            if as_dictionaries:
                repetitive = repetitive_columns(parquet, groups, as_dictionaries)
                parquet = opened(metadata=parquet.metadata, read_dictionary=repetitive)
            for batch in parquet.iter_batches(rows, groups, names, False):
                yield RawBatch(batch)
                row += len(batch)
        check_count(self.url, row - start, stop - start)

    def reads(self, start: int, stop: int, names: Sequence[str]) -> tuple[int, int]:
        with explained(self.storage, self.file):
            parquet = open_parquet(self.storage, self.file)
            return column_reads(parquet, self._groups(start, stop), names, _COLUMN_BUFFER_BYTES)

    def _groups(self, start: int, stop: int) -> list[int]:
        return [at for at, first in enumerate(self.group_starts[:-1]) if start <= first < stop]
