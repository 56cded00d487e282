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

from shardmill.formats.images import StoredImage, prepare
from shardmill.formats.jpeg import scan_hash
from shardmill.tasks.images.copies import Candidates, Pairs, confirmed
from shardmill.tasks.images.copy_sorts import CONFLICT, EARLIER, REPEAT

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
    layouts(max(arguments.images // 2000, 5))
    for count in (arguments.images // 2000, arguments.images // 500):
        confirming(count)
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


def manifest(stored: list[StoredImage], splits: list[str], labels: list[int]) -> pa.Table:
    return pa.table(
        {
            "split": splits,
            "label": labels,
            "sha256": [hashlib.sha256(image.data).hexdigest() for image in stored],
            "likeness": pa.array([image.perceptual_hash for image in stored], pa.binary(64)),
            "scan_hash": pa.array([scan_hash(image.data) for image in stored], pa.binary(8)),
        }
    )


def leaks(train: list[bytes], test: list[bytes], *, confirm: bool = True) -> Pairs:
    """Return the test rows that are called copies, counted from 0, and their train rows."""
    stored = [prepare(file, decode=True, resize=None) for file in train + test]
    table = manifest(stored, ["train"] * len(train) + ["test"] * len(test), [0] * len(stored))
    found = Candidates(table).pairs(EARLIER)
    if confirm:
        [found] = confirmed([found], table, lambda row: stored[row].data)
    return found._replace(rows=found.rows - len(train))


def accuracy(photos: list[Path]) -> None:
    """Each half of the photos is train in turn. Test has a copy of every photo, in train or not."""
    originals = [path.read_bytes() for path in photos]
    print(f"\n| Copies of {len(originals)} photos | Recall | Precision |\n|---|---:|---:|")
    for name, edit in EDITS.items():
        copies, right, reported = [edited(file, *edit) for file in originals], 0, 0
        for half in (0, 1):
            rows, others, _ = leaks(originals[half::2], copies)
            right += int(np.sum(rows == 2 * others + half))
            reported += len(rows)
        print(f"| {name} | {share(right, len(originals))} | {share(right, reported)} |")


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "none reported"


def layouts(count: int) -> None:
    """Test has as many new pictures as train has, and a smaller JPEG of every fifth in train."""
    from tests.support.drawings import DRAWINGS
    from tests.support.sources import encoded

    print(f"\n| {count:,} in train | False by the hash alone | False copies | Precision | Recall |")
    print("|---|---:|---:|---:|---:|")
    for name, draw in DRAWINGS.items():
        pictures = [encoded(draw(number), "PNG") for number in range(2 * count)]
        train, side = pictures[::2], min(draw(0).size) * 3 // 4
        copies = [edited(file, side, 0, "JPEG", 75) for file in train[::5]]
        cells = []
        for confirm in (False, True):
            rows, others, _ = leaks(train, copies + pictures[1::2], confirm=confirm)
            right = int(np.sum(5 * rows == others))
            cells.append(str(len(rows) - right))
        cells += [share(right, len(rows)), share(right, len(copies))]
        print(f"| {name} | {' | '.join(cells)} |")


def confirming(count: int) -> None:
    """The worst case: every picture is a candidate for a repeat and for a label conflict."""
    from tests.support.drawings import screenshot
    from tests.support.sources import encoded

    files = [encoded(screenshot(number), "PNG") for number in range(count)]
    stored = [prepare(file, decode=True, resize=None) for file in files]
    table = manifest(stored, ["train"] * count, [number % 10 for number in range(count)])
    began = time.perf_counter()
    search = Candidates(table)
    found = confirmed([search.pairs(REPEAT), search.pairs(CONFLICT)], table, files.__getitem__)
    seconds = time.perf_counter() - began
    print(
        f"{count:,} screenshots: {seconds:.1f} s, {sum(len(p.rows) for p in found)} called copies"
    )


def speed(count: int) -> None:
    """Made-up hashes, of which 1% are copies as far off as 95% of resized photos are at most."""
    random, planted = np.random.default_rng(0), count // 100
    hashes = (random.standard_normal((count, 64), np.float32) * 32).clip(-120, 120).astype("i1")
    hashes[-planted:] = hashes[:planted]
    hashes[-planted:, 1:-1] += random.normal(0, 1.6, (planted, 62)).round().astype("i1")
    table = pa.table(
        {
            "split": ["train"] * (count - planted) + ["test"] * planted,
            "label": np.zeros(count, np.int64),
            "sha256": [f"{number:064x}" for number in range(count)],
            "likeness": pa.Array.from_buffers(pa.binary(64), count, [None, pa.py_buffer(hashes)]),
        }
    )
    Candidates(table.slice(0, 10)).pairs(EARLIER)
    began = time.perf_counter()
    found = len(Candidates(table).pairs(EARLIER).rows)
    seconds = time.perf_counter() - began
    print(f"{count:,} hashes: {seconds:.1f} s, and {found:,} of {planted:,} planted copies found")


if __name__ == "__main__":
    main()
