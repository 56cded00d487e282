"""Large files on disk, with and without direct writes."""

import errno
import os
import random

import pytest

from shardmill.storage.locations import open_storage

MB = 2**20


@pytest.mark.parametrize("size", [0, 1, 4 * MB, 8 * MB + 1, 13 * MB - 77])
@pytest.mark.parametrize("trouble", [None, "refused", "short"])
def test_a_large_file_has_its_bytes_whatever_the_filesystem_allows(
    disk, size, trouble, monkeypatch
):
    data, write, troubled = random.Random(size).randbytes(size), os.write, []

    def once(descriptor, block):
        if trouble and not troubled and len(block) == 4 * MB:
            troubled.append(True)
            if trouble == "refused":
                raise OSError(errno.EINVAL, "Invalid argument")
            return write(descriptor, block[:4096])
        return write(descriptor, block)

    monkeypatch.setattr("os.write", once)
    with open_storage(disk).writer("file") as append:
        for start in range(0, size, 1_500_001):
            append(data[start : start + 1_500_001])
    assert (disk / "file").read() == data
    assert bool(troubled) == bool(trouble and size >= 4 * MB)
