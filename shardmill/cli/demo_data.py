"""Small made-up sources of both kinds, in the layouts that real ones have."""

import json
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_SHAPES = ["circle", "square", "line", "cross"]
_SIDE = 64
_LEAKED = 3  # Test images that are copies from train, for the gate to find.
_VOCAB_SIZES = [10 ** (1 + column % 6) for column in range(26)]


def write_images(folder: Path) -> None:
    random = np.random.default_rng(0)
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": _SHAPES}}
    schema = pa.schema(
        [("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])), ("label", "int64")],
        {"huggingface": json.dumps({"info": {"features": features}})},
    )
    folder.mkdir(parents=True, exist_ok=True)
    leaked: list[tuple[dict[str, bytes], int]] = []
    for split, shards in (("train", 3), ("test", 1)):
        for shard in range(shards):
            labels = random.integers(len(_SHAPES), size=200).tolist()
            images = [{"bytes": _picture(_SHAPES[label], random)} for label in labels]
            leaked = leaked or list(zip(images[:_LEAKED], labels[:_LEAKED], strict=True))
            for row, (image, label) in enumerate(leaked if split == "test" else ()):
                images[row], labels[row] = {"bytes": _recompressed(image["bytes"])}, label
            table = pa.table({"image": images, "label": labels}, schema)
            pq.write_table(table, folder / f"{split}-{shard:05d}-of-{shards:05d}.parquet")


def _picture(shape: str, random: np.random.Generator) -> bytes:
    patches = random.integers(0, 130, (6, 6, 3), np.uint8)
    canvas = cv2.resize(patches, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    colour = random.integers(150, 256, 3).tolist()
    x, y = random.integers(20, _SIDE - 20, 2).tolist()
    reach = int(random.integers(8, 18))
    corners = (x - reach, y - reach), (x + reach, y + reach)
    if shape == "circle":
        cv2.circle(canvas, (x, y), reach, colour, -1)
    elif shape == "square":
        cv2.rectangle(canvas, *corners, colour, -1)
    elif shape == "line":
        cv2.line(canvas, *corners, colour, 3)
    else:
        cv2.drawMarker(canvas, (x, y), colour, cv2.MARKER_CROSS, 2 * reach, 3)
    return cv2.imencode(".jpg", canvas)[1].tobytes()


def _recompressed(jpeg: bytes) -> bytes:
    pixels = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[1].tobytes()


def write_criteo(folder: Path) -> None:
    random = np.random.default_rng(0)
    metadata = {
        "vocab_sizes": _VOCAB_SIZES,
        **{f"{name}_raw_type": "int32" for name in ("label", "dense", "category")},
        "dense_log": True,
    }
    for split, rows in (("train", 100_000), ("test", 10_000)):
        (folder / split).mkdir(parents=True, exist_ok=True)
        dense = random.geometric(0.05, (rows, 13))
        columns = {
            "label": random.random(rows) < np.minimum(dense[:, 0] / 80, 0.9),
            "dense": dense,
            "category": random.random((rows, 26)) ** 4 * _VOCAB_SIZES,
        }
        for name, values in columns.items():
            (folder / split / f"{name}.bin").write_bytes(values.astype("<i4").tobytes())
        (folder / split / "metadata.json").write_text(json.dumps(metadata))
