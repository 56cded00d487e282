"""Beside torchvision and timm themselves. Pixel differences are in levels of 255."""

import io
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from PIL import Image

from shardmill.loaders import Loader, create_transforms, open_image_folder
from tests.support.sources import picture
from tests.support.vision import LIBRARIES, import_torchvision

pytestmark = pytest.mark.slow

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIZES = [(500, 375), (333, 500), (97, 211), (256, 257), (259, 256), (1201, 1603)]


@pytest.fixture(scope="module")
def with_torchvision():
    """Call a function in a process that has torchvision."""
    if not LIBRARIES.is_dir():
        pytest.skip("needs torchvision, which `make test` installs")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), import_torchvision) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noise, in which any difference of filter or of offset shows."""
    root = tmp_path_factory.mktemp("noise")
    (root / "class").mkdir()
    for number, (width, height) in enumerate(SIZES):
        noise = np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(noise).save(root / f"class/{number}.jpg")
    return root


def their_evaluation(root, size, resize_size, interpolation):
    from torchvision import datasets
    from torchvision import transforms as t

    resize = t.Resize(resize_size, t.InterpolationMode(interpolation))
    steps = t.Compose([resize, t.CenterCrop(size), t.ToTensor(), t.Normalize(MEAN, STD)])
    return np.stack([image for image, _ in datasets.ImageFolder(root, steps)])


def our_evaluation(root, size, **options):
    cache_decoded = options.pop("cache_decoded", None)
    steps = create_transforms(
        size, is_training=False, recipe="torchvision", channels_first=True, **options
    )
    data = open_image_folder(root)
    [(images, _)] = Loader(data, len(data), operations=[steps], cache_decoded=cache_decoded)
    return images


def levels_apart(ours, theirs):
    return np.abs(ours - theirs) * np.reshape(STD, (3, 1, 1)) * 255


@pytest.mark.parametrize(
    ("size", "resize_size", "interpolation"),
    [(224, 256, "bilinear"), (224, 235, "bicubic"), (63, 63, "bilinear"), (64, 75, "bilinear")],
)
def test_evaluation_is_torchvisions(with_torchvision, folder, size, resize_size, interpolation):
    theirs = with_torchvision(their_evaluation, folder, size, resize_size, interpolation)
    options = {"resize_size": resize_size, "interpolation": interpolation}
    for _ in ("filling the cache that every case shares", "reading it"):
        ours = our_evaluation(folder, size, cache_decoded=(folder.parent / "c", "20MB"), **options)
        assert levels_apart(ours, theirs).max() < 0.01


def test_evaluation_of_real_photos_is_torchvisions(with_torchvision, samples, tmp_path):
    (tmp_path / "class").mkdir()
    for photo in sorted((samples / "photos").iterdir())[::5]:
        (tmp_path / "class" / photo.name).symlink_to(photo)
    theirs = with_torchvision(their_evaluation, tmp_path, 224, 256, "bilinear")
    assert levels_apart(our_evaluation(tmp_path, 224), theirs).mean() < 0.01


def pipelines():
    import timm.data
    import torch
    from torchvision import models
    from torchvision import transforms as t
    from torchvision.transforms import v2

    steps = [t.Resize(40), t.CenterCrop(32), t.ToTensor(), t.Normalize(MEAN, STD)]
    in_v2 = [v2.Resize(40), v2.CenterCrop(32), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return {
        "Compose": [t.Compose(steps)],
        "one by one": steps,
        "ToPILImage first": [t.Compose([t.ToPILImage(), *steps])],
        "v2": [v2.Compose(in_v2)],
        "a model's own": [models.ResNet18_Weights.DEFAULT.transforms()],
        "timm": [timm.data.create_transform(32)],
    }


def as_operations_and_by_hand(root, name):
    from torchvision import datasets
    from torchvision import transforms as t

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        [(images, labels)] = Loader(open_image_folder(root), 6, operations=pipelines()[name])
    by_hand = t.Compose(pipelines()["Compose" if name == "ToPILImage first" else name])
    return images, labels, np.stack([image for image, _ in datasets.ImageFolder(root, by_hand)])


@pytest.mark.parametrize(
    "name", ["Compose", "one by one", "ToPILImage first", "v2", "a model's own", "timm"]
)
def test_their_transforms_are_operations(with_torchvision, folder, name):
    images, labels, expected = with_torchvision(as_operations_and_by_hand, folder, name)
    np.testing.assert_array_equal(images, expected)
    assert labels.tolist() == [0] * 6


def random_runs(library):
    import timm.data
    from torchvision import transforms as t

    multiprocessing.set_start_method("fork", force=True)  # As in a trainer.
    steps = {
        "torchvision": t.Compose([t.RandomResizedCrop(8), t.ToTensor()]),
        "timm": timm.data.create_transform(8, is_training=True, auto_augment="rand-m9"),
    }[library]
    data = [{"image": np.asarray(Image.open(io.BytesIO(picture(0)))), "id": 7}] * 4
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        runs = [list(Loader(data, 2, operations=[steps], processes=n)) for n in (1, 2)]
        Loader(data, 2, operations=[steps])
    warned = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return [np.concatenate([batch["image"] for batch in run]) for run in runs], warned


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_random_ones_repeat_in_processes_and_warn_on_threads(with_torchvision, library):
    (on_one, on_two), [warning] = with_torchvision(random_runs, library)
    np.testing.assert_array_equal(on_one, on_two)
    assert len(np.unique(on_one, axis=0)) > 1
    assert warning.startswith("RandomResizedCrop")
    assert "processes=N" in warning


def composed_of_own_functions():
    from torchvision import transforms as t

    return next(iter(Loader([(1, 2), (3, 4)], 2, operations=[t.Compose([sum]), t.Lambda(str)])))


def test_a_compose_of_your_own_functions_gets_the_whole_sample(with_torchvision):
    assert with_torchvision(composed_of_own_functions) == ["3", "7"]
