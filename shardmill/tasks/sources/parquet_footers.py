"""Looking at a Parquet footer's entries for columns, which may be damaged."""

import io
from collections.abc import Sequence
from contextlib import suppress

import pyarrow.parquet as pq


def checked_group(parquet: pq.ParquetFile, group: int, names: Sequence[str]) -> pq.RowGroupMetaData:
    """Return a row group's metadata, or raise if its entry for one of these columns is damaged.

    `RowGroupMetaData.column` would abort the process. A reader raises instead, and it looks at
    every column's entry before it asks for the first byte of data.
    """
    reader = pq.ParquetFile(_NoData(), metadata=parquet.metadata, buffer_size=1, pre_buffer=False)
    with suppress(_DataWantedError):
        next(reader.iter_batches(1, [group], names, use_threads=False), None)
    return parquet.metadata.row_group(group)


class _DataWantedError(Exception):
    pass


class _NoData(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return 0

    def tell(self) -> int:
        return 2**62  # Its size, so that every column lies inside it.

    def read(self, size: int = -1) -> bytes:
        raise _DataWantedError
