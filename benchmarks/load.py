"""Loading beside its peers: python benchmarks/load.py --photos FOLDER"""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import data
import readers
import s3_server
from measure import (
    CORES,
    Measurement,
    in_new_process,
    interleaved,
    parse_arguments,
    print_comparison,
    timed_batches,
)
from writers import shardmill_publish

Epoch = Callable[[], Iterable[int]]


def main() -> None:
    parts = {"images": images, "s3": images_from_s3, "criteo": criteo}
    arguments = parse_arguments(__doc__, images=6000, rows=10_000_000, parts=list(parts))
    for name in arguments.only:
        size = arguments.rows if name == "criteo" else arguments.photos and arguments.images
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            if size:
                parts[name](Path(scratch), arguments.photos, size, arguments.repeats)


def images(folder: Path, photos: Path, count: int, repeats: int) -> None:
    source, full, small = (folder / name for name in ("source", "originals", "resized"))
    in_new_process(data.write_photos, photos, source, count, 1, 100)
    in_new_process(shardmill_publish, source, full)
    in_new_process(partial(shardmill_publish, source, small, resize=256))
    in_new_process(readers.prepare_litdata, full)
    peers = {
        "torch": readers.with_torch,
        "Paddle": readers.with_paddle,
        "Grain": readers.with_grain,
    }
    cases = {
        **{f"{name} with albumentations": partial(read, full) for name, read in peers.items()},
        "Grain, on threads": partial(readers.with_grain, full, 0),
        "LitData with albumentations": partial(readers.with_litdata, full),
        "tf.data": partial(readers.tf_data_images, full),
        "Decoding alone": partial(readers.decoding_alone, full),
        "shardmill": partial(readers.shardmill_images, full),
        "shardmill, in processes": partial(readers.shardmill_images, full, processes=CORES),
        **{f"{name}, from `--resize 256`": partial(read, small) for name, read in peers.items()},
        "shardmill, from `--resize 256`": partial(readers.shardmill_images, small),
        "shardmill, `cache_decoded`, second epoch": partial(readers.shardmill_second_epoch, full),
    }
    compare(f"{count:,} augmented photos", cases, repeats, list(cases)[:4])


def images_from_s3(folder: Path, photos: Path, count: int, repeats: int) -> None:
    count, dataset = count // 2, f"{s3_server.ROOT}/photos"
    in_new_process(data.write_photos, photos, folder / "source", count, 1, 100)
    with s3_server.s3(folder / "s3"):
        in_new_process(shardmill_publish, folder / "source", dataset)
        cases = {
            "torch over s3fs": partial(readers.with_torch, dataset),
            "shardmill": partial(readers.shardmill_images, dataset),
        }
        with s3_server.delayed(0.02):
            compare(f"{count:,} photos from S3, 20 ms away", cases, repeats)


def criteo(folder: Path, _: Path, rows: int, repeats: int) -> None:
    in_new_process(data.write_criteo, folder / "source", rows)
    in_new_process(shardmill_publish, folder / "source", dataset := folder / "dataset")
    for part in dataset.glob("shards/*/*"):  # Publishing leaves them out of the page cache.
        part.read_bytes()
    cases = {
        "tf.data": partial(readers.tf_data, dataset),
        "tf.data, shuffling runs of 32 rows": partial(readers.tf_data, dataset, 32),
        "shardmill": partial(readers.shardmill_criteo, dataset),
    }
    compare(f"{rows:,} shuffled Criteo rows", cases, repeats)


def compare(
    title: str, cases: Mapping[str, Epoch], repeats: int, peers: Sequence[str] = ()
) -> None:
    runs = {name: partial(in_new_process, run_once, epoch) for name, epoch in cases.items()}
    print_comparison(title, interleaved(runs, repeats), peers)


def run_once(epoch: Epoch) -> Measurement:
    multiprocessing.set_start_method(None, force=True)  # A trainer's default, not this process's.
    return timed_batches(epoch)


if __name__ == "__main__":
    main()
