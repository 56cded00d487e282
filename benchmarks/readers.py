"""shardmill's loader and its peers. Each reads one shuffled epoch, and returns the rows it saw."""

import os
from pathlib import Path
from typing import Any

SIZE, IMAGE_BATCH, CRITEO_BATCH = 224, 64, 8192
CORES = os.cpu_count() or 1


def shardmill_images(dataset: Path, processes: int = 0) -> int:
    from shardmill.loaders import Loader, create_transforms, open_dataset

    loader = Loader(
        open_dataset(dataset),
        IMAGE_BATCH,
        shuffle=True,
        operations=[create_transforms(SIZE, channels_first=True)],
        processes=processes,
    )
    return sum(len(labels) for _, labels in loader)


def shardmill_images_in_processes(dataset: Path) -> int:
    return shardmill_images(dataset, CORES)


class _AlbumentationsFolder:
    def __init__(self, dataset: Path) -> None:
        import albumentations as a

        self.files = sorted(dataset.glob("versions/*/train/*/*.jpg"))
        self.transforms = a.Compose(
            [
                a.Resize(SIZE, SIZE),
                a.HorizontalFlip(p=0.5),
                a.VerticalFlip(p=0.5),
                a.Rotate(limit=30, p=0.5),
                a.ColorJitter(0.2, 0.2, 0.2, 0.05, p=0.5),
                a.RandomResizedCrop((SIZE, SIZE), (0.8, 1.0), (0.75, 1.33), p=0.5),
                a.Normalize(),
                a.ToTensorV2(),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        import cv2

        image = cv2.imread(str(self.files[index]), cv2.IMREAD_COLOR_RGB)
        return self.transforms(image=image)["image"], int(self.files[index].parent.name[6:])


def torch_with_albumentations(dataset: Path) -> int:
    """A worker for each core, with OpenCV's own threads off, as albumentations' docs advise."""
    import cv2
    from torch.utils.data import DataLoader

    cv2.setNumThreads(0)
    folder: Any = _AlbumentationsFolder(dataset)
    loader = DataLoader(
        folder, IMAGE_BATCH, True, num_workers=CORES, multiprocessing_context="fork"
    )
    return sum(len(labels) for _, labels in loader)


def shardmill_criteo(dataset: Path) -> int:
    from shardmill.loaders import Loader, open_dataset

    return sum(
        len(labels) for _, labels in Loader(open_dataset(dataset), CRITEO_BATCH, shuffle=True)
    )


def tf_data(dataset: Path) -> int:
    """The usual recipe: interleaved files, a shuffle buffer of rows, and parsing by the batch."""
    return _tf_data(dataset, 1)


def tf_data_in_runs(dataset: Path) -> int:
    """Shuffling runs of 32 rows, which are then never parted, spares most of the buffer's cost."""
    return _tf_data(dataset, 32)


def _tf_data(dataset: Path, run_rows: int) -> int:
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
    batches = (
        tf.data.Dataset.from_tensor_slices(files)
        .interleave(read, len(files))
        .shuffle(100_000 // run_rows)
        .batch(CRITEO_BATCH // run_rows)
        .map(parse, CORES, deterministic=False)
        .prefetch(4)
        .with_options(options)
    )
    return sum(len(batch["label"]) for batch in batches)
