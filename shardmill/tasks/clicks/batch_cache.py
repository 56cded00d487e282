"""Keep the batches that a scan parsed, so that the conversion need not parse them again.

All the shards of a process share one budget of memory. A range that does not fit is parsed again.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from shardmill._threads import usable_memory
from shardmill.tasks.clicks.readers.base import ClickShard


class _Packed(NamedTuple):
    columns: list[pa.Array]
    schema: pa.Schema  # With the reader's own types and metadata.

    def unpack(self) -> pa.RecordBatch:
        columns = (c.cast(field.type) for c, field in zip(self.columns, self.schema, strict=True))
        return pa.record_batch(list(columns), schema=self.schema)


class Budget:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.used = most_bytes, 0
        self._lock = threading.RLock()  # The garbage collector may free a range at any moment.

    def take(self, size: int) -> bool:
        """Return whether there was room. A negative size gives room back."""
        with self._lock:
            if fits := size < 0 or self.used + size <= self.most_bytes:
                self.used += size
        return fits


BUDGET = Budget(min(10**9, usable_memory() // 4))  # 1 GB is about 6 million of Criteo's rows.


class _Range:
    """The batches of one range, which count against the budget for as long as it lives."""

    def __init__(self) -> None:
        self.batches: deque[_Packed] = deque()
        self._budget, self._size = BUDGET, 0

    def add(self, batch: pa.RecordBatch) -> bool:
        """Return whether there was room."""
        columns = [*map(_compact, batch.columns)]
        size = sum(column.get_total_buffer_size() for column in columns)
        if fits := self._budget.take(size):
            self._size += size
            self.batches.append(_Packed(columns, batch.schema))
        return fits

    def __del__(self) -> None:
        self._budget.take(-self._size)


class CachedShard:
    """A shard whose `batches` keeps each range that is read to its end, until `last_batches`.

    In all else it is the shard inside. It pickles as that shard, so another process parses again.
    """

    def __init__(self, inner: ClickShard) -> None:
        self.inner = inner
        self._kept: dict[tuple[int, int], _Range] = {}

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if kept := self._kept.get((start, stop)):
            yield from map(_Packed.unpack, list(kept.batches))
            return
        kept = _Range()
        for batch in self.inner.batches(start, stop):
            if kept and not kept.add(batch):
                kept = None
            yield batch
        if kept:
            self._kept[start, stop] = kept

    def last_batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if (kept := self._kept.pop((start, stop), None)) is None:
            yield from self.inner.batches(start, stop)
        while kept and kept.batches:
            yield kept.batches.popleft().unpack()

    def release(self) -> None:
        self._kept.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return itemgetter(0), ([self.inner],)


class OpenShards:
    """Opens each of a source's shards once, with a cache unless the run converts nothing."""

    def __init__(self, *, will_convert: bool) -> None:
        self._will_convert = will_convert
        self._cached: list[CachedShard] = []

    def opener(self, open_shard: Callable[[], ClickShard]) -> Callable[[], ClickShard]:
        def open_cached() -> ClickShard:
            self._cached.append(shard := CachedShard(open_shard()))
            return cast(ClickShard, shard)

        return cache(open_cached if self._will_convert else open_shard)

    def release(self) -> None:
        for shard in self._cached:
            shard.release()
        if self._cached:
            pa.default_memory_pool().release_unused()


def uncached(shard: Any) -> ClickShard:
    """Return the reader's own shard, for code that asks for its class."""
    return cast(ClickShard, shard.inner if isinstance(shard, CachedShard) else shard)


def _compact(column: pa.Array) -> pa.Array:
    """Copy a column, since a view holds all of a reader's buffer, and narrow its integers."""
    is_list = pa.types.is_fixed_size_list(column.type)
    values = column.flatten() if is_list else column
    if values.type == pa.int64() and len(values) and not (column.null_count or values.null_count):
        numbers = np.asarray(values)
        low, high = numbers.min(), numbers.max()
        for kind in (np.int8, np.int16, np.int32):
            if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max:
                values = values.cast(pa.from_numpy_dtype(kind), safe=False)
                if is_list:
                    return pa.FixedSizeListArray.from_arrays(values, column.type.list_size)
                return values
    return pa.concat_arrays([column])
