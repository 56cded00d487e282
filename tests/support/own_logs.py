"""Click logs with columns of their own, and what they should become, in plain Python."""

import csv
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from shardmill.loaders import open_dataset
from shardmill.store.versions import open_version
from tests.support.sources import parquet

AVAZU = [
    "id",
    "click",
    "hour",
    "C1",
    "banner_pos",
    "site_id",
    "site_domain",
    "site_category",
    "app_id",
    "app_domain",
    "app_category",
    "device_id",
    "device_ip",
    "device_model",
    "device_type",
    "device_conn_type",
    "C14",
    "C15",
    "C16",
    "C17",
    "C18",
    "C19",
    "C20",
    "C21",
]
USERS = {"label": "clicked", "categorical": ["user"]}


def avazu_rows(day, count=300):
    """Made-up rows in Avazu's columns. One site is clicked far more than the others."""
    chance, rows = random.Random(day), []
    for _ in range(count):
        row = {name: str(chance.randrange(-1, 3 + 2 * at)) for at, name in enumerate(AVAZU)}
        row |= {name: f"{chance.randrange(4) * 99_991:08x}" for name in AVAZU[5:14]}
        row |= {"id": str(chance.getrandbits(64)), "hour": f"1410{day:02}{chance.randrange(24):02}"}
        row["device_ip"] = f"{chance.randrange(count):08x}"
        row["click"] = str(int(chance.random() < (0.8 if row["site_id"] == "00000000" else 0.05)))
        rows.append(row)
    return rows


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write_table(place, **columns):
    """A Parquet file. Unless `clicked` is given, every other row is a click."""
    rows = len(next(iter(columns.values())))
    return place.write(parquet(pa.table({"clicked": [n % 2 for n in range(rows)]} | columns)))


def publish_users(source, data, day, users, **options):
    """Publish a day of one categorical column, whose keys are the letters of `users`."""
    write_table(source / f"{day}/part.parquet", user=list(users))
    return shardmill.publish(source / str(day), data, partition=str(day), schema=USERS, **options)


def arrays(dataset, split="train"):
    data = open_dataset(dataset, split)
    features, labels = zip(*data.__getitems__(range(len(data))), strict=True)
    dense, ids = zip(*features, strict=True)
    return [[row.tolist() for row in part] for part in (dense, ids, labels)]


def keys_by_id(data, ref=""):
    """Each vocabulary's keys, read as docs/reference/format.md says."""
    folder = data.at(open_version(f"{data}{ref}").url)
    found = {name: {} for name in (folder / "vocabulary.json").json()["sizes"]}
    for segment in (folder / "vocabulary.json").json()["segments"]:
        keys = iter(pq.read_table(pa.BufferReader((data / segment["path"]).read()))["key"])
        for name, first, count in segment["ranges"]:
            found[name] |= {first + n: next(keys).as_py() for n in range(count)}
    return found


def users_in(data, split="train", ref=""):
    """The published keys of the first id, with . for an empty cell and ? for an unknown key."""
    keys = {0: ".", 1: "?"} | keys_by_id(data, ref)["user"]
    return "".join(keys[ids[0]] for ids in arrays(f"{data}{ref}", split)[1])
