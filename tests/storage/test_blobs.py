"""The sizes of the blocks that a streamed file is sent in."""

import pytest

from shardmill.storage.blobs import block_bytes

TERABYTE = 10**12


@pytest.mark.parametrize(
    ("size", "estimate"),
    [(5 * TERABYTE, None), (5 * TERABYTE, TERABYTE), (100 * TERABYTE, 100 * TERABYTE)],
)
def test_a_huge_file_keeps_within_the_limits_of_azure_and_google(size, estimate):
    blocks, written = [], 0
    while written < size:
        blocks.append(block_bytes(written, estimate))
        written += blocks[-1]
    assert len(blocks) <= 50_000
    assert max(blocks) <= 4000 * 2**20
    assert {block % (256 * 1024) for block in blocks} == {0}


def test_an_estimate_keeps_the_blocks_of_a_terabyte_small():
    assert block_bytes(TERABYTE - 1, TERABYTE) < 50 * 10**6
