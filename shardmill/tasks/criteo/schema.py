"""The manifest columns of a TFRecord part, and the checks that can reject one of its rows."""

import pyarrow as pa

from shardmill.store.manifest import FILE_FIELDS

BLOCK_ROWS = 1024

SCHEMA = pa.schema(
    [
        *FILE_FIELDS,
        ("block_rows", pa.int32()),
        ("block_offsets", pa.list_(pa.int64())),  # Where record 0, block_rows, ... starts.
        ("clicks", pa.int64()),
        ("highest_ids", pa.list_(pa.int64())),
        ("mismatched_rows", pa.int64()),  # Those that did not decode to the source's values.
    ]
)

LABELS_ARE_BINARY = "labels_are_binary"
DENSE_IS_FINITE = "dense_is_finite"
IDS_IN_VOCABULARY = "ids_in_vocabulary"

REJECTIONS = {
    LABELS_ARE_BINARY: "Correct those rows, or label_raw_type in metadata.json.",
    DENSE_IS_FINITE: "Correct those rows, or dense_raw_type or dense_log in metadata.json.",
    IDS_IN_VOCABULARY: (
        "Correct those rows, or vocab_sizes in metadata.json: "
        "it may be from another day, or in another order."
    ),
}
