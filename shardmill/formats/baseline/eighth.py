"""Checking a whole JPEG, and decoding it to grey at 1/8 scale, where a pixel is its block's DC."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.baseline.frame import Tables, read_frame, read_interval, workspace
from shardmill.formats.baseline.huffman import SLACK_BYTES, pass_ac, read_dc
from shardmill.formats.jit import Bytes, kernel


def decode_grey_eighth(data: bytes, width: int, height: int) -> Bytes | None:
    """Return None unless it is an intact, ordinary baseline JPEG of this size."""
    grey = np.empty((-(-height // 8), -(-width // 8)), np.uint8)
    bits = np.empty(len(data) + SLACK_BYTES, np.uint8)
    is_whole = _decode(
        np.frombuffer(data, np.uint8), workspace.frames, workspace.tables, bits, grey
    )
    return grey if is_whole else None


@kernel
def _decode(data: Bytes, frames: NDArray[Any], tables: Tables, bits: Bytes, grey: Bytes) -> bool:
    frame, (rows, columns) = frames[0], grey.shape
    if not read_frame(data, frame, tables):
        return False
    if (frame.height + 7 >> 3, frame.width + 7 >> 3) != (rows, columns):
        return False
    across, down, dc_step = frame.across, frame.down, frame.steps[frame.steps_table[0], 0]
    start, top, left = frame.scan_start, 0, 0
    for first in range(0, frame.units, frame.interval):
        size, start = read_interval(data, start, frame, first, bits)
        if start < 0:
            return False
        at = luma = 0
        for _ in range(min(frame.interval, frame.units - first)):
            for block in range(across * down + frame.components - 1):
                component = max(block + 1 - across * down, 0)
                at, change = read_dc(tables[frame.dc_table[component]], bits, at)
                at = pass_ac(tables[frame.ac_table[component]], bits, at) if at >= 0 else at
                if not 0 <= at <= 8 * size:
                    return False
                if component == 0:
                    luma += change
                    y, x = top + (block >> across - 1), left + (block & across - 1)
                    if y < rows and x < columns:
                        grey[y, x] = min(max((luma * dc_step + 4 >> 3) + 128, 0), 255)
            left += across
            if left >= columns:
                top, left = top + down, 0
        if at + 7 >> 3 != size:
            return False
    return True
