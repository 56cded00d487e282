"""The checks that can reject a row of a click log, and the remedy for each."""

from shardmill._spelling import option

LINES_PARSE = "lines_parse"
LABELS_ARE_BINARY = "labels_are_binary"
DENSE_IS_FINITE = "dense_is_finite"
IDS_IN_VOCABULARY = "ids_in_vocabulary"


def remedies() -> dict[str, str]:
    return {
        LINES_PARSE: "Correct those lines.",
        LABELS_ARE_BINARY: "Correct those rows, or label_raw_type if a metadata.json gives it.",
        DENSE_IS_FINITE: (
            "Correct those rows, or what metadata.json says of them. "
            f"{option('clip_dense', True)} raises values of -3 or less to -2."
        ),
        IDS_IN_VOCABULARY: (
            "Correct those rows, or vocab_sizes in metadata.json: "
            "it may be from another day, or in another order."
        ),
    }


def declared_remedies() -> dict[str, str]:
    """Under a schema, its reader finds every fault of a row."""
    return {LINES_PARSE: "Correct those rows, or what the schema says of their columns."}
