"""Click logs, and what they should become, worked out in plain Python."""

import math
import random
from functools import cache

import numpy as np
import pyarrow as pa

from shardmill.loaders import open_dataset
from tests.support.sources import parquet

HEADER = ["Label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
HUB_HEADER = [
    "label",
    *(f"integer_feature_{n}" for n in range(1, 14)),
    *(f"categorical_feature_{n}" for n in range(1, 27)),
]


@cache
def _hashed(number):
    return f"{random.Random(number).getrandbits(32):08x}"


def log_rows(seed, count=40):
    """Each row's 40 cells. Days share some ids, and a fifth of the features are empty."""
    chance = random.Random(seed)

    def hex_id(column):
        return _hashed(column * 1000 + chance.randrange(2 + 3 * column))

    return [
        [
            str(chance.randrange(2)),
            *(
                "" if chance.random() < 0.2 else cell
                for cell in (
                    *(str(chance.randrange(-3, 10 ** chance.randrange(1, 6))) for _ in range(13)),
                    *map(hex_id, range(26)),
                )
            ),
        ]
        for _ in range(count)
    ]


def log_text(rows, delimiter="\t", newline="\n"):
    return "".join(delimiter.join(row) + newline for row in rows).encode()


def write_logs(folder, seed=0):
    for name, count in (("train.txt", 40), ("test.txt", 20)):
        (folder / name).write(log_text(log_rows(f"{seed} {name}", count)))


def log_table(rows):
    """With the names and types that Terabyte has on the Hugging Face Hub."""
    columns = [
        pa.array([cell or None for cell in column], pa.string()).cast(
            "int32" if at < 14 else "string"
        )
        for at, column in enumerate(zip(*rows, strict=True))
    ]
    return pa.table(columns, HUB_HEADER)


def write_hub_days(folder, *days):
    """Two Spark parts for each day of February 2015. Returns the rows by day."""
    (folder / "data/_SUCCESS").write(b"")
    for day in days:
        for part, rows in enumerate((log_rows(day)[:25], log_rows(day)[25:])):
            name = f"data/day=2015-02-{day}/part-0000{part}-380da9ca.c000.snappy.parquet"
            (folder / name).write(parquet(log_table(rows)))
    return {day: log_rows(day) for day in days}


def keys_of(rows, modulo=40_000_000):
    return [[int(cell, 16) % modulo if cell else -1 for cell in row[14:]] for row in rows]


def values_of(rows):
    """What `read_clicks` should give."""
    return {
        "label": [int(row[0]) for row in rows],
        "dense": [[int(cell or 0) + 1 for cell in row[1:14]] for row in rows],
        "keys": keys_of(rows),
        "errors": {},
    }


def numbering(*partitions, modulo=40_000_000):
    """For each column, each key's id: a partition's new keys follow the earlier ones, ascending."""
    tables = [{} for _ in range(26)]
    for rows in partitions:
        for table, keys in zip(tables, zip(*keys_of(rows, modulo), strict=True), strict=True):
            for key in sorted(set(keys)):
                table.setdefault(key, len(table))
    return tables


def expected_rows(rows, tables=None, missing=0, add=1, modulo=40_000_000):
    tables = tables or numbering(rows, modulo=modulo)
    return {
        "label": [int(row[0]) for row in rows],
        "dense": [[math.log(int(c or missing) + add + 3) for c in row[1:14]] for row in rows],
        "ids": [
            [t[k] for t, k in zip(tables, keys, strict=True)] for keys in keys_of(rows, modulo)
        ],
    }


def read_rows(dataset, split="train"):
    data = open_dataset(dataset, split)
    features, labels = zip(*data.__getitems__(range(len(data))), strict=True)
    dense, ids = map(np.array, zip(*features, strict=True))
    return {"label": np.ravel(labels), "dense": dense, "ids": ids}


def assert_rows(found, expected):
    np.testing.assert_array_equal(found["label"], expected["label"])
    np.testing.assert_allclose(found["dense"], expected["dense"], rtol=2e-7)
    np.testing.assert_array_equal(found["ids"], expected["ids"])
