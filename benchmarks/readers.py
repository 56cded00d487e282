"""shardmill's loader and its peers. Each reads one shuffled epoch, and gives each batch's size."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from measure import CORES

SIZE, IMAGE_BATCH, CRITEO_BATCH = 224, 64, 8192


def _sizes(batches: Iterable[Any]) -> Iterator[int]:
    return (len(labels) for _, labels in batches)


def image_loader(
    dataset: Path | str, cache_dir: str | None = None, recipe: str = "default", **options: Any
) -> Any:
    from shardmill.loaders import Loader, create_transforms, open_dataset

    operations = [create_transforms(SIZE, recipe=recipe, channels_first=True)]
    return Loader(
        open_dataset(dataset, cache_dir=cache_dir),
        IMAGE_BATCH,
        shuffle=True,
        operations=operations,
        **options,
    )


def shardmill_images(dataset: Path | str, **options: Any) -> Iterator[int]:
    return _sizes(image_loader(dataset, **options))


def shardmill_second_epoch(dataset: Path, epochs: int = 1, **options: Any) -> Iterator[int]:
    """And any more `epochs`. It starts from an empty cache, so the first is in its start-up."""
    with tempfile.TemporaryDirectory(dir=dataset.parent) as folder:
        loader = image_loader(dataset, cache_decoded=folder, **options)
        sum(_sizes(loader))
        for _ in range(epochs):
            yield from _sizes(loader)


def shardmill_with_cache_dir(dataset: str, scratch: Path, *, epochs_before: int) -> Iterator[int]:
    """Starts from an empty cache, so any earlier epochs are in its start-up."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        loader = image_loader(dataset, folder)
        for _ in range(epochs_before):
            sum(_sizes(loader))
        yield from _sizes(loader)


def image_files(dataset: Path | str) -> list[str]:
    if isinstance(dataset, str):
        return [name for name in _s3(os.getpid()).find(dataset) if name.endswith(".jpg")]
    return [str(path) for path in sorted(dataset.glob("versions/*/train/*/*.jpg"))]


def label_of(file: str) -> int:
    return int(file.split("/")[-2].removeprefix("class_"))


@cache
def _s3(process: int) -> Any:
    import s3fs

    return s3fs.S3FileSystem(skip_instance_cache=True, max_concurrency=1)  # Or it sends a HEAD too.


def decoding_alone(dataset: Path) -> Iterator[int]:
    """Reading and decoding with libjpeg-turbo on every core, and nothing else."""
    import simplejpeg

    def decode(files: list[str]) -> int:
        return sum(simplejpeg.decode_jpeg(Path(file).read_bytes()).size > 0 for file in files)

    files = image_files(dataset)
    with ThreadPoolExecutor(CORES) as pool:
        starts = range(0, len(files), IMAGE_BATCH)
        yield from pool.map(decode, (files[at : at + IMAGE_BATCH] for at in starts))


@cache
def _albumentations() -> Any:
    """With OpenCV's own threads off, as albumentations' docs advise for workers."""
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)
    return a.Compose(
        [
            a.Resize(SIZE, SIZE),
            a.HorizontalFlip(p=0.5),
            a.VerticalFlip(p=0.5),
            a.Rotate(limit=30, p=0.5),
            a.ColorJitter(0.2, 0.2, 0.2, 0.05, p=0.5),
            a.RandomResizedCrop((SIZE, SIZE), (0.8, 1.0), (0.75, 1.33), p=0.5),
            a.Normalize(),
        ]
    )


def _augmented(jpeg: bytes) -> Any:
    """Channels last, which spares the peers a transpose."""
    import cv2
    import numpy as np

    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return _albumentations()(image=image)["image"]


class _AugmentedFolder:
    def __init__(self, dataset: Path | str) -> None:
        self.files, self.is_remote = image_files(dataset), isinstance(dataset, str)
        _albumentations()

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        file = self.files[index]
        jpeg = _s3(os.getpid()).cat_file(file) if self.is_remote else Path(file).read_bytes()
        return _augmented(jpeg), label_of(file)


def with_torch(dataset: Path | str) -> Iterator[int]:
    from torch.utils.data import DataLoader

    folder: Any = _AugmentedFolder(dataset)
    start = "spawn" if folder.is_remote else "fork"  # s3fs does not survive a fork.
    return _sizes(
        DataLoader(folder, IMAGE_BATCH, True, num_workers=CORES, multiprocessing_context=start)
    )


def with_paddle(dataset: Path) -> Iterator[int]:
    from paddle.io import DataLoader

    folder = _AugmentedFolder(dataset)
    return _sizes(DataLoader(folder, batch_size=IMAGE_BATCH, shuffle=True, num_workers=CORES))


def with_grain(dataset: Path, workers: int = CORES) -> Iterator[int]:
    import grain.python as grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    folder = _AugmentedFolder(dataset)
    loader = grain.DataLoader(
        data_source=folder,
        sampler=grain.IndexSampler(len(folder), grain.NoSharding(), True, 1, seed=0),
        operations=[grain.Batch(IMAGE_BATCH)],
        worker_count=workers,
        worker_buffer_size=2,
        read_options=grain.ReadOptions(0 if workers else CORES, 0 if workers else 2 * IMAGE_BATCH),
    )
    return _sizes(loader)


def tf_data_images(dataset: Path) -> Iterator[int]:
    """The same steps in TensorFlow's own operations, with the crop and rotation as one warp."""
    import numpy as np
    import tensorflow as tf

    def coin() -> Any:
        return tf.random.uniform([]) < 0.5

    def load(file: Any, label: Any) -> Any:
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), [SIZE, SIZE])
        image = tf.image.random_flip_up_down(tf.image.random_flip_left_right(image))
        turns, crops = coin(), coin()
        if turns or crops:
            angle = tf.random.uniform([], -0.52, 0.52) * float(turns)
            scale = 1 - tf.random.uniform([], 0, 0.1) * float(crops)
            cos, sin, middle = scale * tf.cos(angle), scale * tf.sin(angle), (SIZE - 1) / 2
            warp = [cos, -sin, middle * (1 - cos + sin), sin, cos, middle * (1 - sin - cos), 0, 0]
            image = tf.raw_ops.ImageProjectiveTransformV3(
                images=image[None],
                transforms=[warp],
                output_shape=[SIZE, SIZE],
                fill_value=0.0,
                interpolation="BILINEAR",
            )[0]
        if coin():
            image = tf.image.random_contrast(image * tf.random.uniform([], 0.8, 1.2), 0.8, 1.2)
            image = tf.image.random_hue(tf.image.random_saturation(image, 0.8, 1.2), 0.05)
        return (image - mean) / std, label

    mean, std = np.float32([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]])
    files = image_files(dataset)
    listed = tf.data.Dataset.from_tensor_slices((files, [*map(label_of, files)]))
    loaded = listed.shuffle(len(files)).map(load, CORES, deterministic=False)
    return _sizes(loaded.batch(IMAGE_BATCH).prefetch(2))


def _for_litdata(file: str) -> Any:
    return {"jpeg": Path(file).read_bytes(), "label": label_of(file)}


def _from_litdata(sample: Any) -> Any:
    return _augmented(sample["jpeg"]), sample["label"]


def prepare_litdata(dataset: Path) -> None:
    """Its own chunks, with the JPEGs' bytes as they are."""
    from litdata.streaming import Cache

    chunks = Cache(f"{dataset}-litdata", chunk_bytes="64MB")
    for index, file in enumerate(image_files(dataset)):
        chunks[index] = _for_litdata(file)
    chunks.done()
    chunks.merge()


def with_litdata(dataset: Path) -> Iterator[int]:
    import litdata

    _albumentations()
    data = litdata.StreamingDataset(f"{dataset}-litdata", shuffle=True, transform=_from_litdata)
    return _sizes(litdata.StreamingDataLoader(data, batch_size=IMAGE_BATCH, num_workers=CORES))


def criteo_loader(dataset: Path, **options: Any) -> Any:
    from shardmill.loaders import Loader, open_dataset

    return Loader(open_dataset(dataset), CRITEO_BATCH, shuffle=True, **options)


def shardmill_criteo(dataset: Path) -> Iterator[int]:
    return _sizes(criteo_loader(dataset))


def tf_data(dataset: Path, run_rows: int = 1, *, shuffle: bool = True) -> Iterator[int]:
    """Interleaved files, a shuffle buffer, and parsing by the batch.

    Shuffling runs of several rows, which are then never parted, spares most of the buffer's cost.
    """
    import tensorflow as tf

    features = {
        "den_fea": tf.io.FixedLenFeature([13], tf.float32),
        "spa_fea": tf.io.FixedLenFeature([26], tf.int64),
        "label": tf.io.FixedLenFeature([1], tf.float32),
    }

    def read(file: Any) -> Any:
        rows = tf.data.TFRecordDataset(file, buffer_size=2**23)
        return rows.batch(run_rows, drop_remainder=True) if run_rows > 1 else rows

    def parse(rows: Any) -> Any:
        return tf.io.parse_example(tf.reshape(rows, [-1]), features)

    options = tf.data.Options()
    options.autotune.enabled = False  # On two cores it settles on slower settings than these.
    files = [str(path) for path in dataset.glob("shards/*/*.tfrecord")]
    if shuffle:
        rows = tf.data.Dataset.from_tensor_slices(files).interleave(read, len(files))
        rows = rows.shuffle(100_000 // run_rows)
    else:
        rows = read(files)
    batches = (
        rows.batch(CRITEO_BATCH // run_rows)
        .map(parse, CORES, deterministic=False)
        .prefetch(4)
        .with_options(options)
    )
    return (len(batch["label"]) for batch in batches)
