"""Datasets that the tests of views share, each with the values that it was published from."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import publish
from shardmill.loaders import open_dataset
from tests.support.sources import picture, shard


@pytest.fixture(scope="session")
def photos(_isolated, tmp_path_factory):
    """90 images in three partitions. Image i is 24 + i wide, and the classes have 70, 15 and 5."""
    folder = tmp_path_factory.mktemp("photos")
    labels = np.random.default_rng(0).permutation([0] * 70 + [1] * 15 + [2] * 5)
    for number, name in enumerate("abc"):
        rows = [(picture(i, (24 + i, 16)), labels[i]) for i in range(30 * number, 30 * number + 30)]
        (folder / name).mkdir()
        (folder / name / "train.parquet").write_bytes(shard(rows, row_group_size=30))
        publish(folder / name, folder / "data", partition=name)
    return SimpleNamespace(location=folder / "data", labels=labels)


def _publish_days(folder, days, rows):
    random, count = np.random.default_rng(0), days * rows
    values = {"row": np.arange(count), "user": random.integers(0, 500, count)}
    values["label"] = (random.random(count) < 0.05).astype(np.float32)
    values["label"][1000:4000], values["label"][5000:7500] = 0, 1  # Whole blocks of one label.
    values["country"] = np.array(["de", "fr", "né"])[values["user"] % 3]
    table = pa.table(values | {"price": values["row"] % 7, "item": values["user"] % 5})
    schema = {
        "label": "label",
        "dense": ["price"],
        "categorical": {"item": {"hash": 8}},
        "columns": ["row", "user", "country"],
    }
    for day in range(days):
        (source := folder / f"day-{day}").mkdir()
        pq.write_table(table.slice(day * rows, rows), source / "train.parquet")
        publish(source, folder / "data", partition=f"day-{day}", schema=schema)
    return SimpleNamespace(location=folder / "data", **values)


@pytest.fixture(scope="session")
def log(_isolated, tmp_path_factory):
    """Three days of 10,000 rows. Version n has the first n days."""
    return _publish_days(tmp_path_factory.mktemp("log"), 3, 10_000)


@pytest.fixture(scope="session")
def long_log(_isolated, tmp_path_factory):
    """More blocks of 1,024 rows than a process can hold."""
    return _publish_days(tmp_path_factory.mktemp("long-log"), 2, 400_000)


@pytest.fixture
def images(photos):
    return open_dataset(photos.location)


@pytest.fixture
def clicks(log):
    return open_dataset(log.location, columns="row")
