"""Packs beside a tree, WebDataset and LitData: python benchmarks/packed.py --photos FOLDER"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import data
import numpy as np
import publish
import readers
import s3_server
from measure import (
    CORES,
    Bench,
    Measurement,
    in_new_process,
    interleaved,
    print_comparison,
    run_parts,
    timed,
)
from writers import shardmill_publish

publish_packs = partial(shardmill_publish, layout="packed")


def publishing(bench: Bench) -> None:
    if not (count := bench.images // 3):
        return
    jobs = {"A tree": (shardmill_publish, "all"), "Packs": (publish_packs, "all")}
    sources = {"photos": bench.photos, "photos of 256 px": data.shrunk(bench.photos, bench.folder)}
    with s3_server.s3(bench.folder / "s3"):
        for number, (name, photos) in enumerate(sources.items()):
            own = replace(bench, folder=bench.folder / str(number))
            own.folder.mkdir()
            publish.write_photos(photos, own.folder, count)
            own.compare(f"{count:,} {name} to S3", publish.cases(own, jobs, s3_server.ROOT))


def loading(bench: Bench) -> None:
    """Each time is a whole shuffled epoch, with the wait for its first batch."""
    if not (count := bench.images):
        return
    source, local, remote = bench.folder / "source", bench.folder / "packs", s3_server.ROOT
    in_new_process(data.write_photos, bench.photos, source, count, -(-count // 1000), 100)
    in_new_process(publish_packs, source, local)
    in_new_process(write_litdata, source, bench.folder / "litdata")
    data.read_into_page_cache(local)
    ours = partial(readers.shardmill_images, f"{remote}/packs")
    repeated = {"shardmill, from disk": partial(readers.shardmill_images, local), "shardmill": ours}
    once = {
        "shardmill, in processes": partial(ours, processes=CORES),
        "WebDataset": partial(with_webdataset, f"{remote}/packs"),
        "LitData": partial(with_litdata, f"{remote}/litdata", bench.folder),
    }
    requests: dict[str, int] = {}

    def run(name: str, counter: Any) -> Measurement:
        before = counter.value
        measured = in_new_process(run_once, (repeated | once)[name], name)
        assert measured.rows == count, f"{name} gave {measured.rows:,} of {count:,} photos."
        requests[name] = counter.value - before
        return measured

    with s3_server.s3(bench.folder / "s3"):
        for name in ("packs", "litdata"):
            in_new_process(upload, bench.folder / name, f"{remote}/{name}")
        with s3_server.delayed(0.02) as counter:
            results = interleaved({n: partial(run, n, counter) for n in repeated}, bench.repeats)
            results |= interleaved({name: partial(run, name, counter) for name in once}, 1)
    print_comparison(f"{count:,} augmented photos from S3, 20 ms away", results)
    rates = (f"{name} {count / number:,.1f}" for name, number in requests.items() if number)
    print(f"\nImages a request: {'; '.join(rates)}. The last {len(once)} rows ran once.")


def run_once(epoch: Callable[[], Iterable[int]], name: str) -> Measurement:
    multiprocessing.set_start_method(None, force=True)  # A trainer's default, not this process's.
    return timed(partial(warm_up, name), lambda: sum(epoch()))


def warm_up(name: str) -> None:
    """Import libraries and load kernels, which a long epoch would not notice."""
    if not name.startswith("shardmill"):
        for module in (name.lower(), "torch", "boto3"):
            import_module(module)
        readers._albumentations()
        return
    from shardmill.loaders import create_transforms
    from shardmill.loaders.order.shuffle import Blocks, Order
    from shardmill.storage.locations import open_storage

    import_module("shardmill.loaders.datasets.published.images")
    create_transforms(readers.SIZE, channels_first=True)
    Order(1000, True, 0, 1, Blocks(1, np.array([1000]))).indices(0, np.arange(1))
    if "disk" not in name:
        open_storage(s3_server.ROOT).stat("ready")


def upload(folder: Path, url: str) -> None:
    from shardmill.storage.locations import open_storage

    for path in folder.rglob("*"):
        if path.is_file():
            open_storage(url).write(str(path.relative_to(folder)), path.read_bytes())


def write_litdata(source: Path, folder: Path) -> None:
    import pyarrow.parquet as pq
    from litdata.streaming import Cache

    chunks = Cache(str(folder), chunk_bytes="64MB")
    rows = (row for path in sorted(source.iterdir()) for row in pq.read_table(path).to_pylist())
    for index, row in enumerate(rows):
        chunks[index] = {"jpeg": row["image"]["bytes"], "label": row["label"]}
    chunks.done()
    chunks.merge()


def with_litdata(url: str, scratch: Path) -> Iterator[int]:
    import litdata

    # Its fastest downloads go through obstore, and it has no argument for a server without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        chunks = litdata.StreamingDataset(
            url,
            cache_dir=cache,
            shuffle=True,
            transform=readers._from_litdata,
            storage_options={"endpoint_url": os.environ["AWS_ENDPOINT_URL"]},
        )
        loader = litdata.StreamingDataLoader(
            chunks, batch_size=readers.IMAGE_BATCH, num_workers=CORES
        )
        yield from (len(labels) for _, labels in loader)


def with_webdataset(url: str) -> Iterator[int]:
    """The packs are WebDataset's own format. It streams each through curl."""
    import boto3
    import webdataset
    from botocore.config import Config

    client = boto3.client("s3", config=Config(signature_version="s3v4"))
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    listed = client.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/shards/")["Contents"]
    tars = [
        client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": item["Key"]})
        for item in listed
    ]
    batches = (
        webdataset.WebDataset(tars, shardshuffle=len(tars), empty_check=False)
        .shuffle(1000)
        .map(lambda sample: (readers._augmented(sample["jpg"]), int(sample["cls"])))
        .batched(readers.IMAGE_BATCH)
    )
    loader = webdataset.WebLoader(batches, batch_size=None, num_workers=CORES)
    return (len(labels) for _, labels in loader)


def mixing(_: Bench) -> None:
    """ImageNet-1k's 1,281 images a class, sorted by class. Only the order is needed."""
    from shardmill.loaders.datasets.published.packs import blocks_for
    from shardmill.loaders.order.shuffle import Order

    images, runs = 1_281_000, (1, 10, 100)
    shuffles = {"Uniform": None} | {
        f"Packs of {size} kB images": blocks_for(images, images * size * 1000) for size in (110, 25)
    }
    columns = " | ".join(f"In {run} batch{'es' * (run > 1)}" for run in runs)
    print(f"\n| Classes, of 1,000 | Global batch | {columns} |\n|---{'|---:' * 4}|")
    for batch in (64, 256, 1024):
        for name, blocks in shuffles.items():
            labels = Order(images, True, 0, batch, blocks).indices(0, np.arange(images)) // 1281
            cells = " | ".join(f"{mean_classes(labels, batch * run):,.0f}" for run in runs)
            print(f"| {name} | {batch:,} | {cells} |")


def mean_classes(labels: Any, rows: int) -> float:
    groups = np.sort(labels[: len(labels) // rows * rows].reshape(-1, rows))
    return float(1 + np.count_nonzero(np.diff(groups), axis=1).mean())


if __name__ == "__main__":
    parts = {"mixing": mixing, "publishing": publishing, "loading": loading}
    run_parts(__doc__, parts, images=8000)
