"""The bytes of carried features, written and read one column at a time.

    int64     0A n  0A n name  12 n  1A n  0A n  1 varint
    float32   0A n  0A n name  12 n  12 n  0A n  1 float
    string    0A n  0A n name  12 n  0A n  0A n  the text

A row's features follow each other. Its "span" is where they start and where they stop.
"""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.fields import (
    FIELD_1,
    FIELD_2,
    FIELD_3,
    LONGEST_FIELD_HEAD,
    enter_last_field,
    field,
    field_size,
    open_field,
    skip_fields,
)
from shardmill.formats.jit import Bytes, bytes_at, inline, kernel, load32, prefetch, store32
from shardmill.formats.tfrecord import OTHER_LAYOUT, RecordError
from shardmill.formats.varint import LONGEST_VARINT, read_varint, varint_size, write_varint

Values: TypeAlias = "NDArray[Any] | pa.LargeStringArray"  # [rows]. Text stays in Arrow's buffers.
Carried: TypeAlias = Mapping[str, Values]
Words = NDArray[np.int64]
Spans = NDArray[np.int64]  # [rows, 2]

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = FIELD_1, FIELD_2, FIELD_3
_LISTS = {"string": _BYTES_LIST, "float32": _FLOAT_LIST, "int64": _INT64_LIST}
_NUMPY_DTYPES = {"timestamp": "datetime64[ns]"}  # The other numbers have NumPy's names.
_NO_TEXT = np.frombuffer(b"", np.uint8)
_SPILL = 8  # Bytes that may be written or read past a row's last feature, a word at a time.
_ROWS_AHEAD = 16  # Long records leave the CPU's cache between one column and the next.


def encode(layout: CarriedLayout, carried: Carried, rows: int) -> tuple[Bytes, Spans]:
    """Return the rows' features, with gaps between the rows, and each row's span in them."""
    features = []
    room = np.full(rows, _SPILL, np.int64)
    for name, dtype, column in layout.features:
        values = carried[column]
        _check(values, layout.dtypes[column], rows)
        words, text = _text_of(values) if dtype == "string" else (_words(values, dtype), _NO_TEXT)
        features.append((_key(name), _LISTS[dtype], words, text))
        room += len(_key(name)) + 4 * LONGEST_FIELD_HEAD
        room += np.diff(words) if dtype == "string" else LONGEST_VARINT
    buffer = np.empty(room.sum(), np.uint8)
    spans = np.repeat(np.cumsum(room) - room, 2).reshape(rows, 2)
    for feature in features:
        _append_feature(buffer, spans, *feature)
    return buffer, spans


def decode(layout: CarriedLayout, spans: Spans, columns: Collection[str]) -> dict[str, Values]:
    """Read `columns` from spans of addresses, whose memory the caller keeps alive.

    The spans are used up.
    """
    found, passed = {}, 0
    for place in sorted({layout.exact[column] for column in columns}):
        name, dtype, column = layout.features[place]
        words, sizes = np.empty(len(spans), np.int64), np.empty(len(spans), np.int64)
        done = _read_feature(spans, place - passed, _key(name), _LISTS[dtype], words, sizes)
        if done < len(spans):
            raise RecordError(done, OTHER_LAYOUT)
        found[column], passed = _values(layout.dtypes[column], words, sizes), place + 1
    return found


def take(carried: Carried, rows: slice | NDArray[np.integer]) -> dict[str, Values]:
    return {
        column: values[rows] if isinstance(rows, slice) else values.take(rows)
        for column, values in carried.items()
    }


def same_rows(carried: Carried, other: Carried, rows: int) -> NDArray[np.bool_]:
    """Find the rows whose values have the same bits, so that a NaN equals itself."""
    same = np.ones(rows, np.bool_)
    for column, values in carried.items():
        if isinstance(values, np.ndarray):
            bits = f"u{values.itemsize}"
            same &= values.view(bits) == other[column].view(bits)
        elif not values.equals(other[column]):
            same &= [ours == theirs for ours, theirs in zip(values, other[column], strict=True)]
    return same


def as_strings(values: pa.LargeStringArray) -> list[str]:
    """Bytes that are not UTF-8, which Parquet's readers let through, become U+FFFD."""
    try:
        return list(values.to_pylist())
    except UnicodeDecodeError:
        return [
            cell.decode(errors="replace") for cell in values.view(pa.large_binary()).to_pylist()
        ]


def zeros(layout: CarriedLayout, rows: int) -> dict[str, Values]:
    empty = np.zeros(rows, np.int64)
    return {column: _values(dtype, empty, empty) for column, dtype in layout.dtypes.items()}


@cache
def _key(name: str) -> Bytes:
    return np.frombuffer(field(FIELD_1, name.encode()), np.uint8)


def _check(values: Values, dtype: str, rows: int) -> None:
    """The kernels check no bounds."""
    if isinstance(values, np.ndarray):
        is_right = dtype != "text" and values.dtype == _NUMPY_DTYPES.get(dtype, dtype)
        is_right &= values.ndim == 1
    else:
        is_right = dtype == "text" and values.type == pa.large_string()
    if not is_right or len(values) != rows:
        raise ValueError(f"A carried column must have {rows:,} values of {dtype}.")


def _text_of(values: pa.LargeStringArray) -> tuple[Words, Bytes]:
    """Return where each cell starts and the last one stops, and the bytes."""
    _, offsets, data = values.buffers()
    text = np.frombuffer(data or b"", np.uint8)
    text.flags.writeable = False  # Numba would compile a second kernel for writable arrays.
    return np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset).copy(), text


def _words(values: NDArray[Any], stored_as: str) -> Words:
    if stored_as == "float32":
        with np.errstate(over="ignore", invalid="ignore"):  # A float64's own bits are kept too.
            return values.astype(np.float32).view(np.uint32).astype(np.int64)
    return (values if values.dtype == np.bool_ else values.view(np.int64)).astype(np.int64)


def _values(dtype: str, words: Words, sizes: Words) -> Values:
    if dtype == "text":
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        text = np.empty(offsets[-1], np.uint8)
        _join(words, offsets, text)
        return pa.LargeStringArray.from_buffers(len(words), *map(pa.py_buffer, (offsets, text)))
    if dtype == "float32":
        return words.astype(np.uint32).view(np.float32)
    return words != 0 if dtype == "bool" else words.view(_NUMPY_DTYPES.get(dtype, dtype))


@inline
def _copy(buffer: Bytes, at: int, source: Bytes, start: int, size: int) -> int:
    for offset in range(size):  # Unsigned, or each index is tested for counting from the end.
        buffer[np.uint64(at + offset)] = source[np.uint64(start + offset)]
    return at + size


@inline
def _fetch_ahead(spans: Spans, row: int, side: int, base: int | np.int64) -> None:
    address = base + spans[min(row + _ROWS_AHEAD, len(spans) - 1), side]
    prefetch(address)
    prefetch(address + 48)


@kernel
def _append_feature(
    buffer: Bytes, spans: Spans, key: Bytes, kind: int, words: Words, text: Bytes
) -> None:
    """A word is an integer, a float's bits, or the offset of a cell in `text`."""
    for row in range(len(spans)):
        _fetch_ahead(spans, row, 1, np.int64(buffer.ctypes.data))
        word = words[row]
        if kind == _BYTES_LIST:
            size = words[row + 1] - word
        else:
            size = 4 if kind == _FLOAT_LIST else varint_size(word)
        values = field_size(size)
        feature = field_size(values)
        at = open_field(buffer, spans[row, 1], FIELD_1, len(key) + field_size(feature))
        at = _copy(buffer, at, key, 0, len(key))
        at = open_field(buffer, at, FIELD_2, feature)
        at = open_field(buffer, at, kind, values)
        at = open_field(buffer, at, FIELD_1, size)
        if kind == _BYTES_LIST:
            _copy(buffer, at, text, word, size)
        elif kind == _FLOAT_LIST:
            store32(buffer, at, word)
        else:
            write_varint(buffer, at, word)
        spans[row, 1] = at + size


@inline
def _find_value(buffer: Bytes, skipped: int, key: Bytes, kind: int) -> tuple[int, int]:
    """Return where a feature's one value starts and stops. It starts later if there is none."""
    at = skip_fields(buffer, 0, FIELD_1, skipped, len(buffer))
    end = skip_fields(buffer, at, FIELD_1, 1, len(buffer))
    if end > len(buffer):
        return 1, 0
    at = enter_last_field(buffer, at, FIELD_1, end)
    if at + len(key) > end:
        return 1, 0
    for offset in range(len(key)):
        if buffer[np.uint64(at + offset)] != key[offset]:
            return 1, 0
    at = enter_last_field(buffer, at + len(key), FIELD_2, end)
    at = enter_last_field(buffer, at, kind, end)
    return enter_last_field(buffer, at, FIELD_1, end), end


@kernel
def _read_feature(
    spans: Spans, skipped: int, key: Bytes, kind: int, words: Words, sizes: Words
) -> int:
    """Return the rows that were read. A word is an integer, a float's bits, or a text's address."""
    for row in range(len(spans)):
        _fetch_ahead(spans, row, 0, 0)
        address = spans[row, 0]
        buffer = bytes_at(address, spans[row, 1] - address)
        at, end = _find_value(buffer, skipped, key, kind)
        if at > end:
            return row
        if kind == _BYTES_LIST:
            words[row], sizes[row] = address + at, end - at
        elif kind == _FLOAT_LIST:
            if end - at != 4:
                return row
            words[row] = load32(buffer, at)
        else:
            words[row], at = read_varint(buffer, at)
            if at != end:
                return row
        spans[row, 0] = address + end
    return len(spans)


@kernel
def _join(addresses: Words, offsets: Words, text: Bytes) -> None:
    for row in range(len(addresses)):
        size = offsets[row + 1] - offsets[row]
        _copy(text, offsets[row], bytes_at(addresses[row], size), 0, size)
