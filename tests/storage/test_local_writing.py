"""Large files on disk."""

import os
import random

import pytest

from shardmill.storage.locations import open_storage

MB = 2**20


@pytest.mark.parametrize("size", [0, 1, 4 * MB, 8 * MB + 1, 13 * MB - 77])
@pytest.mark.parametrize("trouble", [None, "short"])
def test_a_large_file_has_its_bytes_even_after_a_short_write(disk, size, trouble, monkeypatch):
    data, write, troubled = random.Random(size).randbytes(size), os.write, []

    def once(descriptor, block):
        if trouble and not troubled and len(block) > MB:
            troubled.append(True)
            return write(descriptor, block[:4096])
        return write(descriptor, block)

    monkeypatch.setattr("os.write", once)
    with open_storage(disk).writer("file") as append:
        for start in range(0, size, 1_500_001):
            append(data[start : start + 1_500_001])
    assert (disk / "file").read() == data
    assert bool(troubled) == bool(trouble and size >= 4 * MB)
