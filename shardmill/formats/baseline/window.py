"""Decoding only a box of a JPEG to RGB.

The units before and beside the box are passed over, and those after it are not read. So damage
there goes unnoticed, and the caller must know that the file is intact.
"""

from typing import NamedTuple

from shardmill.formats.baseline.colour import SLACK, to_rgb, upsample
from shardmill.formats.baseline.frame import Frame, Tables, read_interval
from shardmill.formats.baseline.huffman import SLACK_BYTES, pass_ac, read_ac, read_dc
from shardmill.formats.baseline.idct import inverse_dct
from shardmill.formats.jit import Bytes, inline, outlined

_MARGIN = 16  # Beside each row of a plane, for the chroma sample past its edge.


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class _Window(NamedTuple):
    """The units that a box needs. Their pixels go into three planes, which lie end to end."""

    left: int
    top: int
    right: int
    bottom: int
    stride: int
    plane_bytes: int


@inline
def has_windows(frame: Frame) -> bool:
    """libjpeg upsamples the others in other ways."""
    return bool(frame.down <= frame.across and frame.width > 4)


@inline
def _window_for(frame: Frame, box: Box) -> _Window:
    unit_width, unit_height = 8 * frame.across, 8 * frame.down
    x, y = frame.across - 1, frame.down - 1  # Halved chroma needs the pixels around the box too.
    left, top = max(box.left - x, 0) // unit_width, max(box.top - y, 0) // unit_height
    right = -(-min(box.left + box.width + x, frame.width) // unit_width)
    bottom = -(-min(box.top + box.height + y, frame.height) // unit_height)
    stride = (right - left) * unit_width + 2 * _MARGIN
    return _Window(left, top, right, bottom, stride, stride * (bottom - top) * unit_height + SLACK)


@inline
def scratch_bytes(data: Bytes, frame: Frame, box: Box) -> int:
    window = _window_for(frame, box)
    pixels = 3 * box.width * box.height + 2 * window.stride + 3 * SLACK
    return 3 * window.plane_bytes + max(len(data) + SLACK_BYTES, pixels)


@outlined
def decode_box(data: Bytes, frame: Frame, tables: Tables, box: Box, scratch: Bytes) -> int:
    """Return where in `scratch` the box's pixels begin, or -1."""
    window = _window_for(frame, box)
    planes, rest = scratch[: 3 * window.plane_bytes], scratch[3 * window.plane_bytes :]
    if not _decode_planes(data, frame, tables, window, rest, planes):
        return -1
    row_bytes = window.stride + SLACK
    blue, red, out = rest[:row_bytes], rest[row_bytes : 2 * row_bytes], rest[2 * row_bytes :]
    if frame.components == 1:
        blue[:], red[:] = 128, 128
    x = box.left - 8 * frame.across * window.left
    for row in range(box.height):
        y = box.top + row - 8 * frame.down * window.top
        at, target = y * window.stride + _MARGIN + x, out[3 * box.width * row :]
        cb, cr = blue[x:], red[x:]
        if frame.across == 2:
            _upsample_row(frame, window, planes[window.plane_bytes :], y, blue)
            _upsample_row(frame, window, planes[2 * window.plane_bytes :], y, red)
        elif frame.components > 1:
            cb, cr = planes[window.plane_bytes + at :], planes[2 * window.plane_bytes + at :]
        to_rgb(planes[at:], cb, cr, box.width, target)
    return len(scratch) - len(out)


@inline
def _upsample_row(frame: Frame, window: _Window, plane: Bytes, y: int, out: Bytes) -> None:
    """At the picture's edges, the last sample stands in for its missing neighbour."""
    near = far = y
    if frame.down == 2:
        last = (frame.height - 1 >> 1) - 8 * window.top
        near, far = y >> 1, min(max((y >> 1) + 2 * (y & 1) - 1, 0), last)
    near, far = near * window.stride + _MARGIN, far * window.stride + _MARGIN
    count = min(frame.width + 1 >> 1, 8 * window.right) - 8 * window.left
    for at in (near, far):
        plane[at - 1], plane[at + count] = plane[at], plane[at + count - 1]
    upsample(plane, near, far, count, frame.down == 2, out)


@outlined
def _decode_planes(
    data: Bytes, frame: Frame, tables: Tables, window: _Window, bits: Bytes, planes: Bytes
) -> bool:
    units = (window.bottom - 1) * frame.units_across + window.right
    start = frame.scan_start
    row = column = 0
    for first in range(0, units, frame.interval):
        size, start = read_interval(data, start, frame, first, bits)
        at = 0
        for _ in range(min(frame.interval, units - first)):
            if row >= window.top and window.left <= column < window.right:
                place = row - window.top, column - window.left
                at = _read_unit(frame, tables, bits, at, size, window, place, planes)
            else:
                at = _pass_unit(frame, tables, bits, at, size)
            if min(at, start) < 0:
                return False
            column += 1
            if column == frame.units_across:
                row, column = row + 1, 0
    return True


@inline
def _read_dc(frame: Frame, tables: Tables, component: int, bits: Bytes, at: int) -> int:
    at, change = read_dc(tables[frame.dc_table[component]], bits, at)
    frame.last_dc[component] += change
    return at


@inline
def _pass_unit(frame: Frame, tables: Tables, bits: Bytes, at: int, size: int) -> int:
    lumas = frame.across * frame.down
    for block in range(lumas + frame.components - 1):
        component = max(block + 1 - lumas, 0)
        at = _read_dc(frame, tables, component, bits, at)
        at = pass_ac(tables[frame.ac_table[component]], bits, at) if at >= 0 else at
        if not 0 <= at <= 8 * size:
            return -1
    return at


@inline
def _read_unit(
    frame: Frame,
    tables: Tables,
    bits: Bytes,
    at: int,
    size: int,
    window: _Window,
    place: tuple[int, int],
    planes: Bytes,
) -> int:
    across, lumas, block = frame.across, frame.across * frame.down, frame.block
    for number in range(lumas + frame.components - 1):
        component, (y, x) = max(number + 1 - lumas, 0), place
        if component == 0:
            y, x = y * frame.down + (number >> across - 1), x * across + (number & across - 1)
        at = _read_dc(frame, tables, component, bits, at)
        block[:] = 0
        block[0] = frame.last_dc[component]  # It wraps, as libjpeg's does.
        at = read_ac(tables[frame.ac_table[component]], bits, at, block) if at >= 0 else at
        corner = component * window.plane_bytes + 8 * (y * window.stride + x) + _MARGIN
        steps = frame.steps[frame.steps_table[component]]
        if not (0 <= at <= 8 * size and inverse_dct(block, steps, planes, corner, window.stride)):
            return -1
    return at
