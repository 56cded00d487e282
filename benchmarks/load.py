"""Loading beside its peers: python benchmarks/load.py --photos FOLDER"""

import multiprocessing
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import data
import readers
import s3_server
from measure import CORES, Bench, Case, Measurement, in_new_process, run_parts, timed_batches
from writers import shardmill_publish

Epoch = Callable[[], Iterable[int]]


def images(bench: Bench) -> None:
    if not bench.images:
        return
    source, full, small = (bench.folder / name for name in ("source", "originals", "resized"))
    in_new_process(data.write_photos, bench.photos, source, bench.images, 1, 100)
    in_new_process(shardmill_publish, source, full)
    in_new_process(partial(shardmill_publish, source, small, resize=256))
    if not bench.against:
        in_new_process(readers.prepare_litdata, full)
    loaders = {
        "torch": readers.with_torch,
        "Paddle": readers.with_paddle,
        "Grain": readers.with_grain,
    }
    peers = {
        **{f"{name} with albumentations": partial(read, full) for name, read in loaders.items()},
        "Grain, on threads": partial(readers.with_grain, full, 0),
        "LitData with albumentations": partial(readers.with_litdata, full),
        "tf.data": partial(readers.tf_data_images, full),
        "Decoding alone": partial(readers.decoding_alone, full),
        **{f"{name}, from `--resize 256`": partial(read, small) for name, read in loaders.items()},
    }
    ours = {
        "shardmill": partial(readers.shardmill_images, full),
        "shardmill, in processes": partial(readers.shardmill_images, full, processes=CORES),
        "shardmill, from `--resize 256`": partial(readers.shardmill_images, small),
        "shardmill, `cache_decoded`, second epoch": partial(readers.shardmill_second_epoch, full),
    }
    bench.compare(f"{bench.images:,} augmented photos", cases(ours), cases(peers), [*peers][:4])


def images_from_s3(bench: Bench) -> None:
    if not (count := bench.images // 2):
        return
    source, dataset = bench.folder / "source", f"{s3_server.ROOT}/photos"
    in_new_process(data.write_photos, bench.photos, source, count, 1, 100)
    peers = {"torch over s3fs": partial(readers.with_torch, dataset)}
    cached = partial(readers.shardmill_with_cache_dir, dataset, bench.folder)
    ours = {
        "shardmill": partial(readers.shardmill_images, dataset),
        "shardmill, `cache_dir`, first epoch": partial(cached, epochs_before=0),
        "shardmill, `cache_dir`, second epoch": partial(cached, epochs_before=1),
    }
    with s3_server.s3(bench.folder / "s3"):
        in_new_process(shardmill_publish, source, dataset)
        with s3_server.delayed(0.02):
            bench.compare(f"{count:,} photos from S3, 20 ms away", cases(ours), cases(peers))


def criteo(bench: Bench) -> None:
    if not bench.rows:
        return
    source, dataset = bench.folder / "source", bench.folder / "dataset"
    in_new_process(data.write_criteo, source, bench.rows)
    in_new_process(shardmill_publish, source, dataset)
    data.read_into_page_cache(dataset)
    peers = {
        "tf.data, not shuffling": partial(readers.tf_data, dataset, shuffle=False),
        "tf.data": partial(readers.tf_data, dataset),
        "tf.data, shuffling runs of 32 rows": partial(readers.tf_data, dataset, 32),
    }
    ours = {"shardmill": partial(readers.shardmill_criteo, dataset)}
    bench.compare(f"{bench.rows:,} shuffled Criteo rows", cases(ours), cases(peers))


def cases(epochs: Mapping[str, Epoch]) -> dict[str, Case]:
    return {name: partial(in_new_process, run_once, epoch) for name, epoch in epochs.items()}


def run_once(epoch: Epoch) -> Measurement:
    multiprocessing.set_start_method(None, force=True)  # A trainer's default, not this process's.
    return timed_batches(epoch)


if __name__ == "__main__":
    parts = {"images": images, "s3": images_from_s3, "criteo": criteo}
    run_parts(__doc__, parts, images=6000, rows=10_000_000)
