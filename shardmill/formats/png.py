"""Metadata that is too large for Pillow, which then refuses the whole picture."""

import struct
import zlib
from contextlib import suppress

from PIL.PngImagePlugin import MAX_TEXT_CHUNK, MAX_TEXT_MEMORY

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PACKED = (b"iCCP", b"zTXt", b"iTXt")
_CHUNK_OVERHEAD = 12  # length(4) type(4) data crc(4)


def without_large_metadata(data: bytes) -> bytes:
    """Drop the profiles and texts that are over Pillow's limits. Anything else stays as it is."""
    if not data.startswith(_SIGNATURE):
        return data
    dropped, total, at = [], 0, len(_SIGNATURE)
    while at + _CHUNK_OVERHEAD <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + _CHUNK_OVERHEAD + length
        if kind in (*_PACKED, b"tEXt") and end <= len(data):
            size = _unpacked_size(kind, data[at + 8 : end - 4])
            if total + (size or length) > MAX_TEXT_MEMORY or size > MAX_TEXT_CHUNK:
                dropped.append((at, end))
            else:
                total += size or length
        at = end
    starts, stops = [0, *(end for _, end in dropped)], [*(at for at, _ in dropped), None]
    return b"".join(data[a:b] for a, b in zip(starts, stops, strict=True)) if dropped else data


def _unpacked_size(kind: bytes, chunk: bytes) -> int:
    """Count up to just past the limit. Returns 0 for a chunk that is not compressed."""
    rest = chunk.partition(b"\0")[2]  # After the keyword.
    packed = rest[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else rest[1:]
    with suppress(zlib.error):
        if kind in _PACKED:
            return len(zlib.decompressobj().decompress(packed, MAX_TEXT_CHUNK + 1))
    return 0
