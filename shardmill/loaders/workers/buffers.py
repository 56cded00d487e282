"""Memory for large batches. Fresh pages must be zeroed by the kernel; used ones need not be."""

import math
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORTH_REUSING = 2**23
_KEPT_BY_A_THREAD = 4


class _Lent(threading.local):
    def __init__(self) -> None:
        self.buffers: list[tuple[memoryview, weakref.ref[NDArray[Any]]]] = []


_lent = _Lent()


def batch_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Uninitialised. A buffer is reused only when no array or tensor looks into it any more."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_REUSING or dtype.hasobject:
        return np.empty(shape, dtype)
    buffers = _lent.buffers
    free = (
        at for at, (memory, user) in enumerate(buffers) if len(memory) == size and user() is None
    )
    found = next(free, None)
    memory = np.empty(size, np.uint8).data if found is None else buffers.pop(found)[0]
    root = np.frombuffer(memory, dtype)  # Every view of the batch keeps this one alive.
    buffers[:] = [*buffers[1 - _KEPT_BY_A_THREAD :], (memory, weakref.ref(root))]
    return root.reshape(shape)
