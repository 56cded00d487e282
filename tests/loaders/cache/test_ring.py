"""The memory in which a process and its workers keep blocks."""

import mmap
import os
import pickle
import sys

import pytest

from shardmill.loaders.cache.ring import BlockRing

PAGE = mmap.PAGESIZE


def block(number):
    return bytes([number]) * (3 * PAGE - 5)


def test_a_new_block_replaces_the_oldest():
    ring = BlockRing(20, 10 * PAGE)
    for number in range(20):
        ring.fill(number, 99, lambda number=number: block(number))
        kept = {n: ring.take(n, 0, len(block(n))) for n in range(20) if n in ring}
        assert kept == {n: block(n) for n in range(max(number - 2, 0), number + 1)}
    assert ring.take(0, 0, 1) is None
    assert 19 not in pickle.loads(pickle.dumps(ring))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can give the pages back")
def test_a_block_that_was_read_whole_gives_its_memory_back():
    ring = BlockRing(1, 2**30)
    ring.fill(0, 2, lambda: b"ab" * 2**22)
    assert ring.take(0, 0, 1) == b"a"
    assert os.fstat(ring._file).st_blocks * 512 >= 2**23
    assert (ring.take(0, 1, 2), 0 in ring) == (b"b", False)
    assert os.fstat(ring._file).st_blocks * 512 <= 2**22


def test_blocks_stop_being_fetched_while_little_of_each_is_used():
    ring = BlockRing(10_000, 320 * PAGE)
    ring.expect_blocks()
    scattered = [ring.is_worth_fetching(number, 32 * PAGE, PAGE) for number in range(1000)]
    assert scattered[0]
    assert not any(scattered[12:])
    in_turn = [ring.is_worth_fetching(1000 + at // 32, 32 * PAGE, PAGE) for at in range(1000)]
    assert all(in_turn[64:])
