"""Checking a JPEG without Pillow's parser, which would hold the GIL for much of the run."""

import re
import struct
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import simplejpeg
import xxhash
from numpy.typing import NDArray

_SCAN, _HUFFMAN, _QUANTISATION, _RESTARTS, _APP1 = 0xDA, 0xC4, 0xDB, 0xDD, 0xE1
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_LONGEST_SIDE = 65500  # libjpeg's limit.

# libjpeg only warns of this damage, so OpenCV and Pillow both return a picture with a grey or
# shifted part. Its other warnings, such as padding before a marker, lose no pixels.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    segments: dict[int, list[slice]]  # By marker, up to the first scan's.

    @property
    def may_be_rotated(self) -> bool:
        return _APP1 in self.segments  # Both EXIF and XMP can hold an orientation.

    @property
    def scan_start(self) -> int:
        return int(self.segments[_SCAN][0].stop)


def plain_header(data: bytes) -> Header | None:
    """Return the header of a well-formed 8-bit grey or colour JPEG, or None for anything else."""
    if not data.startswith(b"\xff\xd8"):
        return None
    segments: dict[int, list[slice]] = defaultdict(list)
    at, size = 2, None
    while at + 10 <= len(data):
        prefix, marker, length = struct.unpack_from(">BBH", data, at)
        if prefix != 0xFF or marker == 0xFF or length < 2:
            return None
        segments[marker].append(slice(at + 4, at + 2 + length))
        if marker == _SCAN:
            return Header(*size, dict(segments)) if size else None
        if marker in _SEQUENTIAL or marker == _PROGRESSIVE:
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
    from shardmill.formats.jpeg_baseline import decode_grey_eighth  # Numba loads slowly.

    frames = [where for marker in _SEQUENTIAL for where in header.segments.get(marker, ())]
    if len(frames) != 1 or max(header.width, header.height) > _LONGEST_SIDE:
        return None
    try:
        # libjpeg checks the header's structure here, so the code below need not.
        if simplejpeg.decode_jpeg_header(data, strict=True)[2] not in ("Gray", "YCbCr"):
            return None
        frame, scan = data[frames[0]][6:], data[header.segments[_SCAN][0]]
        ids, samplings, selectors = frame[::3], frame[1::3], scan[2:-3:2]
        if scan[1:-3:2] != ids or len(set(ids)) != len(ids) or not scan.endswith(_WHOLE_SPECTRUM):
            return None
        if samplings[0] not in (0x11, 0x12, 0x21, 0x22) or set(samplings[1:]) - {0x11}:
            return None
        steps, starts = _dc_steps(data, header), _huffman_starts(data, header)
        dc_step = [steps[table] for table in frame[2::3]][0]  # noqa: RUF015 - all must exist.
        pairs = [(selector >> 4, 0x10 | selector & 15) for selector in selectors]
        used = sorted({table for pair in pairs for table in pair})
        table_starts = [starts[table] for table in used]
    except (ValueError, KeyError, IndexError):
        return None
    if max(selectors) >> 4 > 3:
        return None
    if len(ids) == 1:  # A lone component's blocks are never grouped.
        samplings = b"\x11"
    components = [
        (sampling >> 4, sampling & 15, used.index(dc), used.index(ac))
        for sampling, (dc, ac) in zip(samplings, pairs, strict=True)
    ]
    restarts = header.segments.get(_RESTARTS)
    return decode_grey_eighth(
        data,
        (header.width, header.height),
        components,
        table_starts,
        header.scan_start,
        int.from_bytes(data[restarts[-1]]) if restarts else 0,
        dc_step,
    )


def _dc_steps(data: bytes, header: Header) -> dict[int, int]:
    steps = {}
    for segment in header.segments[_QUANTISATION]:
        at = segment.start
        while at < segment.stop:
            step_bytes = 2 if data[at] >> 4 else 1
            steps[data[at] & 15] = int.from_bytes(data[at + 1 : at + 1 + step_bytes])
            at += 1 + 64 * step_bytes
    return steps


def _huffman_starts(data: bytes, header: Header) -> dict[int, int]:
    starts = {}
    for segment in header.segments[_HUFFMAN]:
        at = segment.start
        while at < segment.stop:
            starts[data[at]] = at + 1
            at += 17 + sum(data[at + 1 : at + 17])
        if at != segment.stop:
            raise ValueError("A Huffman table runs past its segment.")
    return starts
