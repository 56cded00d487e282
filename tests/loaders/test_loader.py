"""The seven promises."""

import json
import logging
import warnings
from collections import Counter, namedtuple
from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardmill import LoaderError, UsageError
from shardmill.loaders import Blocks, Dataset, Loader, mix
from tests.support.datasets import Noise, Numbers, plain, raises_at


class InBlocks(Dataset):
    fingerprint = "blocks"

    def __init__(self, size):
        self.size, self.cheap_runs = size, Blocks(2, np.array([size // 3, size - size // 3]))

    def __len__(self):
        return self.size

    def read_samples(self, indices):
        return iter(indices.tolist())


SOURCES = st.one_of(
    st.integers(24, 120).map(range),
    st.integers(520, 600).map(InBlocks),
    st.integers(12, 60).map(lambda size: mix([range(size), range(size, 2 * size)], [1, 1])),
)


def ranks(source, world_size, batch_size, state=None, **options):
    options = {"shuffle": True, "operations": [Noise()], "workers": 0, **options}
    loaders = [
        Loader(source, batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps(loaders, limit=None):
    """Each step's (sample, noise) pairs, joined in rank order."""
    taken = [
        [list(zip(*plain(batch), strict=True)) for batch in islice(loader, limit)]
        for loader in loaders
    ]
    assert all(batch for rank in taken for batch in rank)
    return [[pair for batch in step for pair in batch] for step in zip(*taken, strict=True)]


def flat(all_steps):
    return [pair for step in all_steps for pair in step]


@settings(max_examples=40)
@given(SOURCES, st.sampled_from([2, 3, 4, 6]), st.sampled_from([12, 24]), st.integers(0, 3))
def test_joined_batches_are_the_same_on_any_number_of_ranks_and_threads(
    source, world, total, workers
):
    alone = steps(ranks(source, 1, total))
    shared = steps(ranks(source, world, total // world, workers=workers))
    assert shared[:-2] == alone[:-2]
    assert flat(shared) == flat(alone)
    assert sorted(sample for sample, _ in flat(alone)) == list(range(len(source)))


@settings(max_examples=60)
@given(
    SOURCES,
    st.lists(
        st.tuples(st.integers(1, 4), st.integers(2, 9), st.integers(0, 30)), min_size=3, max_size=3
    ),
)
def test_resuming_twice_on_other_ranks_and_batch_sizes_continues_the_same_epoch(source, runs):
    state, seen, first_batch = None, [], None
    for number, (world, batch, cut) in enumerate(runs):
        assume(not 0 < len(source) - len(seen) < world)
        loaders = ranks(source, world, batch, state)
        left = -(-(len(source) - len(seen)) // (world * batch))
        taken = flat(steps(loaders, min(cut, left) if number < 2 else None))
        first_batch = first_batch or (taken and world * batch)
        seen += taken
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        assert len(json.dumps(state)) < 1000
    assert seen == flat(steps(ranks(source, 1, first_batch)))
    assert (state["epoch"], state["position"]) == (1, 0)


@pytest.mark.parametrize("world", [3, 1])
def test_a_run_saved_on_four_ranks_gives_the_same_steps_on_three_or_one(world):
    unbroken = ranks(range(120), 4, 3)
    expected = steps(unbroken) + steps(unbroken)
    saved = ranks(range(120), 4, 3, workers=3, prefetch=8)
    before = steps(saved, 4)
    resumed = ranks(range(120), world, 12 // world, saved[2].state_dict())
    assert resumed[0].indices(4).tolist() == [sample for sample, _ in expected[4]][: 12 // world]
    assert before + steps(resumed) + steps(resumed) == expected


@pytest.mark.parametrize("limit", [5, None], ids=["in the last step", "after the loop"])
def test_a_state_saved_at_an_epochs_end_repeats_and_skips_nothing(limit):
    [unbroken], [saved] = ranks(range(20), 1, 4), ranks(range(20), 1, 4)
    expected = steps([unbroken]) + steps([unbroken])
    seen = steps([saved], limit)
    [resumed] = ranks(range(20), 1, 4, saved.state_dict())
    for epoch in range(resumed.epoch, 2):
        resumed.set_epoch(epoch)
        seen += steps([resumed])
    assert seen == expected


def test_resuming_reads_nothing_that_was_consumed():
    read = []
    loader = Loader(Numbers(100, read.append), 10, workers=0)
    loader.load_state_dict(loader.state_dict() | {"position": 80})
    assert len(list(loader)) == 2
    assert read == list(range(80, 100))


@pytest.mark.parametrize(
    ("source", "options", "change", "cause"),
    [
        (range(21), {}, {}, "other data"),
        (range(1, 21), {}, {}, "other data"),
        (range(20), {"seed": 1}, {}, "seed 0"),
        (range(20), {"shuffle": True}, {}, "shuffle False"),
        (range(20), {}, {"format_version": 2}, "Upgrade"),
        (range(20), {}, {"order_version": 2}, "Upgrade"),
        (range(20), {}, {"position": 21}, "damaged"),
        (range(20), {}, {"epoch": "1"}, "damaged"),
        (range(20), {}, {"format_version": None}, "not a loader's state"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(source, options, change, cause):
    with pytest.raises(UsageError, match=cause):
        Loader(source, 4, **options).load_state_dict(Loader(range(20), 4).state_dict() | change)


def test_a_state_of_format_1_loads():
    loader = Loader(Numbers(10), 2, seed=3)
    loader.load_state_dict(
        json.loads(
            '{"format_version": 1, "loader": "Loader", "order_version": 1, "samples": 10, '
            '"content": null, "seed": 3, "shuffle": false, "epoch": 4, "position": 6, '
            '"order_batch": 2}'
        )
    )
    assert (loader.epoch, plain(list(loader))) == (4, [[6, 7], [8, 9]])


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        (2, [[[0, 1], [6]], [[2, 3], [7]], [[4], [8]], [[5], [9]]]),
        (4, [[[0, 1, 2]], [[3, 4, 5]], [[6, 7]], [[8, 9]]]),
    ],
)
def test_ten_rows_on_four_ranks_are_each_kept_once(batch, expected):
    assert [
        plain(list(Loader(range(10), batch, rank=r, world_size=4))) for r in range(4)
    ] == expected


@pytest.mark.parametrize(("size", "batch"), [(10, 1), (3, 8)])
def test_where_keep_is_impossible_the_error_points_to_pad(size, batch):
    with pytest.raises(UsageError, match='last_batch="pad"'):
        Loader(range(size), batch, rank=0, world_size=4)


@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 5))
def test_pad_and_drop_give_every_rank_equally_many_full_batches(size, batch, world):
    padded = [
        list(rank) for rank in ranks(range(size), world, batch, last_batch="pad", operations=[])
    ]
    assert {len(rank) for rank in padded} == {-(-size // (batch * world))}
    assert {(len(b), len(mask)) for rank in padded for b, mask in rank} == {(batch, batch)}
    assert sorted(i for rank in padded for b, mask in rank for i in b[mask]) == list(range(size))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dropped = steps(ranks(range(size), world, batch, last_batch="drop"))
    assert [len(step) for step in dropped] == [batch * world] * (size // (batch * world))
    assert bool(caught) == (not dropped)


def test_one_loop_is_one_epoch():
    [loader] = ranks(range(20), 1, 4)
    first, second = steps([loader]), steps([loader])
    assert (loader.epoch, len(loader)) == (2, 5)
    assert [s for s, _ in flat(first)] != [s for s, _ in flat(second)]
    assert not {noise for _, noise in flat(first)} & {noise for _, noise in flat(second)}
    loader.set_epoch(0)
    assert steps([loader], 2) == first[:2]
    assert steps([loader], 5) == first
    assert steps([loader]) == second


def test_a_shuffled_epoch_that_keeps_being_restarted_warns():
    [loader] = ranks(range(20), 1, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for limit in (1, None, None, 5, 5, 1, 1):
            steps([loader], limit)
        with pytest.raises(UserWarning, match=r"keeps being restarted.*repeat\(\)"):
            steps([loader], 1)


def test_repeat_runs_across_epochs_and_resumes():
    [epochs], [first] = ranks(range(10), 1, 4), ranks(range(10), 1, 4, workers=2)
    expected = [step for _ in range(4) for step in steps([epochs])]
    seen = steps([first.repeat()], 4) + steps([first.repeat()], 2)
    [resumed] = ranks(range(10), 1, 4, first.state_dict())
    assert seen + steps([resumed.repeat()], 6) == expected


@pytest.mark.parametrize("workers", [{"workers": 0}, {"workers": 2}, {"processes": 2}], ids=str)
@pytest.mark.parametrize("error", [KeyError("lost"), StopIteration(), TimeoutError()], ids=repr)
def test_an_error_names_its_sample_keeps_its_cause_and_comes_in_order(workers, error):
    loader, seen = Loader(Numbers(40, raises_at(17, error)), 4, **workers), []
    with pytest.raises(LoaderError, match="Sample 17 failed") as caught:
        seen.extend(loader)
    assert (type(caught.value.__cause__), caught.value.__cause__.args) == (type(error), error.args)
    assert (len(seen), loader.state_dict()["position"]) == (4, 16)


def test_getitems_is_used_and_its_bad_sample_is_found():
    class Bulk(Numbers):
        def __getitems__(self, indices):
            return [-self[index] for index in indices if index != 9]

    assert plain(list(Loader(Bulk(4), 2))) == [[0, -1], [-2, -3]]
    with pytest.raises(LoaderError, match="Sample 3 failed"):
        list(Loader(Bulk(4, raises_at(3, OSError())), 4))
    with pytest.raises(LoaderError, match="gave 4 samples for the 5"):
        list(Loader(Bulk(10), 5))


def test_nested_samples_keep_their_structure():
    Pair = namedtuple("Pair", "left right")
    samples = [
        {"pair": Pair(np.full(2, i, np.uint8), i / 2), "text": f"00{i}", "rest": (True, [i])}
        for i in range(2)
    ]
    [batch] = Loader(samples, 2)
    assert plain(batch) == {
        "pair": [[[0, 0], [1, 1]], [0, 0.5]],
        "text": ["000", "001"],
        "rest": [[True, True], [[0, 1]]],
    }
    assert (batch["pair"].left.dtype, batch["rest"][1][0].dtype) == (np.uint8, np.int64)
    assert plain(list(Loader([np.array([1]), np.array([0.5])], 2))) == [[[1], [0.5]]]
    assert list(Loader(range(4), 2, collate_fn=sum)) == [1, 5]


@pytest.mark.parametrize(
    "samples",
    [[np.zeros(3), np.zeros(1)], [{"a": 1}, {"a": 1, "b": 2}], [(1, 2), (1,)], [1, None]],
    ids=["shape", "keys", "length", "none"],
)
def test_a_sample_that_does_not_fit_is_named(samples):
    with pytest.raises(LoaderError, match=r"Sample 1 does not fit.*collate_fn"):
        list(Loader(samples, 2))


def test_operations_may_be_functions_or_have_map():
    class Double:
        def map(self, sample):
            return 2 * sample

    assert plain(list(Loader(range(3), 3, operations=[Double(), lambda n: n + 1]))) == [[1, 3, 5]]


def test_a_mixture_holds_its_weights_in_every_batch_and_cycles_each_source():
    sources = [range(7), range(100, 190), range(1000, 1903)]
    loader = Loader(mix(sources, [0.25, 0.5, 0.25]), 20, shuffle=True)
    batches = [batch.tolist() for _ in range(4) for batch in loader]
    for source, share in zip(sources, (5, 10, 5), strict=True):
        drawn = [[sample for sample in batch if sample in source] for batch in batches]
        assert {len(batch) for batch in drawn} == {share}
        counts = Counter(flat(drawn))
        assert len(counts) == len(source)
        assert max(counts.values()) - min(counts.values()) <= 1


def test_rank_defaults_to_torchruns_variables_and_is_logged_once(monkeypatch, caplog):
    monkeypatch.setenv("RANK", "5")
    monkeypatch.setenv("WORLD_SIZE", "7")
    with caplog.at_level(logging.INFO, "shardmill.loaders"):
        assert [Loader(range(14), 2).indices(0).tolist() for _ in range(2)] == [[10, 11]] * 2
    assert caplog.text.count("rank 5 of 7") == 1
    assert len(Loader(range(14), 2, world_size=1)) == 7


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"workers": -1},
        {"timeout": -1},
        {"last_batch": "wrap"},
        {"operations": [3]},
        {"source": "s3://bucket/data"},
    ],
    ids=str,
)
def test_wrong_arguments_are_refused(options):
    with pytest.raises(UsageError):
        Loader(**{"source": range(8), **options})


def test_a_samples_generator_can_spawn_others_that_repeat_too():
    class Spawning:
        def random_map(self, sample, rng):
            return [child.random() for child in (rng, *rng.spawn(2), *rng.spawn(1))]

    first, again = (np.array(list(Loader(range(50), 50, operations=[Spawning()]))) for _ in "ab")
    assert np.array_equal(first, again)
    assert len(np.unique(first)) == 200
