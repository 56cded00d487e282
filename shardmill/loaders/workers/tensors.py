"""Batches as torch tensors, and in pinned memory. torch is imported only when this is asked for."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import UsageError

_NUMBERS = "biufc"  # The kinds of dtype that torch has too.


def import_torch() -> Any:
    try:
        return import_module("torch")
    except ModuleNotFoundError as error:
        raise UsageError('tensors="torch" needs torch. Install it: pip install torch') from error


def times_as_integers(value: Any) -> Any:
    """View times as int64 in their own unit, since no framework has a type for them."""
    is_time = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM"
    return value.view(np.int64) if is_time else value


def as_tensors(batch: Any, pinned_for: int | None = None) -> Any:
    """Replace each array of numbers with a tensor that shares its memory, and pin it if asked."""
    if type(batch) is dict:
        return {key: as_tensors(value, pinned_for) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        fields = [as_tensors(field, pinned_for) for field in batch]
        return getattr(type(batch), "_make", type(batch))(fields)
    batch = times_as_integers(batch)
    if isinstance(batch, np.ndarray) and batch.dtype.kind in _NUMBERS:
        batch = _as_tensor(batch)
    return batch if pinned_for is None else pinned(pinned_for, batch)


def _as_tensor(array: NDArray[Any]) -> Any:
    torch, owner = import_torch(), array.base
    if isinstance(owner, torch.Tensor) and _is_whole(owner, array):
        return owner  # torch delays reusing pinned memory only for the tensors that it made.
    is_shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_shareable else array.copy())


def _is_whole(tensor: Any, array: NDArray[Any]) -> bool:
    return bool(tensor.numpy().__array_interface__ == array.__array_interface__)


def can_pin() -> bool:
    accelerator = import_torch().accelerator
    return bool(accelerator.is_available() and accelerator.current_accelerator().type != "mps")


def device_to_pin_for() -> int | None:
    """Return the calling thread's accelerator. If there is none, warn as torch does."""
    if can_pin():
        return int(import_torch().accelerator.current_device_index())
    warnings.warn(
        "'pin_memory' argument is set as true but no accelerator that can pin memory is "
        "found, so it won't be used.",
        stacklevel=3,
    )
    return None


def pinned_array(device: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an uninitialised array in pinned memory, so that pinning it later copies nothing."""
    if dtype.kind not in _NUMBERS:
        return np.empty(shape, dtype)
    torch = _on_device(device)
    array: NDArray[Any] = torch.empty(
        shape, dtype=getattr(torch, dtype.name), pin_memory=True
    ).numpy()
    return array


def pinned(device: int, batch: Any) -> Any:
    pin = _on_device(device).utils.data._utils.pin_memory.pin_memory
    return batch if isinstance(batch, type) else pin(batch)


def _on_device(device: int) -> Any:
    torch = import_torch()
    torch.accelerator.set_device_index(device)  # A new thread would otherwise wake device 0.
    return torch
