"""shardmill and its peers, each as a function from a source folder to an output folder."""

import multiprocessing.util
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from measure import CORES


def shardmill_publish(source: Path, output: Path | str, **options: Any) -> int:
    import shardmill

    return sum(shardmill.publish(source, output, prefect=False, **options).rows.values())


def bare_copy(published: Path, output: Path) -> int:
    """Of a dataset's files, flushed to disk as shardmill's are: the disk's own limit."""
    from shardmill.loaders import open_dataset

    shutil.copytree(published, output, copy_function=shutil.copyfile)
    os.sync()
    return len(open_dataset(published))


def example_writer(source: Path, output: Path, part: int = 0, parts: int = 1) -> int:
    """One reused `Example`, fed from lists that NumPy prepares in bulk."""
    import numpy as np
    import tensorflow as tf

    labels = np.memmap(source / "train/label.bin", np.int32, "r")
    dense = np.memmap(source / "train/dense.bin", np.int32, "r").reshape(-1, 13)
    ids = np.memmap(source / "train/category.bin", np.int32, "r").reshape(-1, 26)
    example = tf.train.Example()
    feature = example.features.feature
    dense_values, label_values = (feature[name].float_list.value for name in ("den_fea", "label"))
    id_values = feature["spa_fea"].int64_list.value

    output.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(output / f"train-{part}.tfrecord")) as writer:
        for start in range(4096 * part, len(labels), 4096 * parts):
            chunk = slice(start, start + 4096)
            for dense_row, id_row, label_row in zip(
                np.log(dense[chunk].astype(np.float32) + 3).tolist(),
                ids[chunk].tolist(),
                labels[chunk, None].astype(np.float32).tolist(),
                strict=True,
            ):
                dense_values[:], id_values[:], label_values[:] = dense_row, id_row, label_row
                writer.write(example.SerializeToString())
    return len(labels)


@cache
def _processes() -> ProcessPoolExecutor:
    """Kept from the warm-up, so that their imports are start-up too."""
    pool = ProcessPoolExecutor(
        CORES, multiprocessing.get_context("spawn"), __import__, ["tensorflow"]
    )
    multiprocessing.util.Finalize(pool, pool.shutdown, exitpriority=100)
    return pool


def example_writer_on_all_cores(source: Path, output: Path) -> int:
    jobs = [_processes().submit(example_writer, source, output, n, CORES) for n in range(CORES)]
    return max(job.result() for job in jobs)


def row_by_row_script(source: Path, output: Path) -> int:
    """The usual script: a batch of one row as tensors, and a new `Example` for it."""
    import tensorflow as tf

    from shardmill.loaders.tensorflow import BinaryDataset

    rows = BinaryDataset(*(source / f"train/{n}.bin" for n in ("label", "dense", "category")))
    output.mkdir()
    with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
        for step in range(len(rows)):
            (dense, ids), label = rows[step]
            feature = {
                "den_fea": tf.train.Feature(float_list=tf.train.FloatList(value=dense[0].numpy())),
                "spa_fea": tf.train.Feature(int64_list=tf.train.Int64List(value=ids[0].numpy())),
                "label": tf.train.Feature(float_list=tf.train.FloatList(value=label[0].numpy())),
            }
            example = tf.train.Example(features=tf.train.Features(feature=feature))
            writer.write(example.SerializeToString())
    return len(rows)


def _decoded(source: Path) -> Iterator[tuple[str, Any]]:
    """The usual script's first half: load each shard, and decode every row with OpenCV."""
    import cv2
    import numpy as np
    import pyarrow.parquet as pq

    counts: Counter[int] = Counter()
    for shard in sorted(source.glob("*.parquet")):
        for row in pq.read_table(shard).to_pylist():
            image = cv2.imdecode(np.frombuffer(row["image"]["bytes"], np.uint8), cv2.IMREAD_COLOR)
            yield _next_name(row["label"], counts), image


def _next_name(label: int, counts: Counter[int]) -> str:
    counts[label] += 1
    return f"train/class_{label:03d}/img_{counts[label] - 1:05d}.jpg"


def _with_folder(path: Path) -> str:
    if path.stem == "img_00000":
        path.parent.mkdir(parents=True)
    return str(path)


def reencode_script(source: Path, output: Path) -> int:
    import cv2

    return sum(cv2.imwrite(_with_folder(output / name), image) for name, image in _decoded(source))


def reencode_script_to_s3(source: Path, output: str) -> int:
    import cv2
    import s3fs

    fs, written = s3fs.S3FileSystem(), 0
    for name, image in _decoded(source):
        fs.pipe_file(f"{output}/{name}", cv2.imencode(".jpg", image)[1].tobytes())
        written += 1
    return written


def with_datasets(source: Path, output: Path) -> int:
    """Streaming, which spares it a copy in Arrow."""
    import datasets

    counts: Counter[int] = Counter()
    files = [str(path) for path in sorted(source.glob("*.parquet"))]
    for row in datasets.IterableDataset.from_parquet(files, cache_dir=str(output / "cache")):
        row["image"].convert("RGB").save(_with_folder(output / _next_name(row["label"], counts)))
    return counts.total()
