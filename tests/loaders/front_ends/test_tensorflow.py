from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

from shardmill import UsageError
from shardmill.loaders import Loader, open_dataset
from shardmill.loaders.tensorflow import as_tf_dataset
from tests.support.datasets import plain

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("batch", "last_batch", "rows"),
    [(64, "keep", None), (50, "keep", 50), (64, "drop", 64), (64, "pad", 64)],
)
def test_shapes_are_static_and_batches_are_the_loaders(place, published, batch, last_batch, rows):
    location = published("criteo", place).location
    options = {"shuffle": True, "last_batch": last_batch}
    dataset = as_tf_dataset(open_dataset(location), batch, **options)
    assert dataset.element_spec[:2] == (
        (tf.TensorSpec((rows, 13), tf.float32), tf.TensorSpec((rows, 26), tf.int64)),
        tf.TensorSpec((rows, 1), tf.float32),
    )
    loader = Loader(open_dataset(location), batch, **options)
    assert len(dataset) == len(loader)
    for _ in range(2):
        expected = [(*b[0], b[1]) for b in loader] if last_batch == "pad" else list(loader)
        assert plain(list(dataset)) == plain(expected)


def test_dicts_and_text_become_tensors():
    [batch] = as_tf_dataset([{"id": i, "text": f"é{i}"} for i in range(2)], 2)
    assert plain(batch) == {"id": [0, 1], "text": ["é0".encode(), "é1".encode()]}


@pytest.mark.parametrize("repeat", [False, True])
def test_the_state_counts_what_was_taken(repeat):
    def make():
        return as_tf_dataset(range(20), 4, shuffle=True, repeat=repeat)

    expected, first, resumed = plain(list(islice(make(), 5))), make(), make()
    seen = plain(list(islice(first, 2)))
    resumed.load_state_dict(first.state_dict())
    assert seen + plain(list(islice(resumed, 3))) == expected


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("position", [0, 12])
def test_keras_sees_each_epoch_once_even_after_a_resume(position):
    import keras

    seen = []

    class Recorder(keras.Model):
        def call(self, inputs):
            return inputs

        def train_step(self, batch):
            seen.extend(batch[1].numpy().tolist())
            return {"loss": 0.0}

    def make():
        loader = Loader([(np.float32(i), i) for i in range(20)], 4, shuffle=True)
        loader.load_state_dict(loader.state_dict() | {"position": position})
        return loader

    model, expected = Recorder(), make()
    model.compile(run_eagerly=True)
    model.fit(as_tf_dataset(make()), epochs=3, verbose=0, shuffle=False)
    assert seen == [label for _ in range(3) for _, labels in expected for label in labels]


def test_a_resume_outlasts_a_peek_and_never_gives_an_empty_pass():
    dataset = as_tf_dataset(range(20), 4)
    state = dataset.state_dict()
    dataset.load_state_dict(state | {"position": 12})
    next(iter(dataset))
    assert [len(list(dataset)) for _ in range(2)] == [2, 5]
    dataset.load_state_dict(state | {"position": 20})
    assert (len(list(dataset)), dataset.state_dict()["epoch"]) == (5, 2)
    with pytest.raises(UsageError, match="short last batch"):
        dataset.load_state_dict(state | {"position": 10})
