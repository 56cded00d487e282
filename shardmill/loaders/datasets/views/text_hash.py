"""FNV-1a of 64 bits, for each text of an Arrow array. The loader cannot count on xxhash."""

import numpy as np
import pyarrow as pa

from shardmill.formats.jit import Bytes, kernel
from shardmill.loaders.order.permutation import Indices

_BASIS, _PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3  # As int64.


def hash_texts(texts: pa.LargeStringArray) -> Indices:
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    _hash(np.frombuffer(data or b"", np.uint8), edges, hashes := np.empty(len(texts), np.int64))
    return hashes


@kernel
def _hash(data: Bytes, edges: Indices, hashes: Indices) -> None:
    for row in range(len(hashes)):
        word = _BASIS
        for at in range(edges[row], edges[row + 1]):
            word = (word ^ data[at]) * _PRIME
        hashes[row] = word
