"""shardmill and its peers, each as a function from a source folder to an output folder."""

from collections import Counter
from pathlib import Path


def shardmill_publish(source: Path, output: Path) -> int:
    import shardmill

    return sum(shardmill.publish(source, output, prefect=False).rows.values())


def example_writer(source: Path, output: Path) -> int:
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

    output.mkdir()
    with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
        for start in range(0, len(labels), 4096):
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


def reencode_script(source: Path, output: Path) -> int:
    """The usual script: load each shard, decode every row with OpenCV, and write it as JPEG."""
    import cv2
    import numpy as np
    import pyarrow.parquet as pq

    counts: Counter[int] = Counter()
    for shard in sorted(source.glob("*.parquet")):
        for row in pq.read_table(shard).to_pylist():
            image = cv2.imdecode(np.frombuffer(row["image"]["bytes"], np.uint8), cv2.IMREAD_COLOR)
            folder = output / "train" / f"class_{row['label']:03d}"
            if not counts[row["label"]]:
                folder.mkdir(parents=True)
            cv2.imwrite(str(folder / f"img_{counts[row['label']]:05d}.jpg"), image)
            counts[row["label"]] += 1
    return counts.total()
