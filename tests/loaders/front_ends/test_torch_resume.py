"""Saving the torch front end's state, and resuming from it."""

import json
import random
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils import data

from shardmill import UsageError
from shardmill.loaders import torch as ours
from tests.support.datasets import plain
from tests.support.torch_datasets import ARGUMENTS, Augmented, ShuffledStream, Stream

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


@pytest.mark.parametrize("case", ["drop_last", "generator", "weighted", "distributed"])
@pytest.mark.parametrize("cut", [0, 1, "last step", "after the loop"])
@pytest.mark.parametrize("model_draws", [False, True])
def test_resume_continues_exactly_into_later_epochs(case, cut, model_draws):
    def make(workers):
        return ours.DataLoader(Augmented(11), num_workers=workers, **ARGUMENTS[case]())

    def train(loader, limit=None):
        batches = islice(loader, limit) if limit != 0 else ()
        return [(plain(batch), float(torch.rand(())) if model_draws else 0) for batch in batches]

    limit = {"last step": len(make(0)), "after the loop": None}.get(cut, cut)
    torch.manual_seed(0)
    unbroken = make(1)
    expected = train(unbroken) + train(unbroken) + train(unbroken)

    torch.manual_seed(0)
    first = make(1)
    seen = train(first) + train(first, limit)
    state, model_state = json.loads(json.dumps(first.state_dict())), torch.get_rng_state()
    torch.manual_seed(99)
    resumed = make(2)
    resumed.load_state_dict(state)
    if model_draws:
        torch.set_rng_state(model_state)
    for _ in range(1 if limit is None else 2):
        seen += train(resumed)
    assert seen == expected


@pytest.mark.parametrize("restores_torch", [False, True])
@pytest.mark.parametrize("draw", [random.random, np.random.random])
def test_a_library_that_draws_from_another_generator_changes_no_shuffle(draw, restores_torch):
    def train(loader, limit=None):
        draw()  # As a retry's jitter does.
        return [(plain(b), restores_torch and float(torch.rand(()))) for b in islice(loader, limit)]

    unbroken, first, resumed = (ours.DataLoader(range(12), 2, shuffle=True) for _ in range(3))
    torch.manual_seed(0)
    expected = train(unbroken) + train(unbroken) + train(unbroken)
    torch.manual_seed(0)
    seen, state = train(first, 2), first.state_dict()
    if not restores_torch:
        torch.manual_seed(99)
    resumed.load_state_dict(state)
    assert seen + train(resumed) + train(resumed) + train(resumed) == expected


def test_a_script_that_seeds_at_its_start_resumes_again_and_again():
    def script(state, *limits):
        torch.manual_seed(0)
        loader = ours.DataLoader(range(12), 2, shuffle=True)
        if state:
            loader.load_state_dict(state)
        return [plain(b) for limit in limits for b in islice(loader, limit)], loader.state_dict()

    seen, state = [], None
    for limits in [(2,), (None, 3), (None, None, None)]:
        batches, state = script(state, *limits)
        seen += batches
    assert seen == script(None, None, None, None, None)[0]


def test_an_iterable_dataset_resumes_by_replay_twice():
    expected, seen, state = plain(list(data.DataLoader(Stream(), 2, num_workers=3))), [], None
    for limit in (4, 5, None):
        loader = ours.DataLoader(Stream(), 2, num_workers=3)
        if state:
            loader.load_state_dict(state)
        seen += plain(list(islice(loader, limit)))
        state = loader.state_dict()
    assert seen == expected
    with pytest.raises(UsageError, match="num_workers 3"):
        ours.DataLoader(Stream(), 2, num_workers=2).load_state_dict(state)


def test_a_sampler_that_cannot_be_replayed_is_refused():
    first = ours.DataLoader(range(9), 2, sampler=list(range(9)))
    next(iter(first))
    resumed = ours.DataLoader(range(9), 2, sampler=list(range(9))[::-1])
    resumed.load_state_dict(first.state_dict())
    with pytest.raises(UsageError, match="does not repeat the order"):
        iter(resumed)


def test_rank_0s_state_resumes_every_rank_of_a_distributed_sampler():
    loaders = [
        ours.DataLoader(range(20), 2, sampler=data.DistributedSampler(range(20), 2, r))
        for r in (0, 1, 1)
    ]
    for loader in loaders[:2]:
        loader.sampler.set_epoch(4)
    list(islice(loaders[0], 2))
    loaders[2].load_state_dict(loaders[0].state_dict())
    assert plain(list(loaders[2])) == plain(list(loaders[1]))[2:]


def test_a_random_stream_resumes_exactly_without_workers_while_the_trainer_draws():
    first = ours.DataLoader(ShuffledStream(), 5)
    epoch = plain(list(first))
    batches = iter(first)
    seen = [(plain(next(batches)), random.random())[0] for _ in range(9)]
    resumed = ours.DataLoader(ShuffledStream(), 5)
    resumed.load_state_dict(first.state_dict())
    rest = plain(list(resumed))
    assert rest == plain(list(batches))
    assert sorted(np.ravel(seen + rest)) == list(range(100))
    assert seen + rest != epoch


def test_a_trainer_that_seeds_each_epoch_gets_its_order_after_a_resume():
    def epoch(loader, number, limit=None):
        torch.manual_seed(number)
        return plain(list(islice(loader, limit)))

    unbroken, first, resumed = (ours.DataLoader(range(12), 2, shuffle=True) for _ in range(3))
    seen = epoch(first, 0, 2)
    resumed.load_state_dict(first.state_dict())
    assert seen + epoch(resumed, 0) + epoch(resumed, 1) == epoch(unbroken, 0) + epoch(unbroken, 1)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("case", ["drop_last", "generator", "weighted", "distributed"])
def test_an_epoch_set_after_iter_leaves_the_saved_one(case, workers):
    def script(state, *epochs):
        torch.manual_seed(0)
        loader, seen = ours.DataLoader(range(11), num_workers=workers, **ARGUMENTS[case]()), []
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        for epoch in epochs:
            batches = iter(loader)
            loader.sampler.set_epoch(epoch)
            seen += plain(list(islice(batches, len(loader))))
        return seen, loader.state_dict()

    seen, state = script(None, 0, 1)
    assert seen + script(state, 2, 3)[0] == script(None, 0, 1, 2, 3)[0]


def test_a_later_epoch_set_before_iter_leaves_the_saved_one():
    def epoch(loader, number):
        loader.sampler.set_epoch(number)
        return plain(list(islice(loader, len(loader))))

    first, resumed = (ours.DataLoader(range(11), **ARGUMENTS["distributed"]()) for _ in "ab")
    epoch(first, 0)
    resumed.load_state_dict(first.state_dict())
    assert epoch(resumed, 1) == epoch(first, 1)
