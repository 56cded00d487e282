"""Our tars, against those of the standard library."""

import io
import tarfile

import pytest

from shardmill.formats import tar


@pytest.mark.parametrize("size", [0, 1, 511, 512, 513, 100_000])
def test_a_member_has_the_bytes_that_tarfile_writes(size):
    info, data, theirs = tarfile.TarInfo("0a1b2c3d-0000007.webp"), b"x" * size, io.BytesIO()
    info.size = size
    with tarfile.open(fileobj=theirs, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        archive.addfile(info, io.BytesIO(data))
    assert theirs.getvalue().startswith(b"".join([*tar.member(info.name, data), tar.END]))
