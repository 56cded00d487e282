"""Protobuf's length-delimited fields: a tag, a varint that counts the content, and the content."""

from shardmill.formats.jit import Bytes, inline
from shardmill.formats.varint import read_varint, varint_size, write_varint

FIELD_1, FIELD_2, FIELD_3 = 0x0A, 0x12, 0x1A
LONGEST_FIELD_HEAD = 1 + 5


def field(tag: int, content: bytes) -> bytes:
    size, varint = len(content), bytearray()
    while size >= 0x80:
        varint.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([tag, *varint, size]) + content


@inline
def field_size(content: int) -> int:
    return 1 + varint_size(content) + content


@inline
def open_field(buffer: Bytes, at: int, tag: int, content: int) -> int:
    buffer[at] = tag
    return write_varint(buffer, at + 1, content)


@inline
def enter_last_field(buffer: Bytes, at: int, tag: int, end: int) -> int:
    """The position inside a field that reaches `end`; past `end` if there is none."""
    if at + 2 > end or buffer[at] != tag:
        return end + 1
    size, at = read_varint(buffer, at + 1)
    return at if size == end - at else end + 1


@inline
def skip_fields(buffer: Bytes, at: int, tag: int, count: int, end: int) -> int:
    """The position after `count` fields; past `end` if there are not so many before it."""
    for _ in range(count):
        if at + 2 > end or buffer[at] != tag:
            return end + 1
        size, at = read_varint(buffer, at + 1)
        if not 0 <= size <= end - at:
            return end + 1
        at += size
    return at
