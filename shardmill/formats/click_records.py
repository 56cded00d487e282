"""Criteo rows as TFRecord, byte-equal to protobuf's deterministic `tf.train.Example`.

    example   0A n                                                   features
                0A n  0A 07 "den_fea"  12 n  12 n  0A n  13 floats   } the same bytes in
                0A n  0A 05 "label"    12 n  12 n  0A n  1 float     } every row: _TEMPLATE
                0A n  0A 07 "spa_fea"  12 n  1A n  0A n  varints

Each `n` is a varint: the bytes that follow within its field. `spa_fea` is last, so its `n`s all
reach the end of the example.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.crc32c import masked_crc
from shardmill.formats.jit import (
    Bytes,
    bytes_at,
    inline,
    kernel,
    load32,
    load64,
    prefetch,
    store32,
    store64,
)
from shardmill.formats.tfrecord import (
    HEAD_BYTES,
    LEFT_OVER,
    OTHER_LAYOUT,
    TAIL_BYTES,
    RecordBlock,
    RecordError,
    check_record,
)
from shardmill.formats.varint import (
    LONGEST_VARINT,
    read_varint,
    read_varints,
    varint_size,
    write_varint,
)

DENSE_COLUMNS = 13
ID_COLUMNS = 26

_FIELD_1, _FIELD_2, _FIELD_3 = 0x0A, 0x12, 0x1A


def _field(tag: int, content: bytes) -> bytes:
    return bytes([tag, len(content)]) + content


def _float_entry(name: bytes, values: bytes) -> bytes:
    feature = _field(_FIELD_2, _field(_FIELD_1, values))
    return _field(_FIELD_1, _field(_FIELD_1, name) + _field(_FIELD_2, feature))


def _words(data: bytes) -> NDArray[np.int64]:
    return np.frombuffer(data + bytes(-len(data) % 8), "<i8")


_DENSE_ENTRY = _float_entry(b"den_fea", b"\xff" * 4 * DENSE_COLUMNS)
_FLOATS = _DENSE_ENTRY + _float_entry(b"label", b"\xff" * 4)
_FLOATS_BYTES = len(_FLOATS)
_DENSE_AT = len(_DENSE_ENTRY) - 4 * DENSE_COLUMNS
_LABEL_AT = _FLOATS_BYTES - 4
_TEMPLATE = _words(_FLOATS)
_TEMPLATE_MASK = _words(bytes(0 if byte == 0xFF else 0xFF for byte in _FLOATS))
_IDS_KEY = int.from_bytes(b"\x07spa_fea", "little")
_IDS_KEY_BYTES = 9


class Rows(NamedTuple):
    dense: NDArray[np.float32]  # [rows, 13]
    ids: NDArray[np.int64]  # [rows, ids a row]
    labels: NDArray[np.float32]  # [rows]

    @classmethod
    def empty(cls, rows: int, id_columns: int = ID_COLUMNS) -> "Rows":
        return cls(
            np.empty((rows, DENSE_COLUMNS), np.float32),
            np.empty((rows, id_columns), np.int64),
            np.empty(rows, np.float32),
        )

    def take(self, selection: slice | NDArray[np.integer | np.bool_]) -> "Rows":
        return Rows(self.dense[selection], self.ids[selection], self.labels[selection])


def encode(rows: Rows) -> tuple[Bytes, NDArray[np.int64]]:
    """Return the records, and where each starts."""
    count, id_columns = _checked_shape(rows)
    # Each of the five variable lengths takes at most 1 + 5 bytes.
    fixed = HEAD_BYTES + _FLOATS_BYTES + _IDS_KEY_BYTES + 5 * 6 + TAIL_BYTES
    buffer = np.empty(count * (fixed + LONGEST_VARINT * id_columns) + 8, np.uint8)
    starts = np.empty(count, np.int64)
    size = _encode(
        rows.dense.view(np.uint32), rows.ids, rows.labels.view(np.uint32), buffer, starts
    )
    return buffer[:size], starts


def decode(data: bytes | Bytes, into: Rows) -> None:
    """Fill `into` from exactly that many records, checking both CRCs of each."""
    count, _ = _checked_shape(into)
    buffer = np.frombuffer(data, np.uint8)
    buffer.flags.writeable = False  # One type, so one compiled kernel.
    done, problem = _decode(
        buffer, into.dense.view(np.uint32), into.ids, into.labels.view(np.uint32)
    )
    if problem:
        raise RecordError(min(done, count - 1), problem)


def gather(
    blocks: Sequence[RecordBlock],
    which: NDArray[np.int64],
    within: NDArray[np.int64],
    id_columns: int = ID_COLUMNS,
) -> Rows:
    """Decode record `within[i]` of `blocks[which[i]]` into row i. A block has checked its CRCs."""
    places = np.array([block.place for block in blocks], np.int64)
    if len(which) != len(within) or not np.all((within >= 0) & (within < places[which, 3])):
        raise IndexError("A record is outside its block.")
    rows = Rows.empty(len(which), id_columns)
    words = rows.dense.view(np.uint32), rows.ids, rows.labels.view(np.uint32)
    row, problem = _gather(places, which, within, np.empty(len(which), np.int64), *words)
    if problem:
        raise RecordError(row, problem)
    return rows


def _checked_shape(rows: Rows) -> tuple[int, int]:
    """The kernels check no bounds, so nothing else may reach them."""
    count, id_columns = rows.ids.shape
    shapes = [array.shape for array in rows] == [(count, DENSE_COLUMNS), rows.ids.shape, (count,)]
    types = [array.dtype.name for array in rows] == ["float32", "int64", "float32"]
    if not (shapes and types and id_columns):
        raise ValueError("Criteo rows must be float32 [n, 13], int64 [n, k] and float32 [n].")
    return count, id_columns


@inline
def _field_size(content: int) -> int:
    return 1 + varint_size(content) + content


@inline
def _open_field(buffer: Bytes, at: int, tag: int, content: int) -> int:
    buffer[at] = tag
    return write_varint(buffer, at + 1, content)


@kernel
def _encode(
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
    buffer: Bytes,
    starts: NDArray[np.int64],
) -> int:
    at = 0
    for row in range(len(ids)):
        packed = 0
        for column in range(ids.shape[1]):
            packed += varint_size(ids[row, column])
        id_list = _field_size(packed)
        feature = _field_size(id_list)
        entry = _IDS_KEY_BYTES + _field_size(feature)
        features = _FLOATS_BYTES + _field_size(entry)

        starts[row] = at
        store64(buffer, at, _field_size(features))
        store32(buffer, at + 8, masked_crc(buffer, at, at + 8))
        example = at + HEAD_BYTES

        at = _open_field(buffer, example, _FIELD_1, features)
        for word in range(len(_TEMPLATE)):
            store64(buffer, at + 8 * word, _TEMPLATE[word])
        for column in range(DENSE_COLUMNS):
            store32(buffer, at + _DENSE_AT + 4 * column, dense[row, column])
        store32(buffer, at + _LABEL_AT, labels[row])

        at = _open_field(buffer, at + _FLOATS_BYTES, _FIELD_1, entry)
        buffer[at] = _FIELD_1
        store64(buffer, at + 1, _IDS_KEY)
        at = _open_field(buffer, at + _IDS_KEY_BYTES, _FIELD_2, feature)
        at = _open_field(buffer, at, _FIELD_3, id_list)
        at = _open_field(buffer, at, _FIELD_1, packed)
        for column in range(ids.shape[1]):
            at = write_varint(buffer, at, ids[row, column])

        store32(buffer, at, masked_crc(buffer, example, at))
        at += TAIL_BYTES
    return at


@inline
def _enter_last_field(buffer: Bytes, at: int, tag: int, end: int) -> int:
    """The position inside a field that reaches `end`; past `end` if there is none."""
    if at + 2 > end or buffer[at] != tag:
        return end + 1
    size, at = read_varint(buffer, at + 1)
    return at if size == end - at else end + 1


@inline
def _matches_template(buffer: Bytes, at: int) -> bool:
    difference = 0
    for word in range(len(_TEMPLATE)):
        difference |= (load64(buffer, at + 8 * word) ^ _TEMPLATE[word]) & _TEMPLATE_MASK[word]
    return difference == 0


@inline
def _decode_record(
    buffer: Bytes,
    at: int,
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
    row: int,
) -> tuple[int, int]:
    """Decode a record that `check_record` passed. Return where the next starts, and a problem."""
    end = at + HEAD_BYTES + load64(buffer, at)
    at += HEAD_BYTES
    at = _enter_last_field(buffer, at, _FIELD_1, end)
    if at + 8 * len(_TEMPLATE) > end or not _matches_template(buffer, at):
        return at, OTHER_LAYOUT
    for column in range(DENSE_COLUMNS):
        dense[row, column] = load32(buffer, at + _DENSE_AT + 4 * column)
    labels[row] = load32(buffer, at + _LABEL_AT)

    at = _enter_last_field(buffer, at + _FLOATS_BYTES, _FIELD_1, end)
    if at + _IDS_KEY_BYTES > end or buffer[at] != _FIELD_1 or load64(buffer, at + 1) != _IDS_KEY:
        return at, OTHER_LAYOUT
    at = _enter_last_field(buffer, at + _IDS_KEY_BYTES, _FIELD_2, end)
    at = _enter_last_field(buffer, at, _FIELD_3, end)
    at = _enter_last_field(buffer, at, _FIELD_1, end)
    at = read_varints(buffer, at, ids[row])
    return end + TAIL_BYTES, 0 if at == end else OTHER_LAYOUT


@kernel
def _decode(
    buffer: Bytes, dense: NDArray[np.uint32], ids: NDArray[np.int64], labels: NDArray[np.uint32]
) -> tuple[int, int]:
    at = 0
    for row in range(len(ids)):
        problem = check_record(buffer, at)[1]
        if not problem:
            at, problem = _decode_record(buffer, at, dense, ids, labels, row)
        if problem:
            return row, problem
    return len(ids), LEFT_OVER if at != len(buffer) else 0


_BURST = 64  # Records fetched into the cache together, so that their misses overlap.


@kernel
def _gather(
    places: NDArray[np.int64],
    which: NDArray[np.int64],
    within: NDArray[np.int64],
    starts: NDArray[np.int64],
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
) -> tuple[int, int]:
    for row in range(len(ids)):
        block = which[row]
        starts[row] = load64(bytes_at(places[block, 2], 8 * places[block, 3]), 8 * within[row])
    for row in range(len(ids)):
        if row % _BURST == 0:
            for later in range(row, min(row + _BURST, len(ids))):
                for line in range(4):
                    prefetch(places[which[later], 0] + starts[later] + 64 * line)
        buffer = bytes_at(places[which[row], 0], places[which[row], 1])
        _, problem = _decode_record(buffer, starts[row], dense, ids, labels, row)
        if problem:
            return row, problem
    return len(ids), 0
