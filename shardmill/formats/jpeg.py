"""Checking a JPEG without Pillow's parser, which would hold the GIL for much of the run."""

import re
import struct
from typing import NamedTuple

import simplejpeg

_START_OF_SCAN, _APP1 = 0xDA, 0xE1
_COMMON_FRAMES = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.

# libjpeg only warns of these, so OpenCV and Pillow both return a picture with a grey or shifted
# part. Its other warnings, such as padding before a marker, lose no pixels.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)


class Header(NamedTuple):
    width: int
    height: int
    may_be_rotated: bool
    scan_start: int


def plain_header(data: bytes) -> Header | None:
    """The header of a well-formed 8-bit grey or colour JPEG; None for anything else."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, size, has_metadata = 2, None, False
    while at + 10 <= len(data):
        prefix, marker, length = struct.unpack_from(">BBH", data, at)
        if prefix != 0xFF or marker == 0xFF or length < 2:
            return None
        if marker == _START_OF_SCAN:
            return Header(*size, has_metadata, at) if size else None
        if marker in _COMMON_FRAMES:
            bits, height, width, components = struct.unpack_from(">BHHB", data, at + 4)
            if bits != 8 or components not in (1, 3) or not width * height:
                return None
            size = (width, height)
        has_metadata |= marker == _APP1  # Both EXIF and XMP can hold an orientation.
        at += 2 + length
    return None


def has_end(data: bytes, scan_start: int) -> bool:
    # Bytes may follow the end marker, and a thumbnail before the scan has an end of its own.
    return data.rfind(b"\xff\xd9", scan_start) >= 0


def decodes_cleanly(data: bytes) -> bool:
    """Decode at 1/8 scale in grey, which still reads every coefficient.

    Raise ValueError if pixels are lost. False means that libjpeg had some other complaint.
    """
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, min_factor=8, strict=True)
    except ValueError as error:
        if _LOST_PIXELS.search(str(error)):
            raise
        return False
    return True
