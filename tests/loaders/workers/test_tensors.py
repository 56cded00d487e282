"""Batches as torch tensors."""

from collections import namedtuple

import numpy as np
import pytest
import torch

from shardmill import UsageError
from shardmill.loaders import Loader, create_transforms, open_dataset
from shardmill.loaders.workers import tensors
from tests.support.datasets import described, plain

pytestmark = pytest.mark.slow

Pair = namedtuple("Pair", "left right")
SAMPLES = [{"pair": Pair(np.full(2, i, np.uint8), i / 2), "text": f"00{i}"} for i in range(3)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("workers", [{"workers": 0}, {"workers": 2}, {"processes": 1}], ids=str)
def test_tensors_are_those_of_torchs_own_collation(workers):
    expected = list(torch.utils.data.DataLoader(SAMPLES, 2))
    assert described(list(Loader(SAMPLES, 2, tensors="torch", **workers))) == described(expected)


@pytest.mark.filterwarnings("error:The given NumPy array")
def test_clicks_and_the_mask_are_tensors_too(published):
    data = open_dataset(published("criteo").location)
    arrays, found = (list(Loader(data, 7, last_batch="pad", tensors=t)) for t in (None, "torch"))
    assert plain(found) == plain(arrays)
    ((dense, category), label), mask = found[-1]
    dtypes = [torch.float32, torch.int64, torch.float32, torch.bool]
    assert [tensor.dtype for tensor in (dense, category, label, mask)] == dtypes


@pytest.mark.filterwarnings("error")
def test_memory_is_shared_wherever_torch_can_share_it():
    array, whole = np.arange(4), torch.arange(4)
    made = [array, array[::-1], np.broadcast_to(1, 2), whole.numpy()[:2]]
    [batch] = Loader([0], tensors="torch", collate_fn=lambda _: made)
    assert batch[0].data_ptr() == array.ctypes.data
    assert plain(batch) == plain(made)


def test_large_batches_that_a_trainer_keeps_are_not_overwritten():
    samples = [np.full(2**23, number, np.uint8) for number in range(6)]
    kept = list(Loader(samples, tensors="torch", workers=1))
    assert [(int(batch.min()), int(batch.max())) for batch in kept] == [(n, n) for n in range(6)]


def test_images_are_written_straight_into_pinned_memory(monkeypatch):
    """This stands in for an accelerator: memory is pinned if it was asked for as pinned."""
    pinned, copied, empty = [], [], torch.empty

    def allocate(*arguments, pin_memory=False, **options):
        tensor = empty(*arguments, **options)
        pinned.extend([tensor] * pin_memory)
        return tensor

    def pin(tensor):
        if any(tensor.untyped_storage() is other.untyped_storage() for other in pinned):
            return tensor
        copied.append(tensor.tolist())
        return tensor.clone()

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(tensors, "can_pin", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    samples = [(np.full((8, 8, 3), 9 * label, np.uint8), label) for label in range(2)]
    options = {"operations": [create_transforms(4, is_training=False)]}
    [batch] = Loader(samples, 2, tensors="torch", pin_memory=True, **options)
    assert plain([batch]) == plain(list(Loader(samples, 2, **options)))
    assert type(batch) is tuple
    assert copied == [[0, 1]]


def test_pin_memory_warns_without_an_accelerator(monkeypatch):
    monkeypatch.setattr(tensors, "can_pin", lambda: False)
    with pytest.warns(UserWarning, match="no accelerator"):
        assert plain(list(Loader(range(2), 2, tensors="torch", pin_memory=True))) == [[0, 1]]


@pytest.mark.parametrize("options", [{"tensors": "pt"}, {"pin_memory": True}], ids=str)
def test_wrong_arguments_name_the_right_one(options):
    with pytest.raises(UsageError, match='"torch"'):
        Loader(range(2), **options)
