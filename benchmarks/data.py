"""Benchmark sources: real photos repeated, and Criteo rows shaped like Terabyte's."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CLASSES = 100

# Criteo Terabyte's, with ids taken modulo 40 million.
VOCAB_SIZES = [
    *(39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10),
    *(2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36),
]


def photo_files(folder: Path) -> list[Path]:
    found = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not found:
        raise SystemExit(f"{folder} holds no JPEG files. Give --photos a folder of real photos.")
    return found


def shrunk(photos: Path, scratch: Path) -> Path:
    """Return a folder of the photos at the size that img2dataset stores by default.

    Their copies stay distinct, whereas `--resize` makes copies equal, and a cache keeps one.
    """
    from PIL import Image, ImageOps

    (folder := scratch / "shrunk").mkdir()
    for number, path in enumerate(photo_files(photos)):
        image = ImageOps.cover(Image.open(path).convert("RGB"), (256, 256))
        image.save(folder / f"{number}.jpg", quality=95)
    return folder


def write_photos(photos: Path, folder: Path, count: int, shards: int, group_rows: int) -> None:
    originals = [path.read_bytes() for path in photo_files(photos)]
    names = [f"class {label}" for label in range(CLASSES)]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    schema = pa.schema(
        [("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])), ("label", "int64")],
        {"huggingface": json.dumps({"info": {"features": features}})},
    )
    folder.mkdir(parents=True)
    for shard, rows in enumerate(np.array_split(np.arange(count), shards)):
        images = [
            {"bytes": _numbered(originals[row % len(originals)], row)} for row in rows.tolist()
        ]
        table = pa.table({"image": images, "label": rows % CLASSES}, schema)
        path = folder / f"train-{shard:05d}-of-{shards:05d}.parquet"
        pq.write_table(table, path, row_group_size=group_rows)


def _numbered(jpeg: bytes, number: int) -> bytes:
    """A comment makes each copy distinct, or Parquet's dictionary would store it once."""
    return jpeg[:2] + b"\xff\xfe\x00\x0a" + number.to_bytes(8) + jpeg[2:]


def write_criteo(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    split = folder / "train"
    split.mkdir(parents=True)
    for start in range(0, rows, 500_000):
        count = min(500_000, rows - start)
        columns = {
            "label": random.random(count) < 0.033,
            "dense": np.exp(random.standard_normal((count, 13), np.float32) * 2 + 2),
            # Log-uniform: a few ids are common and most are rare.
            "category": np.exp(random.random((count, 26)) * np.log(VOCAB_SIZES)) - 1,
        }
        for name, values in columns.items():
            with (split / f"{name}.bin").open("ab") as file:
                file.write(values.astype("<i4").tobytes())
    metadata = {
        "vocab_sizes": VOCAB_SIZES,
        **{f"{name}_raw_type": "int32" for name in ("label", "dense", "category")},
        "dense_log": True,
    }
    (split / "metadata.json").write_text(json.dumps(metadata))


def read_into_page_cache(dataset: Path) -> None:
    """Publishing may leave a dataset's large files out of the cache."""
    for part in dataset.glob("shards/*/*"):
        part.read_bytes()
