"""A view keeps the loader's promises."""

import pickle
import warnings
from itertools import islice

import numpy as np
import pytest
from pyarrow.compute import field

from shardmill import UsageError
from shardmill.loaders import DatasetWrapper, Loader, grain, mix, open_dataset
from tests.support.views import joined, loader_of, number_of, numbers, rows_of

VIEWS = {
    "filter": lambda data: data.filter(field("label") == 0),
    "select": lambda data: data.select(range(80, 3, -1)),
    "holdout": lambda data: data.holdout(0.2)[0],
    "balanced": lambda data: data.holdout(0.2)[0].balanced(),
    "weighted": lambda data: data.weighted(np.arange(len(data)) % 3),
}


@pytest.fixture(params=["images", "clicks"])
def dataset(request):
    return request.getfixturevalue(request.param)


def assert_resumes_on_other_ranks(view, global_batch):
    def ranks(count):
        options = {"shuffle": True, "seed": 3, "world_size": count, "workers": 0}
        return [loader_of(view, global_batch // count, rank=r, **options) for r in range(count)]

    def steps(loaders, count):
        streams = zip(*(loader.repeat() for loader in loaders), strict=True)
        return [joined(step).tolist() for step in islice(streams, count)]

    before, after = ranks(4), ranks(3)
    assert len({*map(len, before)}) == 1
    taken = steps(before, 2)
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert taken + steps(after, 2) == steps(ranks(1), 4)


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_a_run_saved_on_four_ranks_resumes_on_three(dataset, make):
    assert_resumes_on_other_ranks(make(dataset), 12)


def test_a_view_that_is_shuffled_in_blocks_resumes_too(long_log, monkeypatch):
    monkeypatch.setattr("shardmill.loaders.datasets.published.clicks.BLOCK_ROWS", 1024)
    view = open_dataset(long_log.location, columns="row").downsample(0.1)
    assert_resumes_on_other_ranks(view.balanced(), 1200)


def test_a_state_is_refused_on_another_view_of_the_same_length(dataset):
    size = len(dataset)
    views = [
        dataset,
        dataset.balanced(),
        dataset.weighted(np.arange(size)),
        dataset.weighted(np.arange(size) + 1),
        dataset.select(range(size - 1, -1, -1)),
        dataset.filter(np.arange(size) != 0),
        dataset.filter(np.arange(size) != 1),
    ]
    for saved in views:
        for other in views:
            if other is not saved:
                with pytest.raises(UsageError, match=r"other data.* same view"):
                    Loader(other).load_state_dict(Loader(saved).state_dict())


def test_another_seed_of_downsample_is_another_view(clicks):
    assert len({clicks.downsample(0.5, seed).fingerprint for seed in (0, 0, 1)}) == 2


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_a_pickled_view_is_the_same_view(dataset, make):
    view = make(dataset)
    size = len(pickle.dumps(view))
    assert len(view.table) == len(view)
    assert len(pickle.dumps(view)) == size
    copy = pickle.loads(pickle.dumps(view))
    assert copy.fingerprint == view.fingerprint == make(dataset).fingerprint
    assert rows_of(copy, shuffle=True).tolist() == rows_of(view, shuffle=True).tolist()


@pytest.mark.slow
def test_worker_processes_give_the_same_batches(clicks):
    view = clicks.filter(field("user") < 400).downsample(0.3).balanced()
    assert rows_of(view, shuffle=True, processes=2).tolist() == rows_of(view, shuffle=True).tolist()


def test_a_view_of_clicks_is_read_a_batch_at_a_time(clicks, monkeypatch):
    monkeypatch.setattr(type(clicks), "read_samples", None)
    assert len(rows_of(clicks.downsample(0.1).balanced())) == len(clicks.downsample(0.1))


def test_remote_views_read_ahead(published, s3):
    kept = published("criteo", s3)
    view = open_dataset(kept.location).downsample(0.5)
    labels = np.concatenate([label for _, label in Loader(view, 16, shuffle=True)])
    assert (len(labels), labels.sum()) == (len(view), kept.rows["train"]["label"].sum())
    assert view.steps_ahead > 0


class Numbered(DatasetWrapper):
    def __getitem__(self, index):
        return number_of(self.dataset[index])


class FirstHalf(DatasetWrapper):
    def __len__(self):
        return len(self.dataset) // 2


def only(data, row):
    return data.weighted(np.arange(len(data)) == row)


def test_wrappers_and_mixtures_keep_the_weights(images):
    with warnings.catch_warnings(action="error"):
        both = mix([Numbered(only(images, 7)), Numbered(images.select([1, 2] * 5))], [3, 1])
        assert np.bincount(joined(Loader(both, 20, shuffle=True)))[[1, 2, 7]] == pytest.approx(
            [12.5, 12.5, 75], abs=3
        )
    assert both.origin(91).row == 2


def test_a_wrapper_may_select_from_a_view_unless_it_has_weights(dataset):
    half = FirstHalf(dataset.select(range(10, 30)))
    assert sorted(joined(Loader(half, 4, shuffle=True, collate_fn=numbers))) == [*range(10, 20)]
    with pytest.raises(UsageError, match="would lose that dataset's own order and weights"):
        next(iter(Loader(FirstHalf(dataset.balanced()))))


def test_indexing_a_weighted_view_is_never_silently_unweighted(images):
    with pytest.warns(UserWarning, match="ignores its weights"):
        assert number_of(only(images, 7)[3]) == 3


def test_the_grain_front_end_draws_by_weight(images):
    def loader(records):
        sampler = grain.IndexSampler(records, shuffle=True, num_epochs=2, seed=0)
        return grain.DataLoader(
            data_source=only(images, 7), sampler=sampler, operations=[number_of, grain.Batch(50)]
        )

    assert joined(loader(90)).tolist() == [7] * 180
    with pytest.raises(UsageError, match="would lose its weights"):
        loader(89)
