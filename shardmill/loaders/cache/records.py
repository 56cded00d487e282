"""The layout of the file of decoded images, and the kernels that read it.

    clock hand | hash buckets of 8 slots, each a tag and a record's offset | records, end to end

Readers take no lock: they copy a record's pixels, and trust them only if the checksum holds.
"""

import struct
from typing import NamedTuple

import numpy as np

from shardmill.formats.jit import Bytes, inline, kernel, load64, load64_big_endian, store64

UNIT = 64  # Each record's offset and length are multiples of this. So is a header's or a bucket's.
BYTES_PER_BUCKET = 2**14
TAG_BITS = 16
HEADER = struct.Struct("<q16sqqqq")
_KEY_AT, _HEIGHT_AT, _WIDTH_AT, _CHECKSUM_AT = 8, 32, 40, 48
_LONGEST_SIDE = 2**30


class Header(NamedTuple):
    used_at: int  # First, so that it can be written alone.
    key: bytes
    span: int
    height: int
    width: int
    checksum: int


@kernel
def bucket_of(memory: Bytes, key: Bytes) -> tuple[int, int]:
    """Return the offset of the key's bucket, and the key's tag."""
    number = np.uint64(load64_big_endian(key, 0)) % np.uint64(len(memory) // BYTES_PER_BUCKET)
    return UNIT * (1 + np.int64(number)), key[8] << 8 | key[9]  # type: ignore[return-value]


@kernel
def find(memory: Bytes, key: Bytes) -> tuple[int, int, int]:
    """Return a record's offset, height and width, or zeros."""
    bucket, tag = bucket_of(memory, key)
    first = UNIT * (1 + len(memory) // BYTES_PER_BUCKET)
    for place in range(bucket, bucket + UNIT, 8):
        slot = load64(memory, place)
        at = (slot >> TAG_BITS) * UNIT
        if slot & 2**TAG_BITS - 1 != tag or not first <= at <= len(memory) - UNIT:
            continue
        height, width = load64(memory, at + _HEIGHT_AT), load64(memory, at + _WIDTH_AT)
        if (
            load64(memory, at + _KEY_AT) == load64(key, 0)
            and load64(memory, at + _KEY_AT + 8) == load64(key, 8)
            and 0 < min(height, width) <= max(height, width) <= _LONGEST_SIDE
            and height * width * 3 <= len(memory) - at - UNIT
        ):
            return at, height, width
    return 0, 0, 0


@kernel
def copy_record(memory: Bytes, key: Bytes, found: tuple[int, int, int], copy: Bytes) -> bool:
    """Copy the pixels of what `find` gave, and say whether the copy is intact."""
    at, height, width = found
    pixels = memory[at + UNIT : at + UNIT + 3 * height * width]
    return copy_and_sum(key, height, width, pixels, copy) == load64(memory, at + _CHECKSUM_AT)


@inline
def _mixed(value: int, place: int) -> int:
    product = (value ^ place) * 0x2545F4914F6CDD1D
    return product ^ (product >> 32 & 0xFFFFFFFF)


@kernel
def copy_and_sum(key: Bytes, height: int, width: int, source: Bytes, copy: Bytes) -> int:
    """Copy the pixels and return the copy's checksum, so that a concurrent write is noticed."""
    seed = load64_big_endian(key, 8) ^ height << 32 ^ width
    total, whole = 0, len(source) // 8
    for word in range(whole):
        value = load64(source, 8 * word)
        store64(copy, 8 * word, value)
        total += _mixed(value, seed + word * 0x1E3779B97F4A7C15)
    for at in range(8 * whole, len(source)):
        copy[at] = source[at]
        total += _mixed(np.int64(copy[at]), seed - at)  # type: ignore[arg-type]
    return total
