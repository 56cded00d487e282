"""Finding copies, how well and how fast: python benchmarks/duplicates.py --photos FOLDER"""

import hashlib
import io
import time
from pathlib import Path

import data
import numpy as np
import pyarrow as pa
from measure import parse_arguments
from PIL import Image

from shardmill.formats.images import prepare
from shardmill.tasks.images.duplicates import Copies, find_duplicates

# The shorter side or the square's, the share cut from each edge, the format and the quality.
EDITS = {
    "JPEG quality 90": (None, 0, "JPEG", 90),
    "JPEG quality 30": (None, 0, "JPEG", 30),
    "JPEG quality 10": (None, 0, "JPEG", 10),
    "WebP quality 75": (None, 0, "WEBP", 75),
    "Shorter side 256": (256, 0, "JPEG", 75),
    "Shorter side 128, PNG": (128, 0, "PNG", 0),
    "Shorter side 64": (64, 0, "JPEG", 75),
    "Shorter side 700": (700, 0, "JPEG", 75),
    "Squashed to 224 x 224": ((224, 224), 0, "JPEG", 75),
    "Squashed to 32 x 32": ((32, 32), 0, "JPEG", 75),
    "2% cut from each edge": (None, 0.02, "JPEG", 90),
}


def main() -> None:
    arguments = parse_arguments(__doc__, images=1_000_000, rows=0)
    if arguments.photos:
        accuracy(data.photo_files(arguments.photos))
    for count in (arguments.images // 10, arguments.images):
        speed(count)


def edited(original: bytes, side: int | tuple | None, cut: float, form: str, quality: int) -> bytes:
    image = Image.open(io.BytesIO(original)).convert("RGB")
    x, y = (round(length * cut) for length in image.size)
    image = image.crop((x, y, image.width - x, image.height - y))
    if isinstance(side, int):
        side = tuple(round(length * side / min(image.size)) for length in image.size)
    encoded = io.BytesIO()
    (image.resize(side) if side else image).save(encoded, form, quality=quality)
    return encoded.getvalue()


def table(train: list[bytes], test: list[bytes]) -> pa.Table:
    hashes = [prepare(file, decode=True, resize=None).perceptual_hash for file in train + test]
    return pa.table(
        {
            "split": ["train"] * len(train) + ["test"] * len(test),
            "label": [0] * len(hashes),
            "sha256": [hashlib.sha256(file).hexdigest() for file in train + test],
            "likeness": pa.array(hashes, pa.binary(64)),
        }
    )


def accuracy(photos: list[Path]) -> None:
    """Each half of the photos is train in turn. Test has a copy of every photo, in train or not."""
    originals = [path.read_bytes() for path in photos]
    print(f"\n| Copies of {len(originals)} photos | Recall | Precision |\n|---|---:|---:|")
    for name, edit in EDITS.items():
        copies, right, reported = [edited(file, *edit) for file in originals], 0, 0
        for half in (0, 1):
            train = originals[half::2]
            rows, others, _ = Copies(table(train, copies)).leaks()
            right += int(np.sum(rows - len(train) == 2 * others + half))
            reported += len(rows)
        print(f"| {name} | {right / len(originals):.1%} | {right / max(reported, 1):.1%} |")


def speed(count: int) -> None:
    """Made-up hashes, of which 1% are copies as far off as 95% of resized photos are at most."""
    random, planted = np.random.default_rng(0), count // 100
    hashes = (random.standard_normal((count, 64), np.float32) * 32).clip(-120, 120).astype("i1")
    hashes[-planted:] = hashes[:planted]
    hashes[-planted:, 1:-1] += random.normal(0, 1.6, (planted, 62)).round().astype("i1")
    manifest = pa.table(
        {
            "split": ["train"] * (count - planted) + ["test"] * planted,
            "label": np.zeros(count, np.int64),
            "sha256": [f"{number:064x}" for number in range(count)],
            "name": [f"{number}.jpg" for number in range(count)],
            "likeness": pa.Array.from_buffers(pa.binary(64), count, [None, pa.py_buffer(hashes)]),
        }
    )
    find_duplicates(manifest.slice(0, 10))
    began = time.perf_counter()
    found = len(find_duplicates(manifest))
    seconds = time.perf_counter() - began
    print(f"{count:,} hashes: {seconds:.1f} s, and {found:,} of {planted:,} planted copies found")


if __name__ == "__main__":
    main()
