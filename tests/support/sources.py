"""Small sources, written with Pillow, pyarrow and NumPy alone."""

import hashlib
import io
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

CLASS_NAMES = ["cat", "dog", "fox"]
VOCAB_SIZES = [3, 200, 70_000, 2**31 - 1] * 6 + [5, 40_000_000]
IMAGE_CELL = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def picture(seed, size=(24, 16), mode="RGB", format="JPEG", **save):
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (4, 6, 3), np.uint8))
    buffer = io.BytesIO()
    coarse.resize(size, Image.Resampling.BICUBIC).convert(mode).save(buffer, format, **save)
    return buffer.getvalue()


def image_rows(seed, count=6):
    return [(picture(1000 * seed + row), (seed + row) % 3) for row in range(count)]


def id_of(image):
    return hashlib.sha256(image).hexdigest()[:24]


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def shard(rows, names=CLASS_NAMES, **options):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    schema = pa.schema([("image", IMAGE_CELL), ("label", pa.int64())], metadata)
    cells = [{"image": {"bytes": data}, "label": label} for data, label in rows]
    return parquet(pa.Table.from_pylist(cells, schema), **{"row_group_size": 2, **options})


def table(seed, count=4, **columns):
    """Parquet with `image` and `label`, unless `columns` has others. None leaves a column out."""
    images = [picture(1000 * seed + row) for row in range(count)]
    columns = {"image": images, "label": [row % 2 for row in range(count)]} | columns
    return parquet(pa.table({k: v for k, v in columns.items() if v is not None}), row_group_size=2)


def card(**rows):
    splits = "".join(f"  - name: {name}\n    num_examples: {n}\n" for name, n in rows.items())
    return f"---\ndataset_info:\n  splits:\n{splits}---\n# Pictures\n".encode()


def train_name(number, total=3):
    return f"train-{number:05d}-of-{total:05d}.parquet"


def write_images(folder, seed=0, shards=3, others=("test",)):
    """Return the rows by split."""
    rows = {"train": []}
    for number in range(shards):
        rows["train"] += (part := image_rows(10 * seed + number))
        (folder / train_name(number, shards)).write(shard(part))
    for number, split in enumerate(others):
        rows[split] = image_rows(10 * seed + 9 - number, 3)
        (folder / f"{split}-00000-of-00001.parquet").write(shard(rows[split]))
    return rows


def write_pictures(folder, *names):
    """Another picture under each name. Returns their bytes by name."""
    files = {name: picture(list(name.encode())) for name in names}
    for name, data in files.items():
        (folder / name).write(data)
    return files


def expected_tree(rows_by_split):
    """A row whose bytes are None was rejected, and leaves a gap."""
    tree = {}
    for split, rows in rows_by_split.items():
        seen = Counter()
        for data, label in rows:
            folder = "unlabelled" if label == -1 else f"class_{label:03d}"
            if data is not None:
                tree[f"{split}/{folder}/img_{seen[label]:05d}.jpg"] = data
            seen[label] += 1
    return tree


def criteo_rows(seed, count=200):
    random = np.random.default_rng(seed)
    return {
        "label": (random.random(count) < 0.3).astype("<i4"),
        "dense": (random.geometric(0.01, (count, 13)) - 3).astype("<i4"),
        "category": (random.random((count, 26)) ** 3 * VOCAB_SIZES).astype("<i4"),
    }


def write_split(folder, rows, **changes):
    for name, values in rows.items():
        (folder / f"{name}.bin").write(values.tobytes())
    types = {f"{name}_raw_type": values.dtype.name for name, values in rows.items()}
    metadata = {"vocab_sizes": VOCAB_SIZES, **types, "dense_log": True, **changes}
    (folder / "metadata.json").write_json(metadata)
    return rows


def write_criteo(folder, seed=0, train=200, test=50, **changes):
    counts = {"train": train, "test": test}
    return {
        split: write_split(folder / split, criteo_rows((seed, number), count), **changes)
        for number, (split, count) in enumerate(counts.items())
        if count
    }


WRITERS = {"images": write_images, "criteo": write_criteo}
both_kinds = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)

# A writer, and the options that give each way of storing files.
every_layout = pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_images, {}),
        (write_images, {"layout": "shared"}),
        (write_images, {"layout": "packed"}),
        (write_criteo, {}),
    ],
    ids=["tree", "shared", "packed", "criteo"],
)


image_layouts = pytest.mark.parametrize("layout", ["tree", "shared", "packed"])


def with_bad_images(source):
    rows = write_images(source)
    broken = rows["train"][6:12]
    broken[1], broken[4] = (picture(1)[:-60], broken[1][1]), (None, broken[4][1])
    (source / train_name(1)).write(shard(broken))
    rows["train"][7], rows["train"][10] = (None, broken[1][1]), (None, broken[4][1])
    return rows


def photo(seed, size=(320, 240)):
    """Large enough for the 1/8-scale decode, with detail at several scales."""
    random = np.random.default_rng(seed)
    layers = (
        np.asarray(
            Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize(size, 3), float
        )
        for n in (3, 8, 40)
    )
    return encoded(Image.fromarray((sum(layers) / 3).astype(np.uint8)), quality=90)


def copy_of(data, size=None, format="JPEG", **save):
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return encoded(image.resize(size) if size else image, format, **save)


def encoded(image, format="JPEG", **save):
    buffer = io.BytesIO()
    image.save(buffer, format, **save)
    return buffer.getvalue()
