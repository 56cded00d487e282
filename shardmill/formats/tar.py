"""Writing a ustar archive of plain files. `tarfile` would take longer than a small image does."""

BLOCK = 512
END = bytes(2 * BLOCK)

#   name[100] mode[8] uid[8] gid[8] size[12] mtime[12] checksum[8] type[1] link[100] magic[8] ...
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_REST = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _REST)


def member(name: str, data: bytes) -> tuple[bytes, bytes, bytes]:
    """Return a file's header, data and padding. The name has at most 100 bytes."""
    path, size = name.encode(), b"%011o\0" % len(data)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(path) + sum(size))
    header = path.ljust(100, b"\0") + _MODE_AND_OWNER + size + _TIME + checksum + _REST
    return header, data, bytes(-len(data) % BLOCK)
