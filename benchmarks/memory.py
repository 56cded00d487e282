"""The memory of a host's ranks together, on a long manifest: python benchmarks/memory.py

Every row has its own path, hash and id, and a random one of ImageNet-21k's classes. No disk holds
so many files, so the ranks make each image's bytes from its path.
"""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from measure import in_new_process, machine

CLASSES, BATCH, FEW = 21_841, 250, 2000
NAME = re.compile(r"class_(\d+)/img_(\d+)")


def image_at(path: str, jpeg: bytes) -> bytes:
    comment = "-".join(NAME.search(path).groups()).encode()
    return jpeg[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + jpeg[2:]


def publish_long_manifest(folder: Path, images: int) -> bytes:
    """Return the JPEG that every image is made from."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import simplejpeg

    import shardmill
    from shardmill.cli import demo_data
    from shardmill.store.manifest import with_columns
    from shardmill.store.records import sha256

    jpeg = simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))
    demo_data.write_images(folder / "source")
    version = Path(shardmill.publish(folder / "source", folder / "data", prefect=False).path)
    manifest, random = version / "manifest.parquet", np.random.default_rng(0)
    like, counts = pq.read_table(manifest), [0] * CLASSES
    manifest.unlink()
    with pq.ParquetWriter(manifest, like.schema, compression="zstd") as writer:
        for first in range(0, images, 2**17):
            rows = np.arange(first, min(first + 2**17, images))
            labels, names = random.integers(0, CLASSES, len(rows)), []
            for label in labels.tolist():
                names.append(f"train/class_{label:05d}/img_{counts[label]:05d}.jpg")
                counts[label] += 1
            hashes = [sha256(image_at(name, jpeg)) for name in names]
            columns = {
                "path": [f"versions/{version.name}/{name}" for name in names],
                "shard": [f"train-{row // 5000:05d}.parquet" for row in rows.tolist()],
                "id": [text[:24] for text in hashes],
                **{"name": names, "sha256": hashes, "label": labels, "row": rows % 5000},
            }
            piece = with_columns(like.take(np.zeros_like(rows)), pa.table(columns))
            writer.write_table(piece.cast(like.schema))

    def rewrite(path: Path, value: Any) -> str:
        path.unlink()
        path.write_text(json.dumps(value))
        return sha256(path.read_bytes())

    build = json.loads((version / "build.json").read_bytes())
    build["sha256"][manifest.name] = sha256(manifest.read_bytes())
    [record] = (folder / "data/_log").iterdir()
    state = json.loads(record.read_bytes())
    build_hash = rewrite(version / "build.json", build)
    state["versions"][0] |= {"build_sha256": build_hash, "rows": {"train": images}}
    rewrite(record, state)
    return jpeg


def run_rank(folder: Path, jpeg: bytes, rank: int, given: argparse.Namespace, steps: Any) -> None:
    from shardmill.loaders import Loader, open_dataset
    from shardmill.storage.local import LocalStorage

    def read(storage: LocalStorage, key: str, original: Any = LocalStorage.read) -> bytes:
        return image_at(key, jpeg) if key.endswith(".jpg") else original(storage, key)

    data = open_dataset(folder / "data")
    loader = Loader(data, BATCH, shuffle=True, rank=rank, world_size=given.ranks, workers=1)
    loader.state_dict()
    steps.put("opened")
    with patch.object(LocalStorage, "read", read):
        for _ in islice(loader, given.read // BATCH // given.ranks):
            pass
    steps.put("read")
    time.sleep(3600)  # Until every rank is measured.


def measure(folder: Path, jpeg: bytes, given: argparse.Namespace) -> tuple[float, float, float]:
    """Return the seconds to open, and the ranks' most MB while they open and while they read."""
    context = multiprocessing.get_context("spawn")
    steps, seen, began = context.SimpleQueue(), list[str](), time.perf_counter()
    ranks = [
        context.Process(target=run_rank, args=(folder, jpeg, rank, given, steps))
        for rank in range(given.ranks)
    ]
    for rank in ranks:
        rank.start()
    seconds, most = 0.0, {True: 0, False: 0}
    try:
        while seen.count("read") < len(ranks):
            if not all(rank.is_alive() for rank in ranks):
                raise SystemExit("A rank failed.")
            time.sleep(0.1)
            if is_opening := seen.count("opened") < len(ranks):
                seconds = time.perf_counter() - began
            while not steps.empty():
                seen.append(steps.get())
            # The proportional size counts a page once, however many ranks map it.
            total = sum(psutil.Process(rank.pid).memory_full_info().pss for rank in ranks)
            most[is_opening] = max(most[is_opening], total)
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
    return seconds, most[True] / 1e6, (most[False] or total) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2_000_000)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--read", type=int, default=400_000, help="images that the ranks read")
    given = parser.parse_args()
    columns = "Seconds to open | Peak MB while opening | Peak MB while reading"
    print(f"{machine()}\n\n| {given.ranks} ranks together | {columns} |\n|---{'|---:' * 3}|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        for images, runs in {FEW: [""], given.images: [", first run", ", later runs"]}.items():
            folder = Path(scratch, str(images))
            jpeg = in_new_process(publish_long_manifest, folder, images)
            for run in runs:
                cells = " | ".join(f"{cell:,.0f}" for cell in measure(folder, jpeg, given))
                print(f"| {images:,} images{run} | {cells} |", flush=True)
        on_disk = sum(path.stat().st_size for path in Path(scratch).glob("cache/**/*.arrows"))
    print(f"\nThe index takes {on_disk / 1e6:,.0f} MB on disk.")


if __name__ == "__main__":
    main()
