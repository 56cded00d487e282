"""Tell from a Parquet footer which text columns are quicker to read as dictionaries.

The others have values that their writer stored plainly, and pyarrow would hash each of those.
"""

import io
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.tasks.sources.parquet import leaves

_MOST_BYTES_AN_INDEX = 3


def repetitive_columns(
    parquet: pq.ParquetFile, groups: Sequence[int], names: Sequence[str]
) -> list[str]:
    texts = {f.name for f in parquet.schema_arrow if f.type in (pa.string(), pa.binary())}
    found = {name: leaves(parquet, name)[0] for name in names if name in texts}
    for number in groups:
        if not found:
            break
        _check_footer(parquet, number, [*found])
        group = parquet.metadata.row_group(number)
        found = {name: at for name, at in found.items() if _is_repetitive(group.column(at))}
    return list(found)


def _is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    is_small = chunk.total_uncompressed_size < _MOST_BYTES_AN_INDEX * chunk.num_values
    # pyarrow cannot read the DELTA encodings into a dictionary.
    return is_small and not any("DELTA" in name for name in chunk.encodings)


def _check_footer(parquet: pq.ParquetFile, group: int, names: Sequence[str]) -> None:
    """Raise if the footer's entry for one of these columns is damaged.

    `RowGroupMetaData.column` would abort the process. A reader raises instead, and it looks at
    every column's entry before it asks for the first byte of data.
    """
    reader = pq.ParquetFile(_NoData(), metadata=parquet.metadata, buffer_size=1, pre_buffer=False)
    with suppress(_DataWantedError):
        next(reader.iter_batches(1, [group], names, use_threads=False), None)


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
