"""Weights apply under the frameworks' samplers too."""

import warnings
from itertools import islice

import numpy as np
import pytest

from shardmill import UsageError
from shardmill.loaders import DatasetWrapper, mix
from tests.support.views import joined, number_of, numbers

pytestmark = pytest.mark.slow


@pytest.fixture(params=["torch", "paddle"])
def front_end(request):
    return pytest.importorskip(f"shardmill.loaders.{request.param}").DataLoader


def rows(batches):
    return joined(np.asarray(batch) for batch in batches)


class Numbered(DatasetWrapper):
    def __getitem__(self, index):
        return number_of(self.dataset[index])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_balanced_view_is_balanced_and_drawn_anew(front_end, images, photos, workers):
    np.random.seed(0)
    pytest.importorskip("torch").manual_seed(0)
    view = images.balanced()
    loader = front_end(view, batch_size=16, shuffle=True, num_workers=workers, collate_fn=numbers)
    epochs = [rows(loader) for _ in range(8)]
    assert len({tuple(sorted(epoch)) for epoch in epochs}) == 8
    assert np.bincount(photos.labels[np.concatenate(epochs)]) == pytest.approx([240] * 3, rel=0.15)


def test_a_resume_repeats_the_draws_and_refuses_another_view(front_end, images):
    def loader(view):
        return front_end(view, batch_size=16, shuffle=True, collate_fn=numbers)

    first, second = loader(images.balanced()), loader(images.balanced())
    batches = iter(first)
    list(islice(batches, 2))
    state, wanted = first.state_dict(), [*rows(batches), *rows(first)]
    second.load_state_dict(state)
    assert [*rows(second), *rows(second)] == wanted
    with pytest.raises(UsageError, match="other data"):
        loader(images).load_state_dict(state)


def test_weights_apply_inside_wrappers_and_mixtures(front_end, images):
    both = mix(
        [Numbered(images.select([1, 2])), Numbered(images.weighted(np.arange(90) == 7))], [1, 1]
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Indexing")
        assert rows(front_end(both, batch_size=10)).tolist() == [1, 2] + [7] * 90


def test_torch_draws_without_batches_and_refuses_what_hides_the_weights(images):
    from torch.utils import data

    from shardmill.loaders.torch import DataLoader

    view = images.weighted(np.arange(90) == 7)
    assert [*DataLoader(view, batch_size=None, collate_fn=number_of)] == [7] * 90
    for loader in (data.DataLoader(view, 4), DataLoader(data.Subset(view, range(8)), 4)):
        with pytest.raises(UsageError, match="ignores its weights"):
            next(iter(loader))
    own = data.DataLoader(images.select([5, 3]), 4, collate_fn=numbers)
    assert rows(own).tolist() == [5, 3]


def test_spawned_workers_read_a_view(clicks, log):
    from shardmill.loaders.torch import DataLoader

    view = clicks.downsample(0.01)
    loader = DataLoader(view, 1000, num_workers=1, multiprocessing_context="spawn")
    kept = np.concatenate([batch["row"] for batch in loader])
    assert (len(kept), log.label[kept].sum()) == (len(view), log.label.sum())


def test_tensorflow_gets_balanced_batches(clicks):
    from shardmill.loaders.tensorflow import as_tf_dataset

    labels = [batch["label"] for batch in as_tf_dataset(clicks.balanced(), 4096, shuffle=True)]
    assert np.concatenate(labels).mean() == pytest.approx(0.5, abs=0.01)
