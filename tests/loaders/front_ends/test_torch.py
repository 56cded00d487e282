"""Beside torch's own DataLoader, on the same datasets and arguments."""

import inspect
import os
import typing

import numpy as np
import pytest
import torch
from torch.utils import data

from shardmill import UsageError
from shardmill.loaders import ImageFolderDataSource, Loader, open_dataset
from shardmill.loaders import torch as ours
from shardmill.loaders.workers import tensors
from tests.support.datasets import Numbers, described, dies_at, hangs_at, plain, raises_at
from tests.support.sources import WRITERS
from tests.support.torch_datasets import ARGUMENTS, RECORDS, Augmented, ShuffledStream, Stream

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


def two_epochs(kind, dataset, **arguments):
    torch.manual_seed(0)
    loader = kind(dataset, **arguments)
    return [described(list(loader)) for _ in range(2)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", ARGUMENTS)
def test_the_batches_are_torchs(case, workers):
    found, expected = (
        two_epochs(kind, RECORDS, num_workers=workers, **ARGUMENTS[case]())
        for kind in (ours.DataLoader, data.DataLoader)
    )
    assert found == expected


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
@pytest.mark.parametrize(
    "batching",
    [{"batch_size": 2}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}],
    ids=str,
)
def test_iterable_datasets_batches_are_torchs(batching, workers):
    found, expected = (
        two_epochs(kind, Stream(), **batching, **workers)
        for kind in (ours.DataLoader, data.DataLoader)
    )
    assert found == expected


def test_the_signature_and_lengths_are_torchs():
    assert inspect.signature(ours.DataLoader.__init__) == inspect.signature(
        data.DataLoader.__init__
    )
    loader = ours.DataLoader(RECORDS, 4)
    assert isinstance(loader, data.DataLoader)
    assert len(loader) == len(iter(loader)) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"batch_size": None, "drop_last": True},
        {"num_workers": -1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"dataset": Stream(), "shuffle": True},
    ],
    ids=",".join,
)
def test_clashing_arguments_raise_torchs_errors(arguments):
    messages = []
    for kind in (ours.DataLoader, data.DataLoader):
        with pytest.raises(ValueError, match=r"\w") as caught:
            kind(**{"dataset": RECORDS, **arguments})
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datasets_error_keeps_its_type_and_names_its_sample(workers):
    with pytest.raises(ZeroDivisionError) as caught:
        list(ours.DataLoader(Numbers(9, raises_at(5, ZeroDivisionError())), 2, num_workers=workers))
    assert "Sample 5 failed." in caught.value.__notes__


def test_timeout_is_a_runtime_error_as_in_torch():
    with pytest.raises(RuntimeError, match="timed out"):
        list(ours.DataLoader(Numbers(9, hangs_at(5)), 2, num_workers=1, timeout=0.2))


class Identities(Numbers):
    def __getitem__(self, index):
        info = data.get_worker_info()
        return info.id, info.num_workers, info.seed, info.dataset.marked_by, os.getpid()


def mark(worker):
    data.get_worker_info().dataset.marked_by = worker


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_are_set_up_as_torchs_are(persistent):
    def epochs(kind):
        torch.manual_seed(0)
        loader = kind(
            Identities(4), None, num_workers=2, worker_init_fn=mark, persistent_workers=persistent
        )
        next(iter(loader))
        return np.array([list(loader), list(loader)])

    found, expected = epochs(ours.DataLoader), epochs(data.DataLoader)
    assert np.array_equal(found[..., :4], expected[..., :4])
    assert len(np.unique(found[..., 4])) == (2 if persistent else 4)


def test_spawned_workers_give_the_same_batches():
    found = list(ours.DataLoader(Numbers(6), 2, num_workers=1, multiprocessing_context="spawn"))
    assert plain(found) == [[0, 1], [2, 3], [4, 5]]


def test_any_tensor_survives_the_trip_from_a_worker():
    sent = [
        torch.ones(3, dtype=torch.bfloat16),
        torch.eye(2).to_sparse(),
        torch.arange(6).view(2, 3).T,
        torch.tensor(2),
    ]
    for found, expected in zip(ours.DataLoader(sent, None, num_workers=1), sent, strict=True):
        torch.testing.assert_close(found, expected)


def test_an_unchanged_dataset_becomes_reproducible_on_any_number_of_workers():
    runs = [two_epochs(ours.DataLoader, Augmented(8), batch_size=2, num_workers=n) for n in (1, 3)]
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


def test_a_dead_workers_stream_is_replayed(tmp_path):
    found = list(ours.DataLoader(Stream(dies_at(25, tmp_path, 1)), 2, num_workers=2))
    assert plain(found) == plain(list(data.DataLoader(Stream(), 2, num_workers=2)))
    assert len(os.listdir(tmp_path)) == 1


def test_it_never_shards_unasked(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert plain(list(ours.DataLoader(range(4), 4))) == [[0, 1, 2, 3]]


class Pinnable:
    def __init__(self, samples):
        self.is_pinned = False

    def pin_memory(self):
        self.is_pinned = True
        return self


@pytest.mark.parametrize("workers", [0, 1])
def test_pin_memory_pins_each_batch_where_there_is_an_accelerator(monkeypatch, workers):
    loader = ours.DataLoader(Stream(), 2, collate_fn=Pinnable, pin_memory=True, num_workers=workers)
    monkeypatch.setattr(tensors, "can_pin", lambda: False)
    with pytest.warns(UserWarning, match="no accelerator"):
        assert {batch.is_pinned for batch in loader} == {False}
    monkeypatch.setattr(tensors, "can_pin", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    assert {batch.is_pinned for batch in loader} == {True}


@pytest.mark.parametrize("kind", WRITERS)
def test_our_sources_work_inside_torchs_loader(place, published, kind):
    source = open_dataset(published(kind, place).location)
    expected = described(list(ours.DataLoader(source, 8)))
    assert described(list(data.DataLoader(source, 8, num_workers=2))) == expected


def test_a_stream_that_seeds_itself_is_left_to():
    found, expected = (
        plain(list(kind(ShuffledStream(), 5, num_workers=2)))
        for kind in (ours.DataLoader, data.DataLoader)
    )
    assert found == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_may_go_on_after_a_bad_batch_as_in_torch(workers):
    for kind in (ours.DataLoader, data.DataLoader):
        batches = iter(kind(Numbers(6, raises_at(2, KeyError())), 2, num_workers=workers))
        next(batches)
        with pytest.raises(KeyError):
            next(batches)
        assert plain(list(batches)) == [[4, 5]]


def test_a_datapipe_is_not_repeated_by_each_worker():
    pipe = data.datapipes.iter.IterableWrapper(range(8)).sharding_filter()
    with pytest.raises(UsageError, match="DataPipe"):
        iter(ours.DataLoader(pipe, num_workers=2))


def test_a_subset_is_seeded_for_each_sample_in_our_loader():
    subset = data.Subset(Augmented(8), range(4))
    [whole] = Loader(subset, 4, processes=1)
    [half] = Loader(subset, 2, rank=1, world_size=2, processes=1)
    assert plain(half) == [field[2:] for field in plain(whole)]


@pytest.mark.parametrize("kind", [ours.DataLoader, data.DataLoader])
def test_a_subclasss_getitem_is_never_bypassed(disk, kind):
    class Shifted(ImageFolderDataSource):
        def __getitem__(self, index):
            return super().__getitem__(index)[1] + 100

    class ShiftedInBulk(Shifted):
        def __getitems__(self, indices):
            return [label + 200 for _, label in super().__getitems__(indices)]

    (disk / "a/0.jpg").write(b"")
    assert plain(list(kind(Shifted(disk)))) == [[100]]
    assert plain(list(kind(ShiftedInBulk(disk)))) == [[200]]


def test_it_takes_a_type_argument():
    assert typing.get_args(ours.DataLoader[int]) == (int,)
    assert plain(list(ours.DataLoader[int](range(2), 2))) == [[0, 1]]


class Seeds(Numbers):
    def __getitem__(self, index):
        return torch.initial_seed(), data.get_worker_info().seed


def test_a_workers_seeds_can_be_collated():
    seeds = torch.cat([seeds for seeds, _ in ours.DataLoader(Seeds(32), num_workers=1)])
    assert (seeds.dtype, len(seeds.unique())) == (torch.int64, 32)


class Unsharded(data.IterableDataset):
    def __len__(self):
        return 11

    def __iter__(self):
        return iter(range(11))


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_stream_that_yields_more_than_its_length_warns(batch_size):
    loader = ours.DataLoader(Unsharded(), batch_size, num_workers=2)
    with pytest.warns(UserWarning, match=f"reported to be {len(loader)} batches"):
        list(loader)


@pytest.mark.filterwarnings("error:Length of IterableDataset")
def test_each_workers_short_last_batch_is_no_reason_to_warn():
    class Sized(Stream):
        def __len__(self):
            return 24

    loader = ours.DataLoader(Sized(), 2, num_workers=3)
    assert (len(loader), len(list(loader))) == (12, 13)


def test_a_samplers_own_set_epoch_is_still_called():
    class Rotating(data.Sampler):
        first = 0

        def set_epoch(self, epoch):
            self.first = epoch

        def __iter__(self):
            return iter(np.roll(range(3), -self.first).tolist())

    loader, seen = ours.DataLoader(range(3), 3, sampler=Rotating()), []
    for epoch in range(3):
        batches = iter(loader)
        loader.sampler.set_epoch(epoch)
        seen += plain(list(batches))
    assert seen == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]
