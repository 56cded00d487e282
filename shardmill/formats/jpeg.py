"""Checking a JPEG without Pillow's parser, which would hold the GIL for much of the run."""

import re
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
import xxhash
from numpy.typing import NDArray

_SCAN, _APP1 = 0xDA, 0xE1
_FRAMES = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.

# libjpeg only warns of this damage, so OpenCV and Pillow both return a picture with a grey or
# shifted part. Its other warnings, such as padding before a marker, lose no pixels.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)


class Header(NamedTuple):
    width: int
    height: int
    may_be_rotated: bool
    scan_start: int


def plain_header(data: bytes) -> Header | None:
    """Return the header of a well-formed 8-bit grey or colour JPEG, or None for anything else."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, size, may_be_rotated = 2, None, False
    while at + 10 <= len(data):
        prefix, marker, length = struct.unpack_from(">BBH", data, at)
        if prefix != 0xFF or marker == 0xFF or length < 2:
            return None
        may_be_rotated |= marker == _APP1  # Both EXIF and XMP can hold an orientation.
        if marker == _SCAN:
            return Header(*size, may_be_rotated, at + 2 + length) if size else None
        if marker in _FRAMES:
            bits, height, width, components = struct.unpack_from(">BHHB", data, at + 4)
            if bits != 8 or components not in (1, 3) or not width * height:
                return None
            size = (width, height)
        at += 2 + length
    return None


def has_end(data: bytes, scan_start: int) -> bool:
    # Bytes may follow the end marker, and a thumbnail before the scan has an end of its own.
    return data.rfind(b"\xff\xd9", scan_start) >= 0


def scan_hash(data: bytes) -> bytes | None:
    """Hash a JPEG's compressed pixels, without its tags and comments. None if it is no JPEG."""
    header = plain_header(data)
    return xxhash.xxh3_64_digest(memoryview(data)[header.scan_start :]) if header else None


def decode_if_clean(data: bytes, size: tuple[int, int], factor: int) -> NDArray[np.uint8] | None:
    """Have libjpeg decode in grey, shrunk by 1, 2, 4 or 8, which still reads every coefficient.

    Raise ValueError if pixels are lost. Return None if libjpeg gave some other warning.
    """
    width, height = (-(-side // factor) for side in size)
    try:
        grey = simplejpeg.decode_jpeg(data, "GRAY", min_height=height, min_width=width, strict=True)
    except ValueError as error:
        if _LOST_PIXELS.search(str(error)):
            raise
        return None
    return np.asarray(grey[:, :, 0], np.uint8)


def decode_if_ordinary(data: bytes, header: Header) -> NDArray[np.uint8] | None:
    """Decode to grey at 1/8 scale. Return None unless it is an intact, one-scan baseline JPEG."""
    from shardmill.formats.baseline.eighth import decode_grey_eighth  # Numba loads slowly.

    try:
        # libjpeg also checks the segments that the kernel passes over.
        if simplejpeg.decode_jpeg_header(data, strict=True)[2] not in ("Gray", "YCbCr"):
            return None
    except (ValueError, KeyError):
        return None
    return decode_grey_eighth(data, header.width, header.height)
