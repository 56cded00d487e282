"""Store what format 1 looks like: python -m tests.stored.make tests/stored/NEW_FOLDER

What each sample should be is noted from the sources, not from shardmill's reading of them.
"""

import hashlib
import io
import json
import sys

import fsspec
import numpy as np
import pyarrow as pa
from PIL import Image

import shardmill
from shardmill.loaders import Loader, open_dataset
from tests.support import logs, sources
from tests.support.places import Place

CONFIG = """\
format_version: 1
datasets:
  clicks:
    source: raw/{date}
    destination: clicks
    schedule: "0 2 * * *"
    arrival: {marker: _SUCCESS, retries: 3}
    publish: {max_rejected: 1%, silence: notes}
    retention: {keep: 2, grace: 7d}
"""


def noted(rows):
    return [
        [hashlib.sha256(data).hexdigest(), Image.open(io.BytesIO(data)).size, target]
        for data, target in rows
    ]


def make(target):
    # In memory, since a dataset records where its sources were.
    root, expected = Place("memory://stored", fsspec.filesystem("memory")), {}
    source = root / "sources"

    for name, layout in (("tree", "tree"), ("shared", "shared")):
        rows = sources.image_rows(0, 3)
        (source / f"{name}/train.parquet").write(sources.shard([*rows, (b"junk", 0)]))
        (source / f"{name}/test.parquet").write(
            sources.shard(rows[:1] + sources.image_rows(3)[1:3])
        )
        shardmill.publish(source / name, root / name, partition="a", layout=layout, max_rejected=1)
        expected[name] = noted(rows)

    captions = [(sources.picture(row), text) for row, text in enumerate(["A cat", "é <b>", ""])]
    table = pa.table(list(zip(*captions, strict=True)), names=["image", "text"])
    (source / "captions/train.parquet").write(sources.parquet(table))
    shardmill.publish(source / "captions", root / "captions", partition="a")
    expected["captions"] = noted(captions)

    days = [logs.log_rows(day, 8) for day in range(2)]
    for name, rows in zip("ab", days, strict=True):
        (source / f"{name}/train.txt").write(logs.log_text(rows))
        shardmill.publish(source / name, root / "criteo", partition=name, modulo=1000)
    shardmill.tag(root / "criteo@2", "both")
    shardmill.rollback(root / "criteo@1")
    clicks = logs.expected_rows(days[0], logs.numbering(days[0], modulo=1000), modulo=1000)
    expected["criteo"] = {key: np.asarray(values).tolist() for key, values in clicks.items()}

    (source / "plain" / sources.train_name(0, 2)).write(sources.shard(sources.image_rows(0, 3)))
    shardmill.convert_parquet_to_imagenet_folder(source / "plain", root / "plain", 0, 0)

    states = {}
    for name in ("tree", "criteo"):
        loader = Loader(open_dataset(root / name), 1, shuffle=True, seed=3)
        order = [int(loader.indices(step)[0]) for step in range(len(loader))]
        next(iter(loader))
        states[name] = {"state": loader.state_dict(), "still_to_come": order[1:]}

    for path in root.fs.find("/stored"):
        if "/sources/" not in path:
            (target / path.removeprefix("/stored/")).write(root.fs.cat_file(path))
    (target / "expected.json").write(json.dumps({"train": expected, "loaders": states}).encode())
    (target / "serve.yaml").write(CONFIG.encode())


if __name__ == "__main__":
    make(Place(sys.argv[1]))
