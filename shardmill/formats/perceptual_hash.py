"""A perceptual hash: 64 signed bytes that resizing and re-encoding hardly move.

Byte 8u + v is the picture's cosine coefficient with u half waves down and v across. Each is
weighted by its frequency, so that fine and coarse structure count alike, and together they are
scaled to a fixed length. Byte 0 holds half the mean grey instead, and byte 63 the contrast's log.
Only integer sums and basic arithmetic are used, so every CPU gives the same bytes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, kernel

HASH_BYTES = 64

_LENGTH = 256
NEAR = 32  # 99% of resized copies of a photo are within 25; two photos are 170 or more apart.
_LEVEL_WEIGHT = 4  # For the two bytes that are not coefficients.
_WAVES = 8
_TURN = 4096
_ONE = 1024
_COSINE = np.rint(_ONE * np.cos(np.arange(_TURN) * (2 * math.pi / _TURN))).astype(np.int32)
_WEIGHTS = np.sqrt(np.add.outer(*[np.arange(_WAVES, dtype=np.float64) ** 2] * 2))
_LEAST_CONTRAST = 1.0  # In weighted grey levels. Below it, a hash would describe only noise.


def perceptual_hash(grey: Bytes, width: float, height: float) -> bytes | None:
    """None for a blank picture. `width` and `height` are its size in the pixels of `grey`, whose
    last column and row may lie partly outside it."""
    found = np.empty(HASH_BYTES, np.int8)
    pixels = np.array(grey, np.uint8, order="C")  # One type, so one compiled kernel.
    down, across = (np.empty((_WAVES, side), np.int32) for side in pixels.shape)
    sums = np.zeros((_WAVES, _WAVES), np.int64)
    return found.tobytes() if _hash(pixels, width, height, down, across, sums, found) else None


@inline
def _fill_waves(waves: NDArray[np.int32], extent: float) -> None:
    for at in range(waves.shape[1]):
        inside = max(min(extent - at, 1.0), 0.0)
        phase = (at + inside / 2) / extent * (_TURN / 2)
        for wave in range(_WAVES):
            waves[wave, at] = int(inside * _COSINE[int(wave * phase + 0.5) & _TURN - 1])


@inline
def _sixteenths_of_log2(value: float) -> int:
    octaves = 0
    while value >= 2:
        value, octaves = value / 2, octaves + 1
    return 16 * octaves + int(16 * (value - 1))


@kernel
def _hash(
    grey: Bytes,
    width: float,
    height: float,
    down: NDArray[np.int32],
    across: NDArray[np.int32],
    sums: NDArray[np.int64],
    found: NDArray[np.int8],
) -> bool:
    _fill_waves(down, height)
    _fill_waves(across, width)
    rows, columns = grey.shape
    total = 0
    for y in range(rows):
        for x in range(columns):
            total += grey[y, x]
    mean = np.int32(total // (rows * columns))  # Taken out, or rounded waves would let it in.
    for y in range(rows):
        for v in range(_WAVES):
            along = 0
            for x in range(columns):
                along += int(np.int32((np.int32(grey[y, x]) - mean) * across[v, x]))
            for u in range(_WAVES):
                sums[u, v] += along * down[u, y]

    squares = 0.0
    for u in range(_WAVES):
        for v in range(_WAVES):
            squares += (sums[u, v] * _WEIGHTS[u, v]) * (sums[u, v] * _WEIGHTS[u, v])
    length = math.sqrt(squares)
    contrast = length / (width * height * _ONE * _ONE)
    if contrast < _LEAST_CONTRAST:
        return False
    for u in range(_WAVES):
        for v in range(_WAVES):
            level = math.floor(sums[u, v] * _WEIGHTS[u, v] * _LENGTH / length + 0.5)
            found[_WAVES * u + v] = min(max(level, -127), 127)
    found[0], found[HASH_BYTES - 1] = mean >> 1, min(_sixteenths_of_log2(contrast), 127)
    return True


@inline
def squared_distance(hashes: NDArray[np.int8], first: int, second: int) -> int:
    squares = 0
    for at in range(HASH_BYTES):
        gap = int(hashes[first, at]) - int(hashes[second, at])
        squares += gap * gap * (_LEVEL_WEIGHT**2 if at in (0, HASH_BYTES - 1) else 1)
    return squares


def sign_bits(hashes: NDArray[np.int8]) -> Bytes:
    """[n, 8]. Alike pictures differ in few. A symmetric one's zeros are kept clear of the edge."""
    return np.packbits(hashes > 4, axis=1)
