"""The "imagenet" training recipe in one kernel.

With a second operation, the same recipe runs on libjpeg, NumPy's generator and OpenCV's resize.
That gives the expected batches.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from shardmill import LoaderError, publish
from shardmill.loaders import (
    Dataset,
    Loader,
    create_transforms,
    mix,
    open_dataset,
    open_image_folder,
)
from tests.support.commands import python
from tests.support.jpegs import noisy_jpeg, varied_jpegs
from tests.support.places import Place
from tests.support.sources import picture, shard

UNUSUAL = [
    picture(0, format="PNG"),
    noisy_jpeg(1, (50, 70), progressive=True),
    noisy_jpeg(2, (400, 300)),  # libjpeg shrinks it.
    noisy_jpeg(3, (300, 6)),  # No drawn box fits.
    noisy_jpeg(4, (1, 1)),
]
FILES = [*UNUSUAL, *varied_jpegs(40)]


def write(root, **options):
    (root / "source/train.parquet").write(shard([(file, n % 3) for n, file in enumerate(FILES)]))
    return publish(root / "source", root / "data", **options).path


@pytest.fixture(scope="module")
def version(_isolated, tmp_path_factory):
    root = Place(str(tmp_path_factory.mktemp("fused")))
    return root / "data", write(root)


def unchanged(sample):
    return sample


def check(source, size=27, form=None, **options):
    recipe = create_transforms(size, recipe="imagenet", **form or {})
    fused = Loader(source, 8, shuffle=True, operations=[recipe], **options)
    one_by_one = Loader(source, 8, shuffle=True, operations=[recipe, unchanged])
    for _ in range(2):
        np.testing.assert_equal(list(fused), list(one_by_one))
    return fused.stats()


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize("size", [15, 16, 27, 64])
def test_every_form_has_the_pixels_of_the_separate_steps(version, size, channels_first, dtype):
    check(open_dataset(version[0]), size, {"channels_first": channels_first, "dtype": dtype})


def test_real_photos_do_too(samples, disk):
    photos = sorted((samples / "photos").iterdir())
    (disk / "source/train.parquet").write(shard([(path.read_bytes(), 0) for path in photos]))
    publish(disk / "source", disk / "data")
    check(open_dataset(disk / "data").select(range(0, 252, 2)), 224, {"dtype": "uint8"})


def test_an_ordinary_jpeg_never_reaches_libjpeg(disk, monkeypatch):
    (disk / "source/train.parquet").write(shard([(noisy_jpeg(n, (60, 50)), 0) for n in range(8)]))
    publish(disk / "source", disk / "data")
    monkeypatch.setattr("simplejpeg.decode_jpeg", None)
    recipe = create_transforms(32, recipe="imagenet")
    [(images, _)] = Loader(open_dataset(disk / "data").balanced(), 8, operations=[recipe])
    assert images.shape == (8, 32, 32, 3)


class Darkened(Dataset):
    """A user's wrapper, which hands `with_decoding` on and then changes the pixels."""

    fingerprint = None

    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def with_decoding(self, decoding):
        return Darkened(self.inner.with_decoding(decoding))

    def read_samples(self, indices):
        return ((image // 2, label) for image, label in self.inner.read_samples(indices))


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("kind", ["columns", "view", "folder", "list", "mixture", "own"])
def test_every_kind_of_dataset_takes_it(version, disk, kind, cached):
    data, folder = open_dataset(version[0]), open_image_folder(f"{version[1]}/train")
    arrays = [(image[::-1], label) for image, label in data.__getitems__(range(9))]
    source = {
        "columns": open_dataset(version[0], columns=["label", "id"]),
        "view": data.holdout(0.5)[0],
        "folder": folder,
        "list": mix([data, arrays], [1, 1]) if cached else arrays,
        "mixture": mix([data, folder], [1, 1]),
        "own": mix([data, Darkened(data)], [1, 1]),
    }[kind]
    check(source, cache_decoded=disk / "cache" if cached else None)


@pytest.mark.parametrize("layout", ["tree", "packed"])
def test_s3_gives_the_same_with_and_without_the_cache(s3, disk, layout):
    write(s3, layout=layout)
    for cache in (None, disk / "cache"):
        check(open_dataset(s3 / "data"), cache_decoded=cache)
    assert check(open_dataset(s3 / "data"), cache_decoded=cache)["decode_seconds"] == 0


def test_a_damaged_cache_is_noticed_and_mended(version, disk):
    data, cache = open_dataset(version[0]), (disk / "cache", "2MB")
    check(data, cache_decoded=cache)
    [file] = Path(disk / "cache").glob("*.bin")
    stored = np.memmap(file, np.uint8)
    stored[20_000:400_000:997] ^= 1
    stored.flush()
    assert check(data, cache_decoded=cache)["decode_seconds"] > 0
    assert check(data, cache_decoded=cache)["decode_seconds"] == 0


@pytest.mark.parametrize("cached", [False, True])
def test_an_altered_file_is_named(disk, cached):
    write(disk)
    data, recipe = open_dataset(disk / "data"), create_transforms(32, recipe="imagenet")
    path = data.origin(11).path
    os.chmod(path, 0o644)
    Place(path).write(FILES[0])
    loader = Loader(data, 8, operations=[recipe], cache_decoded=cached and disk / "cache")
    with pytest.raises(LoaderError, match=r"^Sample 11 .* was altered"):
        list(loader)


def test_a_sample_that_is_no_image_is_named():
    samples = [(np.zeros((9, 9, 3), np.uint8), 0), ("a.jpg", 0)]
    with pytest.raises(LoaderError, match=r"^Sample 1 failed.*put OpenCVLoadImageMap\(\) first"):
        list(Loader(samples, 2, operations=[create_transforms(32, recipe="imagenet")]))


@pytest.mark.parametrize("recipe", ["default", "imagenet", "torchvision"])
@pytest.mark.parametrize("shape", [(0, 9, 3), (9, 0, 3)])
def test_an_image_without_pixels_is_named(recipe, shape):
    samples = [(np.zeros((9, 9, 3), np.uint8), 0), (np.zeros(shape, np.uint8), 0)]
    with pytest.raises(LoaderError, match=r"^Sample 1 failed.*has no pixels"):
        list(Loader(samples, 2, operations=[create_transforms(32, recipe=recipe)]))


@pytest.mark.slow
@pytest.mark.parametrize("cached", [False, True])
def test_worker_processes_give_the_same(version, disk, cached):
    check(open_dataset(version[0]), processes=2, cache_decoded=cached and disk / "cache")


@pytest.mark.slow
def test_it_stays_in_bounds(version, tmp_path):
    code = f"""
from tests.loaders.transforms.test_fused import *
data = open_dataset({str(version[0])!r})
for size, first in ((16, True), (27, False), (27, True)):
    for cache in (None, {str(tmp_path / "cache")!r}):
        check(data, size, dict(channels_first=first), cache_decoded=cache)
"""
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    ran = python(code, env=os.environ | checked, cwd=os.path.dirname(__file__) + "/../../..")
    assert ran.code == 0, ran.err
