"""Messages between a trainer and a worker, with large arrays in shared memory.

The memory is an anonymous file whose descriptor travels over the socket. It has no name, so the
kernel frees it with its last user even after a kill, and the size of /dev/shm does not limit it.
If the system cannot create such a file, the arrays go through the socket.
"""

import ctypes
import io
import mmap
import os
import pickle
import socket
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

_HEADER = struct.Struct("<QQ")  # The pickle's bytes, and the count of arrays.
_WORTH_SHARING = 2**17
_ALIGNMENT = 64
_MAP_FIXED = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)


def pack(message: Any) -> tuple[bytes, list[memoryview]]:
    stream, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(stream, protocol=5, buffer_callback=arrays.append).dump(message)
    return stream.getvalue(), [array.raw() for array in arrays]


def send(connection: socket.socket, packed: tuple[bytes, list[memoryview]]) -> None:
    body, arrays = packed
    sizes = [len(array) for array in arrays]
    shared = _share(arrays) if sum(sizes) >= _WORTH_SHARING else []
    try:
        socket.send_fds(connection, [_HEADER.pack(len(body), len(sizes))], shared)
    finally:
        for descriptor in shared:
            os.close(descriptor)
    connection.sendall(struct.pack(f"<{len(sizes)}Q", *sizes) + body)
    for array in () if shared else arrays:
        connection.sendall(array)


def receive(connection: socket.socket) -> tuple[bytearray, list[Any]]:
    """Read one message, for `unpack`. Raise EOFError if the other side is gone."""
    start, shared, _, _ = socket.recv_fds(connection, _HEADER.size, 1)
    try:
        body_size, count = _HEADER.unpack(start + _read(connection, _HEADER.size - len(start)))
        sizes = struct.unpack(f"<{count}Q", _read(connection, 8 * count))
        body = _read(connection, body_size)
        return body, _map(shared[0], sizes) if shared else [_read(connection, n) for n in sizes]
    finally:
        for descriptor in shared:
            os.close(descriptor)


def unpack(received: tuple[bytearray, list[Any]]) -> Any:
    return pickle.loads(received[0], buffers=received[1])


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def _offsets(sizes: Sequence[int]) -> list[int]:
    offsets = [0]
    for size in sizes:
        offsets.append(offsets[-1] + size + -size % _ALIGNMENT)
    return offsets


def _share(arrays: list[memoryview]) -> list[int]:
    """Return the descriptor of a file that holds the arrays, or [] if none can be created."""
    offsets = _offsets([len(array) for array in arrays])
    with suppress(OSError, AttributeError), open(os.memfd_create("shardmill-batch"), "wb") as file:
        for offset, array in zip(offsets, arrays, strict=False):
            file.seek(offset)
            file.write(array)
        file.truncate(offsets[-1])
        return [os.dup(file.fileno())]
    return []


def _map(descriptor: int, sizes: Sequence[int]) -> list[Any]:
    """Map the file over an anonymous mapping, which Python unmaps with the last array in it.

    Mapping it with Python's mmap would hold a descriptor for each batch that a trainer keeps, and
    unmapping it in a finaliser of ours would swallow a Ctrl-C that came just then.
    """
    offsets = _offsets(sizes)
    memory = memoryview(mmap.mmap(-1, offsets[-1]))
    address = np.frombuffer(memory, np.uint8).ctypes.data
    flags = mmap.MAP_SHARED | _MAP_FIXED | getattr(mmap, "MAP_POPULATE", 0)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(address, len(memory), access, flags, descriptor, 0) != address:
        raise MemoryError("A batch cannot be mapped. Use fewer processes, or keep fewer batches.")
    return [memory[at : at + size] for size, at in zip(sizes, offsets, strict=False)]


class _Pickler(pickle.Pickler):
    """Sends tensors as NumPy arrays, whose bytes can stay out of the pickle."""

    def reducer_override(self, value: Any) -> Any:
        torch, paddle = sys.modules.get("torch"), sys.modules.get("paddle")
        if torch and type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # Sparse, bfloat16, with a gradient, ...
                return _torch_tensor, (value.contiguous().numpy(),)
        if paddle and type(value) is paddle.Tensor:
            return _paddle_tensor, (value.numpy(),)
        return NotImplemented


def _torch_tensor(array: Any) -> Any:
    return __import__("torch").from_numpy(array)


def _paddle_tensor(array: Any) -> Any:
    return __import__("paddle").to_tensor(array)
