"""Families of Arrow types."""

import pyarrow as pa

BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())  # Text whose writer did not mark it.


def is_list(kind: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(kind) for test in tests)


def plain_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    tests = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    return any(test(plain_type(kind)) for test in tests)


def decoded(cells: pa.Array) -> pa.Array:
    """Undo a dictionary, and the views that Polars gives, which most of Arrow's kernels refuse."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return decoded(cells.dictionary).take(cells.indices)
    if pa.types.is_string_view(kind):
        return cells.cast(pa.string())
    return cells.cast(pa.binary()) if pa.types.is_binary_view(kind) else cells
