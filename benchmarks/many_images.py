"""The memory that publishing many images takes: python benchmarks/many_images.py [--scale N]."""

import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import Bench, in_new_process, run_parts
from PIL import Image

import shardmill
from shardmill.loaders import open_dataset

IMAGES, SHARD_IMAGES, CLASSES, FOLDERS = 1_000_000, 10_000, 21_841, 200


def write_shard(folder: Path, number: int, *, loose: bool) -> None:
    """Small JPEGs that all differ, named and labelled as ImageNet-21k's are."""
    random = np.random.default_rng(number)
    labels, cells = random.integers(0, CLASSES, SHARD_IMAGES), []
    for row, label in enumerate(labels):
        encoded = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (16, 16), np.uint8)).save(encoded, "JPEG")
        cells.append({"bytes": encoded.getvalue(), "path": f"n{label:08d}_{number}_{row}.JPEG"})
    if loose:
        for label, cell in zip(labels, cells, strict=True):
            (home := folder / f"train/n{label % FOLDERS:08d}").mkdir(parents=True, exist_ok=True)
            (home / cell["path"]).write_bytes(cell["bytes"])
        return
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": cells, "label": labels})
    pq.write_table(table, folder / f"train-{number:05d}.parquet", row_group_size=100)


def memory(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def peaks(job: Callable[[], object]) -> tuple[int, int, float]:
    """Return the peak resident bytes, the peak of those that no file backs, and the seconds."""
    anonymous, began = [0], time.perf_counter()

    def watch() -> None:
        while True:
            anonymous[0] = max(anonymous[0], memory("RssAnon"))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    job()
    return memory("VmHWM"), anonymous[0], time.perf_counter() - began


def publish(source: Path, dataset: Path, layout: str) -> None:
    options = {"layout": layout, "prefect": False}
    options |= {} if (source / "train").exists() else {"num_classes": CLASSES}
    shardmill.publish(source, dataset, partition=source.name, **options)


def first_id(dataset: Path) -> str:
    return open_dataset(dataset).table["id"][0].as_py()


def many_images(bench: Bench, layout: str, *, loose: bool = False) -> None:
    shards, folder, data = (
        round(IMAGES * bench.scale / SHARD_IMAGES),
        bench.folder,
        bench.folder / "data",
    )
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(write_shard, folder / "a", loose=loose), range(shards)))
    write_shard(folder / "b", shards, loose=loose)

    def measure(name: str, job: Callable[[], object]) -> None:
        resident, anonymous, seconds = in_new_process(peaks, job)
        print(
            f"| {name} | {seconds:.0f} | {resident / 1e6:,.0f} | {anonymous / 1e6:,.0f} |",
            flush=True,
        )

    title = f"{shards * SHARD_IMAGES:,} {'loose files' if loose else 'images'}, {layout}"
    print(f"\n| {title} | Seconds | Peak MB | Peak MB that no file backs |\n|---|---:|---:|---:|")
    measure("Publish", partial(publish, folder / "a", data, layout))
    measure("Publish with nothing to do", partial(publish, folder / "a", data, layout))
    measure("Add a partition", partial(publish, folder / "b", data, layout))
    measure("Remove an image", partial(shardmill.remove, data, [in_new_process(first_id, data)]))


if __name__ == "__main__":
    parts = {name: partial(many_images, layout=name) for name in ("tree", "packed")}
    run_parts(__doc__, parts | {"folders": partial(many_images, layout="packed", loose=True)})
