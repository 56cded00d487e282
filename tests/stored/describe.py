"""Descriptions that are taken in the same way of a release and of today's code."""

import dataclasses
import hashlib
import inspect
import json
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("release-*"))
MODULES = ("shardmill", "shardmill.flows", "shardmill.loaders", "shardmill.loaders.grain")
FRAMEWORK_MODULES = tuple(f"shardmill.loaders.{n}" for n in ("paddle", "tensorflow", "torch"))
DEPLOYED_ROOT = "s3://shardmill"  # As in deploy/prefect.yaml.


def recorded(name):
    """Each release's folder, with the content of its JSON file `name`."""
    return [(release, json.loads((release / name).read_bytes())) for release in RELEASES]


def as_json(value):
    return json.dumps(value, indent=1).encode() + b"\n"


def data_files(dataset, result):
    """The SHA-256 of each data file of the version in `result`, by the file's name."""
    return {
        row["name"]: hashlib.sha256((dataset / row["path"]).read()).hexdigest()
        for row in dataset.at(f"{result.path}/manifest.parquet").rows()
    }


def parameters(value):
    """Each parameter's kind and default by name, or None if `value` has no signature."""
    try:
        found = inspect.signature(getattr(value, "fn", value)).parameters  # A flow has its `fn`.
    except (TypeError, ValueError):
        return None
    return {name: f"{p.kind.name}{_default(p.default)}" for name, p in found.items()}


def _default(value):
    if value is inspect.Parameter.empty:
        return ""
    return f"={value!r}" if " at 0x" not in repr(value) else "=<object>"


def fields(cls):
    return [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []


def objects(release):
    """What the public functions and classes give, on the datasets in a release's folder."""
    import shardmill
    from shardmill import loaders

    images = loaders.open_dataset(f"{release}/datasets/numbered-labels")
    tree = f"{release}/datasets/converted/train"
    return {
        "open_dataset of images": images,
        "open_dataset of captions": loaders.open_dataset(f"{release}/datasets/captions"),
        "open_dataset of clicks": loaders.open_dataset(f"{release}/datasets/log"),
        "open_image_folder": loaders.open_image_folder(tree),
        "open_tfrecords": loaders.open_tfrecords(f"{release}/datasets/log/shards"),
        "ImageFolderDataSource": loaders.ImageFolderDataSource(tree),
        "mix": loaders.mix([images, images], [1, 1]),
        "origin": images.origin(0),
        "Loader": loaders.Loader(images, 2),
        "QualityError": shardmill.QualityError("Failed.", checks=[], report=None),
        "StorageError": shardmill.StorageError("Failed."),
    }
