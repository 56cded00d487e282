from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from shardmill.formats.hash_table import ABSENT, MAX_VALUE, NO_KEY, HashTable, Keys, records_in

SEEDS = np.array([0, -5])
TAGGED = st.lists(st.tuples(st.none() | st.text("a\0é", max_size=20), st.integers(0, 1)))


def keys_of(pairs):
    cells = pa.array([key for key, _ in pairs], pa.string())
    return Keys.of(cells, np.array([tag for _, tag in pairs], np.int32))


def test_the_hash_is_xxh64_at_every_length():
    texts = ["".join(map(chr, range(33, 33 + n))) for n in range(90)]
    found = keys_of([(text, 1) for text in texts]).hashes(SEEDS).view(np.uint64).tolist()
    assert found == [xxhash.xxh64_intdigest(text.encode(), 2**64 - 5) for text in texts]


@pytest.mark.parametrize("collide", [False, True])
@given(added=TAGGED, asked=TAGGED)
def test_it_counts_as_a_counter_does_even_if_every_hash_is_the_same(collide, added, asked):
    def hashed(pairs):
        keys = keys_of(pairs)
        return keys, keys.hashes(SEEDS) * (not collide)

    table, counts = HashTable.empty(0, 0), Counter(pair for pair in added if pair[0] is not None)
    table.add(*hashed(added), np.ones(len(added), np.int64))
    expected = [NO_KEY if pair[0] is None else counts.get(pair, ABSENT) for pair in asked + added]
    assert table.find(*hashed(asked + added)).tolist() == expected
    keys, values = records_in(table.heap)
    pairs = zip(keys.as_arrow(are_integers=False).to_pylist(), keys.tags.tolist(), strict=True)
    assert dict(zip(pairs, values.tolist(), strict=True)) == counts


def test_a_count_stops_at_the_largest_value():
    table, keys = HashTable.empty(), keys_of([("a", 0)] * 3)
    table.add(keys, keys.hashes(SEEDS), np.full(3, 2**30))
    assert table.find(keys, keys.hashes(SEEDS))[0] == MAX_VALUE
