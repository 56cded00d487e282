"""Click rows with carried columns of every dtype."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from shardmill import publish

KEY_OF_ID = {2 + xxhash.xxh64_intdigest(b"%d" % key) % 50: key for key in range(2000)}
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
        "category": random.integers(2, 52, (count, categorical)),
    }


def publish_carried(folder, clicks, carried, **options):
    """Publish the values as `folder / "data"`."""
    dense = {f"d{at}": values for at, values in enumerate(clicks["dense"].T)}
    keys = {f"c{at}": [*map(KEY_OF_ID.get, ids)] for at, ids in enumerate(clicks["category"].T)}
    table = pa.table({"clicked": clicks["label"], **dense, **keys, **carried})
    pq.write_table(table, f"{folder}/train.parquet")
    hashed = {name: {"hash": 50} for name in keys}
    schema = {"label": "clicked", "dense": [*dense], "categorical": hashed, "columns": [*carried]}
    return publish(f"{folder}/train.parquet", f"{folder}/data", schema=schema, **options)
