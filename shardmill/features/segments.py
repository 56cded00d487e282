"""Reading the files of a counted vocabulary, and putting their keys in a hash table."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill._threads import one_ahead
from shardmill.features.numbering import seeds_of
from shardmill.formats.hash_table import NO_TAG, HashTable, Ints, Keys
from shardmill.formats.jit import Bytes
from shardmill.storage.base import Storage
from shardmill.store.manifest import decode_table
from shardmill.store.vocabularies import Segment


def read_keys(dataset: Storage, segment: Segment) -> pa.Array:
    """Return the segment's keys in the order of their ids. An erased key is null."""
    return decode_table(segment.read(dataset), ["key"])["key"].combine_chunks()


def ids_in(segment: Segment) -> Ints:
    return np.concatenate([np.arange(r.first_id, r.first_id + r.keys) for r in segment.ranges])


def tagged_keys(
    dataset: Storage, segments: Iterable[Segment], names: Sequence[str]
) -> Iterator[tuple[Keys, Ints]]:
    """Yield each segment's keys and ids. A vocabulary's tag is its place in `names`."""
    by_name = {name: tag for tag, name in enumerate(names)}

    def read(segment: Segment) -> tuple[Keys, Ints]:
        tags = np.array([by_name.get(r.vocabulary, NO_TAG) for r in segment.ranges], np.int32)
        tags = tags.repeat([r.keys for r in segment.ranges])
        return Keys.of(read_keys(dataset, segment), tags), ids_in(segment)

    return one_ahead(map(read, segments))


def load_table(
    dataset: Storage,
    segments: Sequence[Segment],
    names: Sequence[str],
    zeros: Callable[[Sequence[int]], Sequence[Bytes]] | None = None,
) -> HashTable:
    """Return the table from each key of these vocabularies to its id."""
    count = sum(r.keys for segment in segments for r in segment.ranges if r.vocabulary in names)
    table = HashTable.empty(count, sum(segment.table_bytes for segment in segments), zeros)
    for keys, ids in tagged_keys(dataset, segments, names):
        table.add(keys, keys.hashes(seeds_of(names)), ids)
    return table
