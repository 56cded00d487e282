"""A hash table from keys of any length to 32-bit values, in two flat arrays that can be mapped.

    slot    the low 32 bits of the hash << 32 | 1 + the record's offset / 8      0 if it is free
    record  value u32 | tag u16 | size u16 | the key's bytes, padded with zeros to a multiple of 8

The records lie one after another in the heap. A tag keeps the keys of several vocabularies apart.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.formats.jit import Bytes, inline, kernel, load32, load64, prefetch, store32, store64
from shardmill.formats.xxh64 import xxh64

Ints = NDArray[np.int64]
Shorts = NDArray[np.int32]

MAX_KEY_BYTES = 2**16 - 1
MAX_VALUE = 2**31 - 1
MARKED = 2**31  # The bit that `mark` sets in a value.
NO_KEY = -1  # The size of an empty cell, and what `find` gives for one.
NO_TAG = -1  # A key with this tag is only hashed, with the seed 0.
ABSENT = -2  # What `find` gives for a key that the table lacks.

_LOW = 2**32 - 1
_AHEAD = 16  # Keys whose slots, and then records, are fetched into the cache before their turn.
_MOST_FULL = 0.7
_FEW_KEYS = 2**23  # Up to this many get twice the slots they need: absent keys are found sooner.
_MAX_HEAP_BYTES = 8 * (_LOW - 1)


class Keys(NamedTuple):
    """Key i is `sizes[i]` bytes of `data`, from `starts[i]` on."""

    data: Bytes
    starts: Ints
    sizes: Shorts
    tags: Shorts

    @classmethod
    def of(cls, cells: pa.Array, tags: Shorts) -> "Keys":
        """View strings or 64-bit integers as keys. An integer's key is its 8 bytes."""
        _, *buffers = cells.buffers()
        data = np.frombuffer(buffers[-1] or b"", np.uint8)
        if cells.type == pa.int64():
            ends = 8 * np.arange(cells.offset, cells.offset + len(cells) + 1)
        else:
            width = 8 if cells.type == pa.large_string() else 4
            ends = np.frombuffer(buffers[0], f"i{width}", len(cells) + 1, width * cells.offset)
        sizes = (ends[1:] - ends[:-1]).astype(np.int32, copy=False)
        if cells.null_count:
            sizes[np.asarray(cells.is_null())] = NO_KEY
        return cls(_read_only(data), ends[:-1].astype(np.int64), sizes, tags)

    def take(self, chosen: Ints | NDArray[np.bool_]) -> "Keys":
        return Keys(self.data, self.starts[chosen], self.sizes[chosen], self.tags[chosen])

    def as_arrow(self, *, are_integers: bool) -> pa.Array:
        ends = np.concatenate([[0], self.sizes.cumsum(dtype=np.int64)])
        data = np.empty(ends[-1], np.uint8)
        _copy_runs(self.data, self.starts, self.sizes, data)
        if are_integers:
            return pa.array(data.view(np.int64))
        return pa.LargeStringArray.from_buffers(len(ends) - 1, *map(pa.py_buffer, (ends, data)))

    def hashes(self, seeds: Ints) -> Ints:
        """Return each key's XXH64, with the seed of its tag."""
        found = np.empty(len(self.starts), np.int64)
        if not _hash_all(*self, seeds, found):
            raise ValueError("A key is too long, or has an unknown tag.")
        return found


def records_in(heap: Bytes) -> tuple[Keys, Ints]:
    """Return the keys and the values of a heap, or of any run of its records."""
    heap, most = _read_only(heap), len(heap) // 8
    starts, values = np.empty(most, np.int64), np.empty(most, np.int64)
    sizes, tags = np.empty(most, np.int32), np.empty(most, np.int32)
    if (count := _walk(heap, starts, sizes, tags, values)) < 0:
        raise ValueError("The last record is cut short.")
    return Keys(heap, starts[:count], sizes[:count], tags[:count]), values[:count]


def record_bytes(sizes: Shorts) -> Shorts:
    return 8 + (sizes + 7 & ~7)


def by_bucket(heap: Bytes, seeds: Ints) -> tuple[Bytes, Ints]:
    """Order a table's records by the top byte of their hashes. Also return the 257 edges."""
    into, edges = np.empty_like(heap), np.zeros(258, np.int64)
    _by_bucket(heap, seeds, np.empty(len(heap) // 8, np.uint8), into, edges)
    return into, edges[:-1]


class HashTable:
    """`find` may run on many threads at once. The others need the table to themselves."""

    def __init__(self, slots: Ints, heap: Bytes, keys: int = 0, used: int = 0) -> None:
        self.slots, self._heap, self.keys, self._used = slots, heap, keys, used

    @classmethod
    def empty(
        cls,
        keys: int = 2**14,
        heap_bytes: int = 2**18,
        zeros: Callable[[Sequence[int]], Sequence[Bytes]] | None = None,
    ) -> "HashTable":
        """Make room for so many keys, in the arrays that `zeros` gives. It grows if it must."""
        sizes = 8 * (int((keys + min(keys, _FEW_KEYS)) / _MOST_FULL) + 2), heap_bytes
        slots, heap = zeros(sizes) if zeros else (np.zeros(size, np.uint8) for size in sizes)
        return cls(slots.view(np.int64), heap)

    @property
    def heap(self) -> Bytes:
        return self._heap[: self._used]

    def clear(self) -> None:
        self.slots.fill(0)
        self.keys = self._used = 0

    def add(self, keys: Keys, hashes: Ints, values: Ints | NDArray[np.bool_]) -> None:
        """Add each value to that of its key, which is 0 at first. Sums stop at `MAX_VALUE`."""
        done = 0
        while True:
            most = int(len(self.slots) * _MOST_FULL)
            state = done, self.keys, self._used, most
            done, self.keys, self._used = _add(
                self.slots, self._heap, *keys, hashes, values, *state
            )
            if done == len(hashes):
                return
            if self.keys == most:
                self.slots, old = (
                    np.zeros(len(self.slots) * (8 if most < 2**19 else 2), np.int64),
                    self.slots,
                )
                _move_slots(old, self.slots)
            elif len(self._heap) < _MAX_HEAP_BYTES:
                heap = np.zeros(min(2 * len(self._heap) + 2**17, _MAX_HEAP_BYTES), np.uint8)
                heap[: self._used] = self.heap
                self._heap = heap
            else:
                raise MemoryError("The keys take over 32 GB.")

    def mark(self, keys: Keys, hashes: Ints) -> None:
        """Set the bit `MARKED` in the values of those of `keys` that the table has."""
        _mark(self.slots, self._heap, *keys, hashes)

    def find(self, keys: Keys, hashes: Ints) -> Ints:
        """Return each key's value, or `NO_KEY` or `ABSENT`."""
        found = np.empty(len(hashes), np.int64)
        _find(_read_only(self.slots), _read_only(self._heap), *keys, hashes, found)
        return found


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile each kernel again for writable arrays, and for mapped ones."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


@kernel
def _hash_all(
    data: Bytes, starts: Ints, sizes: Shorts, tags: Shorts, seeds: Ints, hashes: Ints
) -> bool:
    for key in range(len(starts)):
        if sizes[key] > MAX_KEY_BYTES or tags[key] >= len(seeds):
            return False
        seed = 0 if tags[key] == NO_TAG else seeds[tags[key]]
        hashes[key] = xxh64(data, starts[key], max(sizes[key], 0), seed)
    return True


@kernel
def _copy_runs(data: Bytes, starts: Ints, sizes: Shorts, into: Bytes) -> None:
    at = 0
    for run in range(len(starts)):
        if run + _AHEAD < len(starts):
            prefetch(np.int64(data.ctypes.data) + starts[run + _AHEAD])
        whole = sizes[run] & ~7
        for offset in range(0, whole, 8):
            store64(into, at + offset, load64(data, starts[run] + offset))
        for offset in range(whole, sizes[run]):
            into[at + offset] = data[starts[run] + offset]
        at += sizes[run]


@kernel
def _walk(heap: Bytes, starts: Ints, sizes: Shorts, tags: Shorts, values: Ints) -> int:
    at = count = 0
    while at + 8 <= len(heap):
        head = load32(heap, at + 4)
        values[count], tags[count], sizes[count] = load32(heap, at), head & 0xFFFF, head >> 16
        starts[count] = at + 8
        at += 8 + ((head >> 16) + 7 & ~7)
        count += 1
    return count if at == len(heap) else -1


@kernel
def _by_bucket(heap: Bytes, seeds: Ints, buckets: Bytes, into: Bytes, edges: Ints) -> None:
    # Sizes go two places up, so that each edge ends in its place once the records have moved it on.
    at = count = 0
    while at < len(heap):
        head = load32(heap, at + 4)
        bucket = xxh64(heap, at + 8, head >> 16, seeds[head & 0xFFFF]) >> 56 & 255
        buckets[count], size = bucket, 8 + ((head >> 16) + 7 & ~7)
        edges[bucket + 2] += size
        at, count = at + size, count + 1
    for bucket in range(2, len(edges)):
        edges[bucket] += edges[bucket - 1]
    at = 0
    for record in range(count):
        size, to = 8 + ((load32(heap, at + 4) >> 16) + 7 & ~7), edges[buckets[record] + 1]
        for offset in range(0, size, 8):
            store64(into, to + offset, load64(heap, at + offset))
        edges[buckets[record] + 1] = to + size
        at += size


@inline
def _word(data: Bytes, at: int, left: int) -> int:
    """The next 8 bytes of a key that has `left` to go, padded with zeros."""
    if left >= 8:
        return load64(data, at)
    if at + 8 <= len(data):
        return load64(data, at) & (1 << 8 * left) - 1
    word = 0
    for offset in range(left):
        word |= int(data[at + offset]) << 8 * offset
    return word


@inline
def _home(hashed: int, slots: int) -> int:
    return int(np.int64(np.uint64(hashed & _LOW) * np.uint64(slots) >> np.uint64(32)))


@inline
def _record_of(slot: int) -> int:
    return 8 * ((slot & _LOW) - 1)


@inline
def _fetch_ahead(slots: Ints, heap: Bytes, hashes: Ints, key: int) -> None:
    if key + 2 * _AHEAD < len(hashes):
        prefetch(np.int64(slots.ctypes.data) + 8 * _home(hashes[key + 2 * _AHEAD], len(slots)))
        hashed = hashes[key + _AHEAD]
        at = _home(hashed, len(slots))
        slot = slots[at]
        if (slot >> 32 ^ hashed) & _LOW and at + 1 < len(slots):
            slot = slots[at + 1]
        prefetch(np.int64(heap.ctypes.data) + _record_of(slot))


@inline
def _probe(slots: Ints, heap: Bytes, data: Bytes, start: int, head: int, hashed: int) -> int:
    """Return the key's slot, or the free one that it would take."""
    at, size = _home(hashed, len(slots)), head >> 16
    while slots[at]:
        record = _record_of(slots[at])
        if not (slots[at] >> 32 ^ hashed) & _LOW and load32(heap, record + 4) == head:
            differences = load64(heap, record + 8) ^ _word(data, start, size) if size else 0
            for offset in range(8, size, 8):
                own = _word(data, start + offset, size - offset)
                differences |= load64(heap, record + 8 + offset) ^ own
            if not differences:
                break
        at = at + 1 if at + 1 < len(slots) else 0
    return at


@kernel
def _add(
    slots: Ints,
    heap: Bytes,
    data: Bytes,
    starts: Ints,
    sizes: Shorts,
    tags: Shorts,
    hashes: Ints,
    values: NDArray[Any],
    done: int,
    count: int,
    used: int,
    most: int,
) -> tuple[int, int, int]:
    for key in range(done, len(hashes)):
        _fetch_ahead(slots, heap, hashes, key)
        size = int(sizes[key])
        if size == NO_KEY or tags[key] == NO_TAG or not values[key]:
            continue
        head = size << 16 | tags[key]
        at = _probe(slots, heap, data, starts[key], head, hashes[key])
        if not slots[at]:
            if count == most or used + 8 + (size + 7 & ~7) > len(heap):
                return key, count, used
            slots[at] = hashes[key] << 32 | used // 8 + 1
            store64(heap, used, head << 32)
            for offset in range(0, size, 8):
                store64(heap, used + 8 + offset, _word(data, starts[key] + offset, size - offset))
            count, used = count + 1, used + 8 + (size + 7 & ~7)
        record = _record_of(slots[at])
        store32(heap, record, min(load32(heap, record) + values[key], MAX_VALUE))
    return len(hashes), count, used


@kernel
def _move_slots(old: Ints, slots: Ints) -> None:
    for slot in old:
        if slot:
            at = _home(slot >> 32, len(slots))
            while slots[at]:
                at = at + 1 if at + 1 < len(slots) else 0
            slots[at] = slot


@kernel
def _mark(
    slots: Ints, heap: Bytes, data: Bytes, starts: Ints, sizes: Shorts, tags: Shorts, hashes: Ints
) -> None:
    for key in range(len(hashes)):
        _fetch_ahead(slots, heap, hashes, key)
        if sizes[key] != NO_KEY and tags[key] != NO_TAG:
            head = int(sizes[key]) << 16 | tags[key]
            slot = slots[_probe(slots, heap, data, starts[key], head, hashes[key])]
            if slot:
                store32(heap, _record_of(slot), load32(heap, _record_of(slot)) | MARKED)


@kernel
def _find(
    slots: Ints,
    heap: Bytes,
    data: Bytes,
    starts: Ints,
    sizes: Shorts,
    tags: Shorts,
    hashes: Ints,
    found: Ints,
) -> None:
    for key in range(len(hashes)):
        _fetch_ahead(slots, heap, hashes, key)
        found[key] = NO_KEY if sizes[key] == NO_KEY else ABSENT
        if sizes[key] != NO_KEY and tags[key] != NO_TAG:
            head = int(sizes[key]) << 16 | tags[key]
            slot = slots[_probe(slots, heap, data, starts[key], head, hashes[key])]
            if slot:
                found[key] = load32(heap, _record_of(slot))
