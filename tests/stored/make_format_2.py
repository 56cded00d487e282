"""Store what dataset format 2, schema file 1 and saved encoder 1 look like.

    python -m tests.stored.make_format_2 tests/stored/NEW_FOLDER

test_format_2.py states, from these sources, what the folder must hold.
"""

import json
import sys

import fsspec

import shardmill
from shardmill.loaders import Loader, open_dataset, open_encoder
from tests.support import logs, sources
from tests.support.own_logs import write_table
from tests.support.places import Place

SCHEMA = """\
format_version: 1
label: clicked
dense:
  price: {transform: log1p}
categorical:
  user: {}
  friends: {length: 2, vocabulary_of: user}
columns:
  request: {}
"""
CONFIG = """\
format_version: 1
alerts: {reruns: 2, crash_after: 5m}
datasets:
  clicks:
    source: raw/{date}
    destination: clicks
    schedule: "0 2 * * *"
    publish: {schema: schema.yaml, min_count: 2}
    retention: {partitions: 7}
    form_fields: [workers]
"""


def write_day(folder, users):
    rows = range(len(users))
    write_table(
        folder / "part.parquet",
        price=[float(row) for row in rows],
        user=list(users),
        friends=[["a"] * (row % 2) for row in rows],
        request=[f"r{row}" for row in rows],
    )


def make(target):
    # In memory, since a dataset records where its sources were.
    root = Place("memory://stored", fsspec.filesystem("memory"))
    source = root / "sources"
    (target / "serve.yaml").write(CONFIG.encode())
    schema = (target / "schema.yaml").write(SCHEMA.encode())

    for day, users in (("1", "aabc"), ("2", "bdda")):
        write_day(source / day, users)
        shardmill.publish(source / day, root / "clicks", partition=day, schema=schema, min_count=2)
    open_encoder(root / "clicks").save(target / "encoder")

    for day in range(2):
        (source / f"log-{day}/train.txt").write(logs.log_text(logs.log_rows(day, 8)))
        shardmill.publish(source / f"log-{day}", root / "erased", partition=str(day))
    shardmill.drop(root / "erased", "0", erase_keys=True)
    shardmill.vacuum(root / "erased", keep=1, grace="0s")

    pictures = [sources.picture(row) for row in range(8)]
    (source / "packed/train.parquet").write(sources.table(0, 8, score=[*range(10, 18)]))
    shardmill.publish(
        source / "packed", root / "packed", partition="a", layout="packed", columns=["score"]
    )
    shardmill.relabel(root / "packed", {sources.id_of(pictures[0]): 1})
    shardmill.remove(root / "packed", [sources.id_of(pictures[7])])

    images = [sources.picture(0, format="WEBP"), sources.picture(1)]
    tagged = sources.table(0, 2, image=images, label=[[0, 2], [1]], sku=["x-1", "x-2"])
    (source / "tagged/train.parquet").write(tagged)
    shardmill.publish(source / "tagged", root / "tagged", id_column="sku")

    rest, _ = open_dataset(root / "packed", columns=["score"]).holdout(0.3, seed=1)
    loader = Loader(rest, 1, shuffle=True, seed=3)
    scores = [int(batch["score"][0]) for batch in loader]
    loader.set_epoch(0)
    next(iter(loader))
    saved = {"state": loader.state_dict(), "scores_still_to_come": scores[1:]}
    (target / "loader.json").write(json.dumps(saved).encode())

    for path in root.fs.find("/stored"):
        if "/sources/" not in path:
            (target / path.removeprefix("/stored/")).write(root.fs.cat_file(path))


if __name__ == "__main__":
    make(Place(sys.argv[1]))
