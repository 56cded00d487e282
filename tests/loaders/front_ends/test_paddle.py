"""Beside Paddle's own DataLoader, on the same datasets and arguments."""

import inspect
import json
from itertools import islice

import numpy as np
import paddle
import pytest
from paddle import io

from shardmill import LoaderError
from shardmill.loaders import open_dataset
from shardmill.loaders import paddle as ours
from tests.support.datasets import Numbers, described, hangs_at, plain, raises_at
from tests.support.sources import WRITERS

pytestmark = pytest.mark.slow

KINDS = (ours.DataLoader, io.DataLoader)
PAIRS = [(np.full(3, i, np.float32), np.array([i])) for i in range(11)]
DATASETS = {
    "pairs": PAIRS,
    "arrays": [pair[0] for pair in PAIRS],
    "dicts": [{"x": x, "more": {"id": i, "name": f"n{i}"}} for i, (x, _) in enumerate(PAIRS)],
}
ARGUMENTS = {
    "defaults": lambda: {},
    "drop_last": lambda: {"batch_size": 4, "drop_last": True},
    "shuffle": lambda: {"batch_size": 4, "shuffle": True},
    "unbatched": lambda: {"batch_size": None},
    "distributed": lambda: {"batch_sampler": io.DistributedBatchSampler(PAIRS, 2, 2, 1, True)},
    "collate_fn": lambda: {"batch_size": 4, "collate_fn": lambda batch: [np.array(len(batch))]},
}


class Stream(io.IterableDataset):
    def __iter__(self):
        info = io.get_worker_info()
        return iter(PAIRS[info.id :: info.num_workers] if info else PAIRS)


class Augmented(Numbers):
    def __getitem__(self, index):
        return index, np.random.random(), paddle.rand([2])


def two_epochs(kind, dataset, **arguments):
    np.random.seed(0)
    loader = kind(dataset, **arguments)
    return [[described(batch) for batch in loader()] for _ in range(2)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("dataset", "case"),
    [*(("pairs", c) for c in ARGUMENTS), ("arrays", "drop_last"), ("dicts", "drop_last")],
)
def test_the_batches_are_paddles(dataset, case, workers):
    found, expected = (
        two_epochs(k, DATASETS[dataset], num_workers=workers, **ARGUMENTS[case]()) for k in KINDS
    )
    assert found == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
def test_iterable_datasets_batches_are_paddles(workers, drop_last):
    found, expected = (
        two_epochs(k, Stream(), batch_size=2, drop_last=drop_last, num_workers=workers)
        for k in KINDS
    )
    assert found == expected


def test_the_signature_and_checks_are_paddles():
    assert inspect.signature(ours.DataLoader.__init__) == inspect.signature(io.DataLoader.__init__)
    assert len(ours.DataLoader(PAIRS, batch_size=4)) == 3
    with pytest.raises(ValueError, match="IterableDataset not support shuffle"):
        ours.DataLoader(Stream(), shuffle=True)


@pytest.fixture
def static_program():
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        yield [
            paddle.static.data("x", [None, 3], "float32"),
            paddle.static.data("y", [None, 1], "int64"),
        ]
    paddle.disable_static()


@pytest.mark.parametrize("places", [1, 2])
@pytest.mark.parametrize("return_list", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_static_mode_gives_paddles_feeds(static_program, places, return_list, drop_last):
    arguments = {
        "feed_list": static_program,
        "places": [paddle.CPUPlace()] * places,
        "batch_size": 2,
    }
    found, expected = (
        two_epochs(k, PAIRS, return_list=return_list, drop_last=drop_last, **arguments)
        for k in KINDS
    )
    assert found == expected


def test_a_static_program_runs_on_the_feeds(static_program):
    total, executor = paddle.sum(static_program[0]), paddle.static.Executor(paddle.CPUPlace())
    loader = ours.DataLoader(
        PAIRS, static_program, paddle.CPUPlace(), False, batch_size=6, num_workers=1
    )
    assert [float(executor.run(feed=feed, fetch_list=[total])[0]) for feed in loader()] == [45, 120]


def test_timeout_fires_and_a_raising_sample_does_not_hang():
    with pytest.raises(LoaderError, match="timed out"):
        list(ours.DataLoader(Numbers(9, hangs_at(5)), num_workers=1, timeout=1))
    with pytest.raises(KeyError):
        list(ours.DataLoader(Numbers(9, raises_at(5, KeyError())), num_workers=2))


@pytest.mark.parametrize("case", ["shuffle", "distributed"])
def test_resume_on_other_workers_continues_with_the_same_augmentation(case):
    def make(seed, workers):
        np.random.seed(seed)
        return ours.DataLoader(Augmented(11), num_workers=workers, **ARGUMENTS[case]())

    unbroken = make(0, 1)
    expected = plain([*unbroken, *unbroken, *unbroken])
    first = make(0, 2)
    seen = plain([*first, *islice(first, 2)])
    state = json.loads(json.dumps(first.state_dict()))
    resumed = make(5, 3)
    resumed.load_state_dict(state)
    assert seen + plain([*resumed, *resumed]) == expected
    assert len({str(batch[2]) for batch in expected}) == len(expected)


@pytest.mark.parametrize("kind", WRITERS)
def test_our_sources_work_inside_paddles_loader(published, kind):
    location = published(kind).location
    found, expected = (
        two_epochs(k, open_dataset(location), batch_size=8, num_workers=2) for k in KINDS
    )
    assert found == expected
