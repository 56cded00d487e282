"""Evaluation transforms beside torchvision's: python benchmarks/evaluation.py --photos FOLDER"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
from load import cases
from measure import CORES, Bench, in_new_process, run_parts

MODEL = "resnet18.a1_in1k"  # timm downloads it.
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BATCH = 64


def link_photos(bench: Bench, count: int) -> Path:
    photos = data.photo_files(bench.photos)
    (folder := bench.folder / "photos/class").mkdir(parents=True)
    for number in range(count):
        (folder / f"{number:06d}.jpg").symlink_to(photos[number % len(photos)].resolve())
    return folder.parent


def with_torchvision(folder: Path) -> Any:
    from tests.support.vision import import_torchvision

    import_torchvision()
    from torch.utils.data import DataLoader
    from torchvision import datasets
    from torchvision import transforms as t

    steps = t.Compose([t.Resize(256), t.CenterCrop(224), t.ToTensor(), t.Normalize(MEAN, STD)])
    images = datasets.ImageFolder(folder, steps)
    return DataLoader(images, BATCH, num_workers=CORES, multiprocessing_context="fork")


def with_shardmill(folder: Path, **options: str) -> Any:
    from shardmill.loaders import Loader, create_transforms, open_image_folder

    steps = create_transforms(224, is_training=False, channels_first=True, **options)
    return Loader(open_image_folder(folder), BATCH, operations=[steps], tensors="torch")


def sizes(make_loader: Any, folder: Path, **options: str) -> Iterator[int]:
    return (len(labels) for _, labels in make_loader(folder, **options))


def speed(bench: Bench) -> None:
    if not bench.images:
        return
    folder = link_photos(bench, bench.images)
    ours = {
        f'`"{recipe}"`, {dtype}': partial(sizes, with_shardmill, folder, recipe=recipe, dtype=dtype)
        for recipe, dtype in [
            ("torchvision", "float32"),
            *(("imagenet", dtype) for dtype in ("float32", "float16", "uint8")),
        ]
    }
    peers = {"torch with torchvision": partial(sizes, with_torchvision, folder)}
    bench.compare(f"{bench.images:,} photos for evaluation", cases(ours), cases(peers))


def accuracy(bench: Bench) -> None:
    if bench.images:
        in_new_process(print_accuracy, link_photos(bench, len(data.photo_files(bench.photos))))


def print_accuracy(folder: Path) -> None:
    os.environ.pop("HF_HUB_OFFLINE")
    reference = with_torchvision(folder)
    import timm
    import torch

    model = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)

    def pixels_and_classes(loader: Any) -> tuple[Any, Any]:
        images = torch.cat([images for images, _ in loader])
        classes = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)])
        return images.numpy() * np.float32(STD).reshape(3, 1, 1) * 255, classes

    pixels, classes = pixels_and_classes(reference)
    print(f"\n| {len(classes):,} photos | Mean difference | Largest | Predictions changed |")
    print("|---|---:|---:|---:|")
    for recipe in ("imagenet", "torchvision"):
        ours, predicted = pixels_and_classes(with_shardmill(folder, recipe=recipe))
        apart, changed = np.abs(ours - pixels), int((predicted != classes).sum())
        print(f'| `"{recipe}"` | {apart.mean():.3f} | {apart.max():.1f} | {changed} |')


if __name__ == "__main__":
    run_parts(__doc__, {"accuracy": accuracy, "speed": speed}, images=2000)
