"""The batches that a scan parsed are kept for the conversion."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pytest

from shardmill import SourceError, StorageError, publish
from shardmill.tasks.clicks import batch_cache
from shardmill.tasks.clicks.batch_cache import Budget, CachedShard
from shardmill.tasks.clicks.readers import parquet as parquet_reader
from shardmill.tasks.clicks.readers.base import click_batch
from shardmill.tasks.clicks.readers.text_shard import Log
from shardmill.tasks.model.parts import PartSizes
from tests.support.commands import python
from tests.support.logs import assert_rows, expected_rows, log_rows, log_table, log_text, read_rows
from tests.support.sources import parquet

ROWS = log_rows(0, 60)


@dataclass
class Counted:
    """A shard of which every range is the same batches."""

    made: list
    reads: list = field(default_factory=list)

    def batches(self, start, stop):
        self.reads.append(start)
        yield from self.made


@pytest.fixture(autouse=True)
def budget(monkeypatch):
    monkeypatch.setattr(batch_cache, "BUDGET", budget := Budget(10**6))
    return budget


@pytest.fixture(params=["text", "parquet"])
def parses(request, source, inject, monkeypatch):
    """Write a source of several pieces, and return the start of each range that is parsed."""
    inject(sizes=PartSizes(text_bytes=5000, records=20))
    if request.param == "text":
        shard, data = Log, log_text(ROWS)
    else:
        shard, data = parquet_reader._Shard, parquet(log_table(ROWS), row_group_size=20)
    (source / f"train.{'txt' if shard is Log else 'parquet'}").write(data)
    starts, real = [], shard.batches
    monkeypatch.setattr(shard, "batches", lambda s, a, b: starts.append(a) or real(s, a, b))
    return starts


def thousand_bytes():
    return pa.record_batch({"x": np.zeros(125)})


def test_batches_come_back_with_their_values_types_and_metadata():
    edges = [0, 127, 128, -129, 2**15, 2**31 - 1, 2**31, -(2**31) - 1, 2**63 - 1]
    made = [
        click_batch(np.array([x, 0]), np.array([[x, 1], [0, 1]]), np.ones((2, 3), "i4"))
        for x in edges
    ]
    others = {
        "gaps": [1, None, 3],
        "text": ["a", None, "ccc"],
        "struct": [{"n": 1, "s": ["x"]}, None, {"n": None, "s": []}],
        "list": pa.array([[1, 2], None, [3, None]], pa.list_(pa.int64(), 2)),
        "dictionary": pa.array(["a", "b", "a"]).dictionary_encode(),
    }
    mixed = pa.record_batch(others, metadata={"lines": "7"})
    made += [mixed, mixed[1:], mixed[:0], made[3][1:], made[3][:0]]
    shard = CachedShard(inner := Counted(made))
    for read in (shard.batches, shard.batches, shard.last_batches):
        assert all(a.equals(b, check_metadata=True) for a, b in zip(read(0, 1), made, strict=True))
    assert inner.reads == [0]


def test_small_integers_take_little_room(budget):
    shard = CachedShard(Counted([pa.record_batch({"x": np.arange(1000) % 100})]))
    list(shard.batches(0, 1))
    assert budget.used == 1000


def test_a_range_that_does_not_fit_is_parsed_again_and_takes_no_room(budget):
    budget.most_bytes = 5500
    shards = [CachedShard(Counted([thousand_bytes()] * 2)) for _ in range(3)]
    assert max(budget.used for shard in shards for _ in shard.batches(0, 1)) == 5000
    assert budget.used == 4000
    assert [len([*shard.last_batches(0, 1)]) for shard in shards] == [2, 2, 2]
    assert [shard.reads for shard in shards] == [[0], [0], [0, 0]]
    assert budget.used == 0


@pytest.mark.parametrize("broken", ["batches", "last_batches"])
def test_a_pass_that_broke_off_is_followed_by_a_whole_one(budget, broken):
    shard = CachedShard(Counted([thousand_bytes()] * 3))
    if broken == "last_batches":
        list(shard.batches(0, 1))
    next(getattr(shard, broken)(0, 1))
    assert budget.used == 0
    assert len([*shard.last_batches(0, 1)]) == 3


def test_it_pickles_as_the_shard_alone():
    shard = CachedShard(inner := Counted([thousand_bytes()]))
    list(shard.batches(0, 1))
    assert pickle.loads(pickle.dumps(shard)) == inner


@pytest.mark.parametrize(("room", "times"), [(10**6, 1), (0, 2)])
def test_a_publish_parses_once_what_fits(source, data, parses, budget, steps, room, times):
    budget.most_bytes, held = room, []
    steps.before("gate", lambda: held.append(budget.used))
    publish(source, data)
    assert len({*parses}) > 2
    assert sorted(parses) == sorted([*{*parses}] * times)
    assert held == [0]
    assert_rows(read_rows(data), expected_rows(ROWS))


def test_a_dry_run_keeps_nothing(source, data, parses, budget):
    budget.take = None
    assert publish(source, data, dry_run=True).rows == {"train": len(ROWS)}


def test_a_run_that_fails_frees_its_rows(source, data, parses, budget, steps):
    def fail(_):
        assert budget.used
        raise StorageError("The disk is full.")

    steps.before_parts = fail
    with pytest.raises(StorageError) as failure:  # Its traceback holds on to the run.
        publish(source, data)
    assert failure.traceback
    assert budget.used == 0


def test_a_source_that_changes_after_its_scan_fails_the_run(source, data, steps):
    (source / "train.txt").write(log_text(ROWS))
    steps.before("parts", lambda: (source / "train.txt").write(log_text(ROWS[::-1])))
    with pytest.raises(SourceError, match="changed while it was being read"):
        publish(source, data)


def test_a_publish_of_clicks_with_nothing_to_do_imports_nothing_heavy(source, data, parses):
    publish(source, data)
    again = f"assert not shardmill.publish('{source}', '{data}', prefect=False).changed"
    ran = python(f"import shardmill, sys; {again}; print(*sys.modules)")
    assert "shardmill" in ran.out.split(), ran.err
    assert not {"pandas", "numba"} & set(ran.out.split())
