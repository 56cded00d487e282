import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.loaders import Loader, mix
from shardmill.loaders.order.permutation import permute
from shardmill.loaders.order.shuffle import BLOCKS_IN_PLAY, Blocks, Order

TERABYTE_DAYS = Blocks(4096, np.full(24 * 152, 1_149_999))


@given(st.integers(1, 5000), st.integers(0, 2**64 - 1))
def test_a_permutation_gives_every_index_once(size, key):
    assert np.array_equal(np.sort(permute(np.arange(size), size, key)), np.arange(size))


@pytest.mark.parametrize("size", [2, 5, 10, 33])
def test_every_sample_is_equally_likely_in_every_place(size):
    positions = np.arange(size)
    cells = [positions * size + permute(positions, size, key) for key in range(3000)]
    counts = np.bincount(np.concatenate(cells), minlength=size**2)
    chi_square, freedom = ((counts - 3000 / size) ** 2).sum() / (3000 / size), size * (size - 1)
    assert chi_square < freedom + 5 * np.sqrt(2 * freedom) + 5


@given(
    st.lists(st.integers(0, 2500), min_size=1, max_size=6),
    st.sampled_from([1, 3, 8]),
    st.sampled_from([1, 7, 63, 64, 100, 1000, 20_000]),
    st.integers(0, 99),
)
def test_the_block_shuffle_gives_every_row_once(file_rows, block_rows, global_batch, seed):
    file_rows[0] += BLOCKS_IN_PLAY * block_rows + 1
    size = sum(file_rows)
    order = Order(size, True, seed, global_batch, Blocks(block_rows, np.array(file_rows)))
    whole = order.indices(0, np.arange(size))
    assert np.array_equal(np.sort(whole), np.arange(size))
    assert np.array_equal(order.indices(0, np.arange(size // 2, size)), whole[size // 2 :])


def test_the_order_for_a_seed_is_frozen():
    """Users depend on these. They were recorded from this code, since it defines the order."""
    assert Loader(range(10), 10, shuffle=True).indices(0).tolist() == [3, 6, 8, 9, 0, 5, 2, 1, 4, 7]
    loader = Loader(range(5 * 10**9), 3, shuffle=True, seed=7, rank=1, world_size=2)
    loader.set_epoch(2)
    assert loader.indices(10**8).tolist() == [685281324, 296603507, 1993568556]
    order = Order(int(TERABYTE_DAYS.file_rows.sum()), True, 1, 65536, TERABYTE_DAYS)
    assert order.indices(3, np.array([0, 1, 65535, 4 * 10**9])).tolist() == [
        3896445851,
        2606651650,
        2786814133,
        1520948284,
    ]
    mixture = mix([range(6), range(4)], [1, 1])
    assert Loader(mixture, 10, shuffle=True).indices(0).tolist() == [9, 5, 8, 0, 7, 1, 6, 4, 6, 3]

    class Draw:
        def random_map(self, sample, rng):
            return rng.bit_generator.random_raw() >> 40

    assert next(iter(Loader(range(3), 3, operations=[Draw()]))).tolist() == [
        3128796,
        6005188,
        14634592,
    ]


def test_seed_and_epoch_are_a_pair_not_a_sum():
    orders = {
        tuple(Order(50, True, s, 5).indices(e, np.arange(50))) for s in range(4) for e in range(4)
    }
    assert len(orders) == 16


def test_five_billion_rows_resume_at_once_in_little_memory():
    size = 5_000_000_003
    state = Loader(range(size), 1000, shuffle=True, rank=0, world_size=4).state_dict()
    tracemalloc.start()
    seen = []
    for rank in range(3):
        loader = Loader(range(size), 1000, shuffle=True, rank=rank, world_size=3)
        loader.load_state_dict(state | {"position": size - 8003})
        seen += [index for batch in loader for index in batch.tolist()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(seen)) == len(seen) == 8003
    assert 2**32 < max(seen) < size
    assert peak < 5 * 10**6


def test_class_sorted_images_come_out_as_mixed_as_a_true_shuffle():
    loader = Loader(range(1_300_000), 256, shuffle=True)
    classes = [len(set(loader.indices(step) // 1300)) for step in range(0, 5000, 25)]
    by_chance = 1000 * (1 - 0.999**256)
    assert np.mean(classes) == pytest.approx(by_chance, abs=1.5)
    assert min(classes) > 200


def test_day_ordered_rows_are_mixed_in_each_batch_while_ranks_read_their_own_blocks():
    size, batch = int(TERABYTE_DAYS.file_rows.sum()), 65536
    order = Order(size, True, 0, batch, TERABYTE_DAYS)
    for step in (0, 1, 777, 60_000):
        days = order.indices(0, np.arange(step * batch, (step + 1) * batch)) * 24 // size
        shares = np.bincount(days, minlength=24) / batch
        assert shares.min() > 0
        assert np.abs(shares - 1 / 24).sum() / 2 < 0.2  # Total variation from an even mix.

    rows = order.indices(0, np.arange(100 * batch)).reshape(100, 8, -1)  # [step, rank, row]
    blocks = rows // 1_149_999 * 1000 + rows % 1_149_999 // 4096
    read = [len(np.unique(blocks[:, rank])) for rank in range(8)]
    assert sum(read) < 1.01 * len(np.unique(blocks))
    assert sum(read) * 4096 < 1.25 * rows.size
    assert max(len(np.unique(step)) for step in blocks) < 2 * BLOCKS_IN_PLAY


@pytest.mark.parametrize("last_batch", ["keep", "drop", "pad"])
def test_a_long_loop_gives_each_step_the_samples_of_its_positions(last_batch):
    size, batch = 10_003, 100
    whole = Order(size, True, 0, 2 * batch).indices(0, np.arange(size)).tolist()
    settings = {"shuffle": True, "world_size": 2, "last_batch": last_batch, "workers": 0}
    ranks = [Loader(range(size), batch, rank=rank, **settings) for rank in range(2)]
    batches = [made for step in zip(*ranks, strict=True) for made in step]
    given = np.concatenate([made[0] if last_batch == "pad" else made for made in batches])
    assert (
        given.tolist()
        == (whole + whole)[: {"keep": size, "drop": 10_000, "pad": 10_200}[last_batch]]
    )
