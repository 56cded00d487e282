"""A wrapper, ours or a user's, keeps what the dataset inside it offers the loader."""

import pickle
import random
import threading

import numpy as np
import pytest

from shardmill import LoaderError, UsageError
from shardmill.loaders import (
    Blocks,
    Dataset,
    DatasetWrapper,
    ImageFolderDataSource,
    Loader,
    create_transforms,
    mix,
    open_dataset,
    open_image_folder,
)
from shardmill.loaders import grain as our_grain
from tests.support.datasets import Numbers, plain, raises_at
from tests.support.sources import photo


class Backwards(DatasetWrapper):
    def inner_indices(self, indices):
        return len(self) - 1 - indices


class Relabelled(DatasetWrapper):
    def __getitem__(self, index):
        features, label = self.dataset[index]
        return features, label + 10


class RelabelledInBulk(DatasetWrapper):
    def read_samples(self, indices):
        return ((features, label + 10) for features, label in super().read_samples(indices))


class Chosen(DatasetWrapper):
    def __init__(self, dataset, chosen):
        super().__init__(dataset)
        self.chosen = np.array(chosen)

    def __len__(self):
        return len(self.chosen)

    def inner_indices(self, indices):
        return self.chosen[indices]


WRAPPERS = {
    "plain": DatasetWrapper,
    "selecting": Backwards,
    "getitem": Relabelled,
    "read_samples": RelabelledInBulk,
    "mix": lambda dataset: mix([dataset], [1]),
    "nested": lambda dataset: mix([Backwards(Relabelled(dataset))], [1]),
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


class InRuns(Dataset):
    """Sample i is (i, 0), in runs of 64. It notes what it is asked for."""

    fingerprint, steps_ahead = "runs", 5
    cheap_runs = Blocks(64, np.array([2**20]))

    def __init__(self):
        self.announced, self.batches_read = [], 0

    def __len__(self):
        return 2**20

    def read_samples(self, indices):
        return ((index, 0) for index in indices.tolist())

    def read_batch(self, indices):
        self.batches_read += 1
        return indices, np.zeros_like(indices)

    def read_ahead(self, indices):
        self.announced.append(indices.tolist())


def epoch(dataset, **options):
    return plain(list(Loader(dataset, 6, **options)))


@every_wrapper
def test_it_is_shuffled_in_blocks(wrap):
    batches = iter(Loader(wrap(InRuns()), 1024, shuffle=True, workers=0))
    rows = np.concatenate([next(batches)[0] for _ in range(4)])
    assert len(np.unique(rows)) == 4096
    assert len(np.unique(rows // 64)) < 600  # A uniform shuffle would touch about 3,600 runs.
    assert len(np.unique(rows // 2**17)) == 8


@every_wrapper
def test_its_samples_are_announced_as_far_ahead_as_the_dataset_asks(wrap):
    inner = InRuns()
    batches = iter(Loader(wrap(inner), 3, shuffle=True, workers=0))
    first = next(batches)[0].tolist()
    announced = list(inner.announced)
    assert announced == [first, *(next(batches)[0].tolist() for _ in range(5))]


@every_wrapper
def test_its_s3_reads_overlap_and_fill_the_disk_cache(wrap, s3, published, proxy, tmp_path):
    location = published("images", s3).location
    inner = open_dataset(location, cache_dir=tmp_path)
    together, fetch = threading.Barrier(18, timeout=60), inner._fetch
    inner._fetch = lambda index: (together.wait(), fetch(index))[1]
    expected = epoch(wrap(inner), workers=1, prefetch=3)

    again = wrap(open_dataset(location, cache_dir=tmp_path))
    proxy.requests.clear()
    assert epoch(again) == expected
    assert proxy.requests == []


@every_wrapper
@pytest.mark.parametrize("processes", [0, 1])
def test_its_decoded_images_are_cached(wrap, processes, published, tmp_path):
    dataset = wrap(open_dataset(published("images").location))
    options = {"operations": [create_transforms(8)], "processes": processes}
    expected, decoded = epoch(dataset, **options), []
    for _ in range(2):
        loader = Loader(dataset, 6, cache_decoded=tmp_path, **options)
        assert plain(list(loader)) == expected
        decoded.append(loader.stats()["decode_seconds"] > 0)
    assert decoded == [True, False]


@every_wrapper
@pytest.mark.parametrize("kind", ["images", "criteo"])
def test_it_resumes_on_a_copy_of_its_data_and_refuses_other_data(wrap, kind, published):
    def loader(location):
        return Loader(pickle.loads(pickle.dumps(wrap(open_dataset(location)))), 6, shuffle=True)

    versions = published(kind, seeds=(0, 1)).location
    first, resumed = loader(f"{versions}@1"), loader(published(kind).location)
    batches = iter(first)
    next(batches)
    resumed.load_state_dict(state := first.state_dict())
    assert plain(list(resumed)) == plain(list(batches))
    with pytest.raises(UsageError, match="other data"):
        loader(f"{versions}@2").load_state_dict(state)


def test_a_state_of_another_selection_is_refused():
    state = Loader(Chosen(Numbers(9), [1, 2, 3])).state_dict()
    Loader(Chosen(Numbers(9), [1, 2, 3])).load_state_dict(state)
    with pytest.raises(UsageError, match="other data"):
        Loader(Chosen(Numbers(9), [1, 4, 3])).load_state_dict(state)


@pytest.mark.parametrize(
    ("name", "added", "backwards"),
    [
        ("plain", 0, False),
        ("selecting", 0, True),
        ("getitem", 10, False),
        ("read_samples", 10, False),
        ("nested", 10, True),
    ],
)
def test_every_way_of_reading_it_gives_its_own_samples(name, added, backwards, published):
    clicks = published("criteo")
    expected = (clicks.rows["train"]["label"][:: -1 if backwards else 1, None] + added).tolist()
    dataset = WRAPPERS[name](open_dataset(clicks.location))
    sampler = our_grain.IndexSampler(200, num_epochs=1)
    [(_, by_loader)] = Loader(dataset, 200)
    [(_, by_grain)] = our_grain.DataLoader(
        data_source=dataset, sampler=sampler, operations=[our_grain.Batch(200)]
    )
    assert plain(by_loader) == plain(by_grain) == plain([y for _, y in dataset]) == expected


def test_a_selection_keeps_the_batch_path():
    inner = InRuns()
    assert plain(list(Loader(Chosen(inner, [7, 3]), 2))) == [[[7, 3], [0, 0]]]
    assert inner.batches_read == 1


@pytest.mark.parametrize("by", ["wrapper", "subclass"])
def test_an_override_sees_full_size_images_even_from_the_cache(by, disk):
    (disk / "tree/a/0.jpg").write(photo(0, (320, 240)))
    folder = open_image_folder(disk / "tree")

    class Measured(DatasetWrapper if by == "wrapper" else type(folder)):
        def __getitem__(self, index):
            image, _ = super().__getitem__(index)
            return image, image.shape[1]

    dataset = Measured(folder) if by == "wrapper" else Measured(disk / "tree", None, None)
    for cache in (None, disk / "cache", disk / "cache"):
        [(_, widths)] = Loader(dataset, operations=[create_transforms(8)], cache_decoded=cache)
        assert widths.tolist() == [320]


@pytest.mark.parametrize("wrap", [DatasetWrapper, Backwards, WRAPPERS["mix"]])
def test_a_subclasss_getitem_is_not_bypassed_inside_a_wrapper(wrap, disk):
    class AddsHundred:
        def __getitem__(self, index):
            return super().__getitem__(index)[1] + 100

    class Shifted(AddsHundred, ImageFolderDataSource):
        pass

    (disk / "a/0.jpg").write(b"")
    assert epoch(wrap(Shifted(disk))) == [[100]]
    assert wrap(Shifted(disk)).__getitems__([0]) == [100]


def test_an_override_that_draws_is_seeded_for_each_sample():
    class Noisy(DatasetWrapper):
        def read_samples(self, indices):
            return (random.random() for _ in indices)

    [whole] = Loader(Noisy(Chosen(InRuns(), range(4))), 4, processes=1)
    [half] = Loader(Noisy(Chosen(InRuns(), range(4))), 2, rank=1, world_size=2, processes=1)
    assert (len(set(whole)), plain(half)) == (4, plain(whole[2:]))


def test_an_error_names_the_inner_sample(disk):
    for name in ("0.jpg", "1.jpg"):
        (disk / "a" / name).write(b"no picture")
    with pytest.raises(LoaderError, match=r"Sample 0 \(.*a/1.jpg\) failed"):
        epoch(Backwards(open_image_folder(disk)))
    with pytest.raises(LoaderError, match="Sample 1 failed: KeyError"):
        epoch(Backwards(Numbers(4, raises_at(2, KeyError()))))


@pytest.mark.parametrize(
    ("chosen", "problem"),
    [([0, -1], "gave -1, but"), ([0, 9], "gave 9, but .* has 9"), ([0.5, 1.0], "gave float64")],
)
def test_a_wrong_selection_is_refused(chosen, problem):
    with pytest.raises(UsageError, match=f"Chosen.inner_indices {problem}"):
        epoch(Chosen(range(9), chosen))


def test_a_mixture_keeps_its_weights_in_a_wrapper_or_is_refused():
    both = mix([[(0, 0)] * 50, [(1, 0)] * 10], [1, 1])
    assert {sum(ones) for ones, _ in epoch(Relabelled(both), last_batch="drop")} == {3}
    with pytest.raises(UsageError, match="before mixing"):
        epoch(Backwards(both))


def test_a_mixture_and_a_wrapper_trace_a_sample_to_its_origin(published):
    class Backwards(DatasetWrapper):
        def inner_indices(self, indices):
            return len(self) - 1 - indices

    data = open_dataset(published("images").location)
    both = mix([range(5), Backwards(data)], [1, 1])
    assert [both.locate(index) for index in (4, 5, -1)] == [(0, 4), (1, 0), (1, len(data) - 1)]
    assert (both.origin(5), both.origin(-1)) == (data.origin(-1), data.origin(0))
    with pytest.raises(UsageError, match=r"keeps no origins.*locate"):
        both.origin(4)
    with pytest.raises(IndexError):
        both.origin(len(both))
