"""XXH64 of a run of bytes, for kernels. Its arithmetic wraps around in signed 64-bit words."""

import numpy as np

from shardmill.formats.jit import Bytes, inline, load32, load64

_P1, _P2, _P3, _P4, _P5 = (
    int(np.uint64(prime).view(np.int64))
    for prime in (
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    )
)


@inline
def _shifted(word: int, bits: int) -> int:
    return int(np.int64(np.uint64(word) >> np.uint64(bits)))


@inline
def _rotated(word: int, bits: int) -> int:
    return word << bits | _shifted(word, 64 - bits)


@inline
def _plus(a: int, b: int) -> int:
    return int(np.int64(np.uint64(a) + np.uint64(b)))  # Signed overflow would be undefined.


@inline
def _times(a: int, b: int) -> int:
    return int(np.int64(np.uint64(a) * np.uint64(b)))


@inline
def _round(lane: int, word: int) -> int:
    return _times(_rotated(_plus(lane, _times(word, _P2)), 31), _P1)


@inline
def _merged(total: int, lane: int) -> int:
    return _plus(_times(total ^ _round(0, lane), _P1), _P4)


@inline
def xxh64(data: Bytes, at: int, size: int, seed: int) -> int:
    end, total = at + size, _plus(seed, _P5)
    if size >= 32:
        a, b, c, d = _plus(_plus(seed, _P1), _P2), _plus(seed, _P2), seed, _plus(seed, -_P1)
        while at + 32 <= end:
            a, b = _round(a, load64(data, at)), _round(b, load64(data, at + 8))
            c, d = _round(c, load64(data, at + 16)), _round(d, load64(data, at + 24))
            at += 32
        total = _plus(_rotated(a, 1), _rotated(b, 7))
        total = _plus(total, _plus(_rotated(c, 12), _rotated(d, 18)))
        total = _merged(_merged(_merged(_merged(total, a), b), c), d)
    total = _plus(total, size)
    while at + 8 <= end:
        total = _plus(_times(_rotated(total ^ _round(0, load64(data, at)), 27), _P1), _P4)
        at += 8
    if at + 4 <= end:
        total = _plus(_times(_rotated(total ^ _times(load32(data, at), _P1), 23), _P2), _P3)
        at += 4
    while at < end:
        total = _times(_rotated(total ^ _times(data[at], _P5), 11), _P1)
        at += 1
    total = _times(total ^ _shifted(total, 33), _P2)
    total = _times(total ^ _shifted(total, 29), _P3)
    return total ^ _shifted(total, 32)
