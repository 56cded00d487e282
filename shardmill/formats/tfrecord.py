"""TFRecord's framing:  length u64 | masked CRC u32 | payload | masked CRC u32"""

import struct

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.crc32c import masked_crc
from shardmill.formats.jit import Bytes, inline, kernel, load32, load64

HEAD_BYTES, TAIL_BYTES = 12, 4

CUT_SHORT, BAD_CRC, OTHER_LAYOUT, LEFT_OVER = 1, 2, 3, 4
_PROBLEMS = {
    CUT_SHORT: "is cut short",
    BAD_CRC: "fails its CRC",
    OTHER_LAYOUT: "is not a Criteo example",
    LEFT_OVER: "is followed by bytes that should not be there",
}


class RecordError(ValueError):
    """Record number `index` of a buffer is damaged. The text completes "record 7 ..."."""

    def __init__(self, index: int, problem: int) -> None:
        super().__init__(index, problem)
        self.index = index

    def __str__(self) -> str:
        return _PROBLEMS[self.args[1]]


class RecordBlock:
    """Exactly `count` records, found and checked."""

    def __init__(self, data: bytes, count: int) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self._starts = np.empty(count + 1, np.int64)
        found, problem = _scan(self._data, self._starts)
        if problem or found < count:
            raise RecordError(found, problem or CUT_SHORT)
        if self._starts[count] != len(data):
            raise RecordError(count - 1, LEFT_OVER)
        # For kernels that read many blocks in one call: data, bytes, starts, records.
        place = self._data.ctypes.data, len(data), self._starts.ctypes.data, count
        self.place = struct.pack("4q", *place)

    def __reduce__(self) -> tuple[type["RecordBlock"], tuple[bytes, int]]:
        return RecordBlock, (self._data.tobytes(), len(self._starts) - 1)  # Addresses differ.

    def payload(self, record: int) -> bytes:
        start, stop = self._starts[record : record + 2]
        return self._data[start + HEAD_BYTES : stop - TAIL_BYTES].tobytes()


def whole_records(data: bytes) -> NDArray[np.int64]:
    """Where each whole record of a stream's beginning starts, and last where they end."""
    starts = np.empty(len(data) // (HEAD_BYTES + TAIL_BYTES) + 1, np.int64)
    found, problem = _scan(np.frombuffer(data, np.uint8), starts)
    if problem == BAD_CRC:
        raise RecordError(found, problem)
    return starts[: found + 1]


@inline
def check_record(buffer: Bytes, at: int) -> tuple[int, int]:
    """Return where the payload of the record at `at` ends, and the record's problem or 0."""
    room = len(buffer) - at - HEAD_BYTES - TAIL_BYTES
    if room < 0:
        return at, CUT_SHORT
    if load32(buffer, at + 8) != masked_crc(buffer, at, at + 8):
        return at, BAD_CRC
    size = load64(buffer, at)
    if not 0 <= size <= room:
        return at, CUT_SHORT
    end = at + HEAD_BYTES + size
    return end, 0 if load32(buffer, end) == masked_crc(buffer, at + HEAD_BYTES, end) else BAD_CRC


@kernel
def _scan(buffer: Bytes, starts: NDArray[np.int64]) -> tuple[int, int]:
    found = starts[0] = 0
    while found + 1 < len(starts) and starts[found] < len(buffer):
        end, problem = check_record(buffer, starts[found])
        if problem:
            return found, problem
        found += 1
        starts[found] = end + TAIL_BYTES
    return found, 0
