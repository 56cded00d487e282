"""Click rows as TFRecord, byte-equal to protobuf's deterministic `tf.train.Example`.

    example   0A n
                0A n  0A 07 "den_fea"  12 n  12 n  0A n  floats
                0A n  0A 05 "label"    12 n  12 n  0A n  1 float
                any carried features, as carried_records.py draws them
                0A n  0A 07 "spa_fea"  12 n  1A n  0A n  varints

Each `n` is a varint that counts the bytes that follow within its field. An empty list has no
innermost `0A n`. Floats have a fixed size, so the bytes that lead up to them (their "head") are
the same in every row. `spa_fea` is last, so each of its fields reaches the end of the example.

Carried features keep the schema's order, where protobuf would sort them in among the other three.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.formats import carried_records
from shardmill.formats.carried_features import NOTHING_CARRIED, CarriedLayout
from shardmill.formats.carried_records import Carried, Spans
from shardmill.formats.crc32c import masked_crc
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
    read_varints,
    varint_size,
    write_varint,
)


@cache
def _floats_head(name: bytes, count: int) -> Bytes:
    """The bytes of a feature of `count` floats that come before the first float."""
    float_list = field(FIELD_1, bytes(4 * count)) if count else b""
    feature = field(FIELD_2, float_list)
    entry = field(FIELD_1, field(FIELD_1, name) + field(FIELD_2, feature))
    return np.frombuffer(entry[: len(entry) - 4 * count], np.uint8)


_LABEL_HEAD = _floats_head(b"label", 1)
_IDS_KEY = np.frombuffer(field(FIELD_1, b"spa_fea"), np.uint8)


class Rows(NamedTuple):
    dense: NDArray[np.float32]  # [rows, dense columns]
    ids: NDArray[np.int64]  # [rows, id columns]
    labels: NDArray[np.float32]  # [rows]

    @classmethod
    def empty(cls, rows: int, dense_columns: int, id_columns: int) -> "Rows":
        return cls(
            np.empty((rows, dense_columns), np.float32),
            np.empty((rows, id_columns), np.int64),
            np.empty(rows, np.float32),
        )

    def take(self, selection: slice | NDArray[np.integer | np.bool_]) -> "Rows":
        return Rows(self.dense[selection], self.ids[selection], self.labels[selection])


def encode(
    rows: Rows, layout: CarriedLayout = NOTHING_CARRIED, carried: Carried | None = None
) -> tuple[Bytes, NDArray[np.int64]]:
    """Return the rows as records, and the offset at which each record starts."""
    dense_head, dense, ids, labels = _kernel_arguments(rows)
    floats = len(dense_head) + 4 * dense.shape[1] + len(_LABEL_HEAD) + 4
    features, spans = np.empty(0, np.uint8), None  # With None, Numba compiles their steps out.
    if layout.features:
        features, spans = carried_records.encode(layout, carried or {}, len(ids))
    fixed = HEAD_BYTES + floats + len(_IDS_KEY) + 5 * LONGEST_FIELD_HEAD + TAIL_BYTES
    most = len(ids) * (fixed + LONGEST_VARINT * ids.shape[1]) + len(features)
    buffer = np.empty(most + 8, np.uint8)
    starts = np.empty(len(ids), np.int64)
    size = _encode(buffer, starts, dense_head, dense, ids, labels, features, spans)
    return buffer[:size], starts


def decode(data: bytes | Bytes, into: Rows, layout: CarriedLayout = NOTHING_CARRIED) -> Carried:
    """Fill `into` from exactly as many records as it has rows, and return their carried columns.

    Both CRCs of each record are checked.
    """
    buffer = np.frombuffer(data, np.uint8)
    buffer.flags.writeable = False  # Numba would compile a second kernel for writable arrays.
    spans = np.empty((len(into.ids), 2), np.int64) if layout.features else None
    done, problem = _decode(buffer, *_kernel_arguments(into), len(layout.features), spans)
    if problem:
        raise RecordError(min(done, len(into.ids) - 1), problem)
    return {} if spans is None else carried_records.decode(layout, spans, layout.dtypes)


def gather(
    blocks: Sequence[RecordBlock],
    which: NDArray[np.int64],
    within: NDArray[np.int64],
    dense_columns: int,
    id_columns: int,
    layout: CarriedLayout = NOTHING_CARRIED,
    columns: Collection[str] = (),
) -> tuple[Rows, Carried]:
    """Decode record `within[i]` of `blocks[which[i]]` into row i. A block has checked its CRCs.

    Of the carried columns, only `columns` are read.
    """
    places = np.frombuffer(b"".join([block.place for block in blocks]), np.int64).reshape(-1, 4)
    rows = Rows.empty(len(which), dense_columns, id_columns)
    starts = np.empty(len(which), np.int64)
    spans = np.empty((len(which), 2), np.int64) if layout.features else None
    arguments = *_kernel_arguments(rows), len(layout.features), spans
    row, problem = _gather(places, which, within, starts, *arguments)
    if row < 0:
        raise IndexError("A record is outside its block.")
    if problem:
        raise RecordError(row, problem)
    return rows, {} if spans is None else carried_records.decode(layout, spans, columns)


def _kernel_arguments(
    rows: Rows,
) -> tuple[Bytes, NDArray[np.uint32], NDArray[np.int64], NDArray[np.uint32]]:
    """Check the arrays, since the kernels check no bounds, and view the floats as words."""
    dense, ids, labels = rows
    if not (
        (dense.ndim, ids.ndim, labels.ndim) == (2, 2, 1)
        and len(dense) == len(ids) == len(labels)
        and dense.dtype == labels.dtype == np.float32
        and ids.dtype == np.int64
    ):
        raise ValueError("Click rows must be float32 [n, d], int64 [n, k] and float32 [n].")
    dense_head = _floats_head(b"den_fea", dense.shape[1])
    return dense_head, dense.view(np.uint32), ids, labels.view(np.uint32)


@inline
def _write_bytes(buffer: Bytes, at: int, text: Bytes) -> int:
    """Copy 8 or more bytes a word at a time. The last word may overlap the one before it."""
    last = len(text) - 8
    for offset in range(0, last, 8):
        store64(buffer, at + offset, load64(text, offset))
    store64(buffer, at + last, load64(text, last))
    return at + len(text)


@inline
def _has_bytes(buffer: Bytes, at: int, text: Bytes) -> bool:
    """Compare 8 or more bytes a word at a time, as `_write_bytes` copies them."""
    last = len(text) - 8
    for offset in range(0, last, 8):
        if load64(buffer, at + offset) != load64(text, offset):
            return False
    return load64(buffer, at + last) == load64(text, last)


@kernel
def _encode(
    buffer: Bytes,
    starts: NDArray[np.int64],
    dense_head: Bytes,
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
    carried: Bytes,
    spans: Spans | None,
) -> int:
    floats = len(dense_head) + 4 * dense.shape[1] + len(_LABEL_HEAD) + 4
    at = 0
    for row in range(len(ids)):
        packed = 0
        for column in range(ids.shape[1]):
            packed += varint_size(ids[row, column])
        id_list = field_size(packed) if packed else 0
        feature = field_size(id_list)
        entry = len(_IDS_KEY) + field_size(feature)
        carried_size = spans[row, 1] - spans[row, 0] if spans is not None else 0
        features = floats + carried_size + field_size(entry)

        starts[row] = at
        store64(buffer, at, field_size(features))
        store32(buffer, at + 8, masked_crc(buffer, at, at + 8))
        example = at + HEAD_BYTES

        at = open_field(buffer, example, FIELD_1, features)
        at = _write_bytes(buffer, at, dense_head)
        for column in range(dense.shape[1]):
            store32(buffer, at + 4 * column, dense[row, column])
        at = _write_bytes(buffer, at + 4 * dense.shape[1], _LABEL_HEAD)
        store32(buffer, at, labels[row])
        if spans is not None:
            for offset in range(0, carried_size, 8):
                store64(buffer, at + 4 + offset, load64(carried, spans[row, 0] + offset))

        at = open_field(buffer, at + 4 + carried_size, FIELD_1, entry)
        at = _write_bytes(buffer, at, _IDS_KEY)
        at = open_field(buffer, at, FIELD_2, feature)
        at = open_field(buffer, at, FIELD_3, id_list)
        if packed:
            at = open_field(buffer, at, FIELD_1, packed)
        for column in range(ids.shape[1]):
            at = write_varint(buffer, at, ids[row, column])

        store32(buffer, at, masked_crc(buffer, example, at))
        at += TAIL_BYTES
    return at


@inline
def _decode_record(
    buffer: Bytes,
    at: int,
    dense_head: Bytes,
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
    carried_features: int,
    spans: Spans | None,
    row: int,
) -> tuple[int, int]:
    """Decode a record that `check_record` passed. Return where the next starts, and a problem.

    Carried features are only passed over. `spans` gets the addresses between which they lie.
    """
    end = at + HEAD_BYTES + load64(buffer, at)
    at += HEAD_BYTES
    at = enter_last_field(buffer, at, FIELD_1, end)
    dense_at = at + len(dense_head)
    dense_end = dense_at + 4 * dense.shape[1]
    label_at = dense_end + len(_LABEL_HEAD)
    if label_at + 4 > end:
        return at, OTHER_LAYOUT
    if not (_has_bytes(buffer, at, dense_head) and _has_bytes(buffer, dense_end, _LABEL_HEAD)):
        return at, OTHER_LAYOUT
    for column in range(dense.shape[1]):
        dense[row, column] = load32(buffer, dense_at + 4 * column)
    labels[row] = load32(buffer, label_at)

    at = label_at + 4
    if spans is not None:
        address = np.int64(buffer.ctypes.data)
        spans[row, 0] = address + at
        at = skip_fields(buffer, at, FIELD_1, carried_features, end)
        spans[row, 1] = address + at

    at = enter_last_field(buffer, at, FIELD_1, end)
    if at + len(_IDS_KEY) > end or not _has_bytes(buffer, at, _IDS_KEY):
        return at, OTHER_LAYOUT
    at = enter_last_field(buffer, at + len(_IDS_KEY), FIELD_2, end)
    at = enter_last_field(buffer, at, FIELD_3, end)
    if ids.shape[1]:
        at = enter_last_field(buffer, at, FIELD_1, end)
        at = read_varints(buffer, at, ids[row])
    return end + TAIL_BYTES, 0 if at == end else OTHER_LAYOUT


@kernel
def _decode(
    buffer: Bytes,
    dense_head: Bytes,
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
    carried_features: int,
    spans: Spans | None,
) -> tuple[int, int]:
    at = 0
    for row in range(len(ids)):
        problem = check_record(buffer, at)[1]
        if not problem:
            at, problem = _decode_record(
                buffer, at, dense_head, dense, ids, labels, carried_features, spans, row
            )
        if problem:
            return row, problem
    return len(ids), LEFT_OVER if at != len(buffer) else 0


_AHEAD = 12  # A record is fetched into the CPU's cache while this many others are decoded.


@kernel
def _gather(
    places: NDArray[np.int64],
    which: NDArray[np.int64],
    within: NDArray[np.int64],
    starts: NDArray[np.int64],
    dense_head: Bytes,
    dense: NDArray[np.uint32],
    ids: NDArray[np.int64],
    labels: NDArray[np.uint32],
    carried_features: int,
    spans: Spans | None,
) -> tuple[int, int]:
    if len(which) != len(within):
        return -1, 0
    for row in range(len(ids)):
        block = which[row]
        if not (0 <= block < len(places) and 0 <= within[row] < places[block, 3]):
            return -1, 0
        starts[row] = load64(bytes_at(places[block, 2], 8 * places[block, 3]), 8 * within[row])
    for row in range(len(ids)):
        later = min(row + _AHEAD, len(ids) - 1)
        for line in range(4):
            prefetch(places[which[later], 0] + starts[later] + 64 * line)
        buffer = bytes_at(places[which[row], 0], places[which[row], 1])
        _, problem = _decode_record(
            buffer, starts[row], dense_head, dense, ids, labels, carried_features, spans, row
        )
        if problem:
            return row, problem
    return len(ids), 0
