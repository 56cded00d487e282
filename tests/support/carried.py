"""Click rows with carried columns of every dtype, and a reader that gives them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill import publish
from shardmill.store.schema import Column, Schema
from shardmill.tasks.clicks.kind import Clicks
from shardmill.tasks.clicks.readers.base import ClickReader, ClickShard, click_batch
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.model.reader import Claim, one_shard_per_file
from shardmill.tasks.pipeline.injection import injecting

DTYPES = {
    "row": "int64",
    "request": "text",
    "user": "uint64",
    "weight": "float32",
    "price": "float64",
    "is new": "bool",
    "time": "timestamp",
    "price_float64_bits": "text",  # The name that price's second feature would take.
}


def carried_values(count):
    random = np.random.default_rng(0)
    values = {
        "row": np.arange(count),
        "request": [f"r{row}" + "é" * (row % 7 == 6) for row in range(count)],
        "user": random.integers(0, 2**64, count, np.uint64),
        "weight": random.random(count, np.float32),
        "price": random.normal(size=count),
        "is new": random.random(count) < 0.5,
        "time": random.integers(0, 2**61, count).view("datetime64[ns]"),
        "price_float64_bits": ["x" * (row % 200) for row in range(count)],
    }
    values["weight"][1], values["time"][1] = np.nan, np.datetime64("NaT")
    values["price"][1:3] = np.nan, 1e300
    return values


def click_values(count, dense=2, categorical=3):
    random = np.random.default_rng(1)
    return {
        "label": random.integers(0, 2, count).astype(np.float32),
        "dense": random.random((count, dense), np.float32),
        "category": random.integers(0, 50, (count, categorical)),
    }


def _arrow(values):
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":  # Or NaT would become null.
        return pa.array(values.view(np.int64)).view(pa.timestamp("ns"))
    return pa.array(values)


@dataclass
class _Shard(ClickShard):
    source_file: tuple = ()
    schema: Schema = None
    rules: Rules = None
    batch: pa.RecordBatch = None

    def ranges(self):
        return [(0, len(self.batch))]

    def batches(self, start, stop):
        return (self.batch.slice(at, 700) for at in range(start, stop, 700))

    def reads(self, start, stop):
        return 0, 0


@dataclass
class _Reader(ClickReader):
    schema: Schema
    batch: pa.RecordBatch
    name = description = "given rows"

    def claim(self, listing, options):
        return Claim(list(listing.files))

    def shards(self, listing, keys, options, sizes):
        rules = Rules(dense_log=False, hotness_per_table=self.schema.lengths("categorical"))
        return one_shard_per_file(
            listing,
            keys,
            lambda file: _Shard((listing.storage, file), self.schema, rules, self.batch),
        )


def publish_carried(folder, clicks, carried, dtypes=DTYPES, **options):
    """Publish the values as `folder / "data"`."""
    columns = [
        Column(name="clicked", role="label"),
        *(Column(name=f"d{at}", role="dense") for at in range(clicks["dense"].shape[1])),
        *(Column(name=f"c{at}", role="categorical") for at in range(clicks["category"].shape[1])),
        *(Column(name=name, role="carried", dtype=dtypes[name]) for name in carried),
    ]
    more = {}
    if carried:
        more["carried"] = pa.StructArray.from_arrays([*map(_arrow, carried.values())], [*carried])
    batch = click_batch(clicks["label"], clicks["dense"], clicks["category"], **more)
    with open(f"{folder}/train.rows", "w") as file:
        file.write("rows")
    with injecting(kinds=[Clicks([_Reader(Schema(columns=columns), batch)])]):
        return publish(f"{folder}/train.rows", f"{folder}/data", **options)
