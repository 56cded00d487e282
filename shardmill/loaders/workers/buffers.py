"""Reusing the memory of large batches, which spares the kernel from zeroing new pages."""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

_WORTH_REUSING = 2**23
_KEPT_BY_A_THREAD = 4


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.buffers: list[tuple[memoryview, weakref.ref[NDArray[Any]]]] = []


_of_this_thread = _Buffers()


def batch_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an uninitialised array. Memory is reused only once no array or tensor views it."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_REUSING or dtype.hasobject:
        return np.empty(shape, dtype)
    buffers = _of_this_thread.buffers
    free = (
        at for at, (memory, user) in enumerate(buffers) if len(memory) == size and user() is None
    )
    found = next(free, None)
    memory = np.empty(size, np.uint8).data if found is None else buffers.pop(found)[0]
    root = np.frombuffer(memory, dtype)  # Every view of the batch keeps this one alive.
    buffers[:] = [*buffers[1 - _KEPT_BY_A_THREAD :], (memory, weakref.ref(root))]
    return root.reshape(shape)
