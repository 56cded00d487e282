"""cache_decoded, and decoding at a reduced scale."""

import errno
import fcntl
import io
import multiprocessing
import os
import random
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from shardmill import UsageError, publish
from shardmill.loaders import (
    AlbumentationsTransform,
    ImageFolderDataSource,
    Loader,
    OpenCVLoadImageMap,
    PILoadImageMap,
    create_transforms,
    mix,
    open_dataset,
    open_image_folder,
)
from shardmill.loaders.cache.decoded import DecodedCache
from tests.support.caches import compete, hits
from tests.support.places import Place
from tests.support.sources import photo, picture, shard

ROWS = [(photo(row, (70 + 23 * row, 300 - 9 * row)), row % 3) for row in range(23)]
ROWS.append((picture(0, format="PNG"), 0))
RECIPES = {
    "default": {},
    "default, evaluating": {"is_training": False},
    "imagenet": {"recipe": "imagenet"},
    "imagenet, evaluating": {"recipe": "imagenet", "is_training": False},
}


@pytest.fixture(scope="module")
def version(_isolated, tmp_path_factory):
    root = Place(str(tmp_path_factory.mktemp("decoding")))
    (root / "source/train.parquet").write(shard(ROWS))
    return root / "data", publish(root / "source", root / "data").path


def epochs(source, operations, count=2, **options):
    loader = Loader(source, 5, shuffle=True, operations=operations, **options)
    batches = [(x.tobytes(), y.tolist()) for _ in range(count) for x, y in loader]
    return batches, loader.stats()["decode_seconds"] > 0


def disk_bytes(folder):
    return sum(path.stat().st_blocks * 512 for path in Path(folder).iterdir())


@pytest.mark.parametrize("recipe", RECIPES)
def test_batches_are_the_same_with_it_off_on_full_or_partly_full(version, disk, recipe):
    data, operations = open_dataset(version[0]), [create_transforms(48, **RECIPES[recipe])]
    expected, _ = epochs(data, operations)
    assert epochs(data, operations, cache_decoded=disk / "all") == (expected, True)
    assert epochs(data, operations, cache_decoded=disk / "all") == (expected, False)
    for _ in range(2):
        assert epochs(data, operations, cache_decoded=(disk / "some", "98304")) == (expected, True)
    assert 0 < disk_bytes(disk / "some") <= 98304


@pytest.mark.parametrize(
    "kind", ["folder", "OpenCV", "Pillow", "wrapped", "mixture", "own operation", "processes"]
)
def test_every_way_of_reading_images_can_keep_them(version, disk, kind):
    def darken_in_place(sample):
        sample[0][:] //= 2
        return sample[0][:16, :16], sample[1]

    data, tree, augment = open_dataset(version[0]), f"{version[1]}/train", create_transforms(32)
    source, operations = {
        "folder": (open_image_folder(tree), [augment]),
        "OpenCV": (ImageFolderDataSource(tree), [OpenCVLoadImageMap(), augment]),
        "Pillow": (ImageFolderDataSource(tree), [PILoadImageMap(), augment]),
        "wrapped": (data, [AlbumentationsTransform(augment)]),
        "mixture": (mix([data, open_image_folder(tree)], [1, 1]), [augment]),
        "own operation": (data, [darken_in_place]),
        "processes": (data, [augment]),
    }[kind]
    expected, _ = epochs(source, operations)
    options = {"cache_decoded": disk / "cache", "processes": 2 * (kind == "processes")}
    assert epochs(source, operations, **options) == (expected, True)
    assert epochs(source, operations, **options) == (expected, False)


def test_it_is_keyed_by_content_and_settings(version, source, data, disk):
    def decodes(location, size=32):
        return epochs(
            open_dataset(location), [create_transforms(size)], 1, cache_decoded=disk / "c"
        )[1]

    (source / "train.parquet").write(shard(ROWS[::-2]))
    publish(source, data)
    assert [decodes(version[0]), decodes(data), decodes(data, 33), decodes(data)] == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("by_path", [False, True])
def test_a_file_that_changed_is_decoded_again(disk, by_path):
    def first(**options):
        source = (ImageFolderDataSource if by_path else open_image_folder)(disk / "tree")
        return epochs(source, [OpenCVLoadImageMap()] * by_path, 1, **options)[0]

    for seed in (0, 1):
        (disk / "tree/cat/a.bmp").write(picture(seed, format="BMP"))
        assert first(cache_decoded=disk / "cache") == first()


def test_ranks_share_it_and_fetch_nothing_from_s3_that_it_holds(version, s3, proxy, disk):
    (s3 / "data").copy_from(version[0])
    data, options = open_dataset(s3 / "data"), {"cache_decoded": disk / "cache"}
    for rank in (0, 1):
        epochs(data, [create_transforms(32)], 1, rank=rank, world_size=2, **options)
    proxy.requests.clear()
    assert not epochs(data, [create_transforms(32)], seed=1, **options)[1]
    assert proxy.requests == []


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_cache_costs_only_decoding(version, disk, seed):
    data, operations = open_dataset(version[0]), [create_transforms(32)]
    options = {"cache_decoded": (disk / "cache", 2**18)}
    expected, _ = epochs(data, operations, **options)
    [file], generator = Path(disk / "cache").glob("*.bin"), random.Random(seed)
    with file.open("rb+") as opened:
        for _ in range(10 * 4 ** (seed % 4)):
            opened.seek(generator.randrange(80_000 if seed % 2 else 1200))
            opened.write(generator.choice([bytes(40), generator.randbytes(9)]))
    assert epochs(data, operations, **options)[0] == expected
    assert epochs(data, operations, **options)[0] == expected


def test_data_that_does_not_fit_keeps_its_share_and_other_data_gives_way(tmp_path):
    for numbers in (range(400), range(1000, 1400)):  # About half of either fits.
        cache = DecodedCache(tmp_path, 10**6)
        found = [hits(cache, random.Random(n).sample(numbers, 400)) for n in range(3)]
        assert found[0] == 0
        assert min(found[1:]) > 180
    assert disk_bytes(tmp_path) <= 10**6 + 4096


def test_processes_that_evict_each_others_images_never_get_wrong_ones(tmp_path):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert all(pool.starmap(compete, [(tmp_path, 100 * n) for n in range(3)]))


def test_a_file_of_another_limit_goes_once_nobody_uses_it(tmp_path):
    first = DecodedCache(tmp_path, 2**17)
    DecodedCache(tmp_path, 2**18)
    assert len(list(tmp_path.glob("*.bin"))) == 2
    del first
    DecodedCache(tmp_path, 2**18)
    assert len(list(tmp_path.glob("*.bin"))) == 1


def test_a_full_disk_warns_once_and_training_goes_on(version, disk, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    data, operations = open_dataset(version[0]), [create_transforms(32)]
    loader = Loader(
        data, 5, shuffle=True, operations=operations, cache_decoded=disk / "c", workers=1
    )
    monkeypatch.setattr("os.pwrite", full)
    assert [(x.tobytes(), y.tolist()) for x, y in loader] == epochs(data, operations, 1)[0]
    assert caplog.text.count("No space left") == 1


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("s3://bucket/cache", "a local folder"),
        (5, "limited to 5 bytes"),
        (-1, "The limit of cache_decoded"),
        (("folder", "lots"), "The limit of cache_decoded"),
        ("/dev/null/cache", "Give a writable folder"),
    ],
)
def test_a_wrong_value_is_explained(version, asked, message):
    with pytest.raises(UsageError, match=message):
        Loader(open_dataset(version[0]), cache_decoded=asked)


def test_it_is_refused_where_nothing_is_decoded(published):
    for other in (open_dataset(published("criteo").location), range(5)):
        with pytest.raises(UsageError, match="no decoding to keep"):
            Loader(other, cache_decoded=True)


def test_true_keeps_it_in_the_users_cache_folder(version, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    epochs(open_dataset(version[0]), [create_transforms(8)], 1, cache_decoded=True)
    assert len(list(tmp_path.glob("shardmill/decoded/*.bin"))) == 1


@pytest.fixture(scope="module")
def one_photo(_isolated, tmp_path_factory):
    root, large = Place(str(tmp_path_factory.mktemp("photo"))), photo(0, (437, 301))
    (root / "source/train.parquet").write(shard([(large, 0)]))
    return large, root / "data", publish(root / "source", root / "data").path


@pytest.mark.parametrize(("size", "factor"), [(151, 1), (150, 2), (75, 4), (37, 8), (10, 8)])
@pytest.mark.parametrize("kind", ["published", "folder"])
def test_a_large_photo_is_decoded_no_smaller_than_the_output(one_photo, size, factor, kind):
    large, data, path = one_photo
    opened = open_dataset(data) if kind == "published" else open_image_folder(f"{path}/train")
    evaluate = create_transforms(size, is_training=False)
    [([found], _)] = Loader(opened, operations=[evaluate])

    by_pillow = Image.open(io.BytesIO(large))
    by_pillow.draft("RGB", (437 // factor, 301 // factor))
    assert by_pillow.height == -(-301 // factor)
    expected = evaluate(image=cv2.resize(np.asarray(by_pillow), (size, size)))["image"]
    np.testing.assert_array_equal(found, expected)
    assert opened[0][0].shape == (301, 437, 3)


def test_the_last_step_gives_the_same_in_a_batch_as_alone(version):
    data, operations = open_dataset(version[0]), [create_transforms(32, channels_first=True)]
    listed = Loader(
        data, 24, operations=operations, collate_fn=lambda s: np.stack([x for x, _ in s])
    )
    [(images, _)], [alone] = Loader(data, 24, operations=operations), listed
    np.testing.assert_array_equal(images, alone)


@pytest.mark.parametrize("level", [1, 127, 128, 255])
def test_a_lost_page_of_a_flat_image_is_noticed(tmp_path, level):
    cache, key = DecodedCache(tmp_path, 2**20), bytes(range(16))
    cache.put(key, np.full((64, 64, 3), level, np.uint8))
    assert (cache.get(key) == level).all()
    with next(tmp_path.glob("*.bin")).open("rb+") as file:
        file.seek(8192)
        file.write(bytes(4096))
    assert cache.get(key) is None


def test_a_process_that_keeps_the_lock_stops_nobody(version, tmp_path):
    data, operations = open_dataset(version[0]), [create_transforms(16)]
    with (tmp_path / "shardmill-decoded.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert epochs(data, operations, cache_decoded=tmp_path, timeout=60) == epochs(
            data, operations
        )


def test_no_operation_of_the_users_is_passed_over(version, tmp_path):
    augment, data = create_transforms(16), open_dataset(version[0])

    class Doubled(type(augment)):
        def random_map(self, sample, rng):
            image, label = super().random_map((sample[0][:40, :40], sample[1]), rng)
            return 2 * image, label

    class Wrapped:
        def __getattr__(self, name):
            return getattr(augment, name)

        def random_map(self, sample, rng):
            image, label = augment.random_map((sample[0][:40, :40], sample[1]), rng)
            return 2 * image, label

    steps = [lambda s: (s[0][:40, :40], s[1]), augment, lambda s: (2 * s[0], s[1])]
    expected, _ = epochs(data, steps)
    for operations in (iter(steps), [Doubled(16, True, "default", False)], [Wrapped()]):
        assert epochs(data, operations, cache_decoded=tmp_path)[0] == expected
