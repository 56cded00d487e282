"""Setting the epoch at any time, and naming the samples of any epoch."""

import copy
import pickle
from itertools import islice

import pytest

from shardmill.loaders import Loader
from tests.support.datasets import plain

pytestmark = pytest.mark.filterwarnings("error")


def shuffled(batch_size=4):
    return Loader(range(20), batch_size, shuffle=True, workers=0)


@pytest.fixture(scope="module")
def epochs():
    loader = shuffled()
    return [plain(list(loader)) for _ in range(3)]


def test_an_epoch_set_after_iter_applies_until_the_first_batch(epochs):
    loader = shuffled()
    batches = iter(loader)
    loader.sampler.set_epoch(2)
    first = next(batches)
    loader.sampler.set_epoch(1)
    assert plain([first, *batches]) == epochs[2]
    assert plain(list(loader)) == epochs[1]


def test_iterators_made_for_several_epochs_each_keep_their_own(epochs):
    loader = shuffled()
    loops = [(loader.set_epoch(epoch), iter(loader))[1] for epoch in range(3)]
    assert [plain(list(loop)) for loop in loops] == epochs


def test_iterators_that_are_never_used_neither_warn_nor_lose_a_loaded_state(epochs):
    loader, resumed = shuffled(), shuffled()
    for _ in range(5):
        iter(loader)
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    iter(resumed)
    assert plain(list(resumed)) == epochs[0][1:]


def test_indices_name_any_epochs_samples_and_warn_where_the_epoch_is_in_doubt(epochs):
    loader = shuffled()
    assert [loader.indices(step).tolist() for step, _ in enumerate(loader)] == epochs[0]
    assert [[loader.indices(s, epoch=e).tolist() for s in range(5)] for e in range(3)] == epochs
    with pytest.warns(UserWarning, match="epoch 0 has ended.*samples of epoch 1.*epoch="):
        assert loader.indices(0).tolist() == epochs[1][0]
    loader.set_epoch(1)
    assert loader.indices(0).tolist() == epochs[1][0]


def test_indices_remember_how_a_resumed_epoch_was_cut():
    saved, resumed = shuffled(4), shuffled(3)
    list(islice(saved, 2))
    resumed.load_state_dict(saved.state_dict())
    rest = plain(list(resumed))
    assert [resumed.indices(step, epoch=0).tolist() for step in range(3, 7)] == rest


@pytest.mark.parametrize("duplicate", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_moves_on_by_itself(epochs, duplicate):
    loader = shuffled()
    loader.sampler.set_epoch(1)
    other = duplicate(loader)
    other.sampler.set_epoch(2)
    assert [plain(list(other)), plain(list(loader))] == [epochs[2], epochs[1]]


def test_a_subclass_may_use_the_names_of_torchs_attributes():
    class Own(Loader):
        def __init__(self):
            self.dataset = self.sampler = self.batch_sampler = self.collate_fn = range(2)
            super().__init__(self.dataset, 2)

    assert (Own().sampler, plain(list(Own()))) == (range(2), [[0, 1]])


def test_dataset_reads_as_the_source_does():
    view = Loader([5, 6, 7]).dataset
    assert (len(view), view[1], view.index(7), view.__getitems__([2, 0])) == (3, 6, 2, [7, 5])
