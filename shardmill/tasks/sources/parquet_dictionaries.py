"""Tell from a Parquet footer which text columns are quicker to read as dictionaries.

The others have values that their writer stored plainly, and pyarrow would hash each of those.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.tasks.sources.parquet import leaves
from shardmill.tasks.sources.parquet_footers import checked_group

_MOST_BYTES_AN_INDEX = 3


def repetitive_columns(
    parquet: pq.ParquetFile, groups: Sequence[int], names: Sequence[str]
) -> list[str]:
    texts = {f.name for f in parquet.schema_arrow if f.type in (pa.string(), pa.binary())}
    found = {name: leaves(parquet, name)[0] for name in names if name in texts}
    for number in groups:
        if not found:
            break
        group = checked_group(parquet, number, [*found])
        found = {name: at for name, at in found.items() if _is_repetitive(group.column(at))}
    return list(found)


def _is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    is_small = chunk.total_uncompressed_size < _MOST_BYTES_AN_INDEX * chunk.num_values
    # pyarrow cannot read the DELTA encodings into a dictionary.
    return is_small and not any("DELTA" in name for name in chunk.encodings)
