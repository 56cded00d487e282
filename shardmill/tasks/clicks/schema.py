"""A TFRecord part's size and manifest columns, and the checks that can reject one of its rows."""

import pyarrow as pa

from shardmill.store.manifest import FILE_FIELDS
from shardmill.tasks.clicks import statistics

BLOCK_ROWS = 1024
PART_ROWS = 1_150_000  # At most; records are 155 to 220 bytes.

SCHEMA = pa.schema(
    [
        *FILE_FIELDS,
        ("block_rows", pa.int32()),
        ("block_offsets", pa.list_(pa.int64())),  # Where record 0, block_rows, ... starts.
        ("clicks", pa.int64()),
        ("clipped_values", pa.int64()),
        ("highest_ids", pa.list_(pa.int64())),
        ("mismatched_rows", pa.int64()),  # Those that did not decode to the source's values.
        *statistics.FIELDS,
    ]
)

LINES_PARSE = "lines_parse"
LABELS_ARE_BINARY = "labels_are_binary"
DENSE_IS_FINITE = "dense_is_finite"
IDS_IN_VOCABULARY = "ids_in_vocabulary"

REJECTIONS = {
    LINES_PARSE: "Correct those lines.",
    LABELS_ARE_BINARY: "Correct those rows, or label_raw_type if a metadata.json gives it.",
    DENSE_IS_FINITE: (
        "Correct those rows, or what metadata.json says of them. "
        "--clip-dense raises values of -3 or less to -2."
    ),
    IDS_IN_VOCABULARY: (
        "Correct those rows, or vocab_sizes in metadata.json: "
        "it may be from another day, or in another order."
    ),
}


def even_bounds(rows: int) -> list[int]:
    parts = -(-rows // PART_ROWS)
    return [0, *(rows * (index + 1) // parts for index in range(parts))]
