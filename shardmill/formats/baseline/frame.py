"""Reading a JPEG's header inside a kernel, into a record that the decoders work from."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.baseline.huffman import LONGEST_CODE, TABLE, ZIGZAG, define_table, unstuff
from shardmill.formats.jit import Bytes, inline

_BASELINE, _EXTENDED, _HUFFMAN, _FIRST_RESTART, _END = 0xC0, 0xC1, 0xC4, 0xD0, 0xD9
_SCAN, _QUANTISATION, _RESTARTS, _APP0, _ADOBE, _APP15 = 0xDA, 0xDB, 0xDD, 0xE0, 0xEE, 0xEF
_COMMENT = 0xFE
_LONGEST_SIDE = 65500  # libjpeg's limit.

# A unit is one tile of the picture: luma's blocks, across and down, and a block of each chroma.
_NUMBERS = ("width", "height", "components", "across", "down", "units_across", "units")
FRAME = np.dtype(
    [
        *((name, np.int64) for name in (*_NUMBERS, "interval", "scan_start")),
        *((name, np.int64, 3) for name in ("ids", "dc_table", "ac_table", "steps_table")),
        ("steps", np.int32, (4, 64)),
        ("block", np.int16, 64),  # The decoders' own, as is the next.
        ("last_dc", np.int64, 3),
    ]
)
Frame = Any  # A record of that dtype.
Tables = NDArray[Any]  # Four DC tables, then four AC tables.


class _Workspace(threading.local):
    """A thread keeps its tables, because most files have the same ones."""

    def __init__(self) -> None:
        self.frames, self.tables = np.zeros(1, FRAME), np.zeros(8, TABLE)


workspace = _Workspace()


@inline
def _word(data: Bytes, at: int) -> int:
    return int(data[at] << 8 | data[at + 1])


@inline
def read_frame(data: Bytes, frame: Frame, tables: Tables) -> bool:
    """Fill the frame and tables. False unless it is grey or YCbCr, of 8 bits, in one scan."""
    if len(data) < 2 or _word(data, 0) != 0xFFD8:
        return False
    at, frame.components, frame.interval = 2, 0, 0
    huffman = steps = 0  # A bit for each table that this file has defined.
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + _word(data, at + 2)
        if not at + 4 <= end <= len(data):
            return False
        body, at = data[at + 4 : end], end
        if marker == _SCAN:
            frame.scan_start = end
            return _read_scan(body, frame, huffman, steps)
        if marker == _HUFFMAN:
            huffman |= _read_huffman(body, tables)
        elif marker == _QUANTISATION:
            steps |= _read_steps(body, frame)
        elif marker == _RESTARTS and len(body) == 2:
            frame.interval = _word(body, 0)
        elif _BASELINE <= marker <= _EXTENDED:
            if frame.components or not _read_size(body, frame):
                return False
        elif marker == _ADOBE:
            if len(body) >= 12 and body[11] != 1 and frame.components != 1:  # It may not be YCbCr.
                return False
        elif not (_APP0 <= marker <= _APP15 or marker == _COMMENT):
            return False
    return False


@inline
def _read_huffman(body: Bytes, tables: Tables) -> int:
    """Return a bit for each table, or -1."""
    at = defined = 0
    while at < len(body):
        start = end = at + 1 + LONGEST_CODE
        if body[at] & ~0x13 or start > len(body):
            return -1
        for count in body[at + 1 : start]:
            end += count
        number = body[at] >> 2 | body[at] & 3
        if end > min(len(body), start + 256):
            return -1
        if not define_table(tables[number], body[at + 1 : end], number < 4):
            return -1
        at, defined = end, defined | 1 << number
    return defined


@inline
def _read_steps(body: Bytes, frame: Frame) -> int:
    """Return a bit for each table, or -1."""
    defined = 0
    for at in range(0, len(body), 65):
        if body[at] > 3 or at + 65 > len(body):
            return -1
        for place in range(64):
            frame.steps[body[at], ZIGZAG[place]] = body[at + 1 + place]
        defined |= 1 << body[at]
    return defined


@inline
def _read_size(body: Bytes, frame: Frame) -> bool:
    count = len(body) // 3 - 2
    if (len(body) != 9 and len(body) != 15) or body[0] != 8 or body[5] != count:
        return False
    frame.height, frame.width, frame.components = _word(body, 1), _word(body, 3), count
    if not (0 < frame.height <= _LONGEST_SIDE and 0 < frame.width <= _LONGEST_SIDE):
        return False
    for number in range(count):
        name, sampling, steps = body[6 + 3 * number : 9 + 3 * number]
        if name != body[6] + number or name > 3 or steps > 3 or (number and sampling != 0x11):
            return False
        frame.ids[number], frame.steps_table[number] = name, steps
    across, down = body[7] >> 4, body[7] & 15
    if not (1 <= across <= 2 and 1 <= down <= 2):
        return False
    # A lone component's blocks are never grouped.
    frame.across, frame.down = (across, down) if count > 1 else (1, 1)
    frame.units_across = -(-frame.width // (8 * frame.across))
    frame.units = frame.units_across * -(-frame.height // (8 * frame.down))
    return True


@inline
def _read_scan(body: Bytes, frame: Frame, huffman: int, steps: int) -> bool:
    count = frame.components
    if not count or min(huffman, steps) < 0 or len(body) != 4 + 2 * count or body[0] != count:
        return False
    for number in range(count):
        name, selector = body[1 + 2 * number], body[2 + 2 * number]
        dc, ac = selector >> 4, 4 + (selector & 15)
        if name != frame.ids[number] or selector & ~0x33:
            return False
        if not huffman >> dc & huffman >> ac & steps >> frame.steps_table[number] & 1:
            return False
        frame.dc_table[number], frame.ac_table[number] = dc, ac
    frame.interval = frame.interval or frame.units
    return bool(body[-3] == 0 and body[-2] == 63 and body[-1] == 0)  # The whole spectrum.


@inline
def read_interval(data: Bytes, at: int, frame: Frame, first: int, bits: Bytes) -> tuple[int, int]:
    """Put into `bits` the restart interval that begins at byte `at`, with the unit `first`.

    Return its size, and the byte where the next begins. That is -1 if the wrong marker ends it.
    """
    size, marker = unstuff(data, at, bits)
    is_last = first + frame.interval >= frame.units
    expected = _END if is_last else _FIRST_RESTART + first // frame.interval % 8
    frame.last_dc[:] = 0
    return size, marker + 2 if marker >= 0 and data[marker + 1] == expected else -1
