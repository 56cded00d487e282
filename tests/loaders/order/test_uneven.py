"""The shuffle of blocks of any lengths, and draws by weight."""

import numpy as np
import pytest

from shardmill.loaders.order.draws import points, slots_before
from shardmill.loaders.order.uneven import UnevenShuffle


@pytest.mark.parametrize("batch", [1, 7, 640])
@pytest.mark.parametrize("blocks", [3, 2000])
def test_every_number_comes_once_whatever_the_blocks_lengths(blocks, batch):
    lengths = np.random.default_rng(0).choice([0, 1, 5, 40, 333], blocks)
    edges = np.cumsum([0, *lengths, 9])
    order = UnevenShuffle(edges, 32, 256, key=2**63 + 1).at(np.arange(edges[-1]), batch)
    assert np.sort(order).tolist() == [*range(edges[-1])]


def test_four_billion_numbers_are_shuffled_from_a_row_for_each_block():
    shuffle = UnevenShuffle(np.arange(2**20 + 1) * 4096, 8192, 256, key=0)
    numbers = shuffle.at(np.arange(2**32 - 8192, 2**32), 8192)
    assert len(np.unique(numbers)) == 8192
    assert 64 <= len(np.unique(numbers // 4096)) <= 320
    assert 2**31 < numbers.max() < 2**32


def test_the_order_and_the_draws_for_a_key_never_change():
    shuffle = UnevenShuffle(np.arange(1001) ** 2, 1024, 256, key=1)
    assert shuffle.at(np.arange(4), 4).tolist() == [882522, 81099, 315580, 18366]
    # The first outputs of SplitMix64 from the seed 0, as its reference code gives them.
    wanted = [0xE220A8397B1DCDAF / 2**64, 0x6E789E6AA1B965F4 / 2**64]
    assert points(np.array([1, 2]), 10, key=0) * 10 - [1, 2] == pytest.approx(wanted)


def test_the_slots_before_a_mark_are_counted_without_drawing_them():
    marks, drawn = np.linspace(0, 1, 778), points(np.arange(100), 100, key=5)
    assert slots_before(marks, 100, key=5).tolist() == [(drawn < mark).sum() for mark in marks]
