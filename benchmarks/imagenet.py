"""The ImageNet training recipe beside the fastest loaders: python benchmarks/imagenet.py --photos F

Each gives shuffled batches of a random resized crop, flipped half the time and normalised, as
float32 [64, 3, 224, 224]. None antialiases.
"""

import ctypes
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import data
import readers
from load import cases
from measure import CORES, THIS_CHECKOUT, Bench, in_new_process, run_parts
from readers import IMAGE_BATCH, SIZE
from writers import shardmill_publish

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
RESIZED, DECODED_EPOCHS = 256, 3
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def with_dali(dataset: Path) -> Iterator[int]:
    """It decodes only the crop, with its fast and less exact inverse DCT."""
    from nvidia.dali import fn, pipeline_def, types

    files = readers.image_files(dataset)

    @pipeline_def(batch_size=IMAGE_BATCH, num_threads=CORES, device_id=None, seed=0)
    def pipeline() -> Any:
        jpegs, labels = fn.readers.file(
            files=files, labels=[*map(readers.label_of, files)], shuffle_after_epoch=True
        )
        crops = fn.decoders.image_random_crop(
            jpegs, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], use_fast_idct=True
        )
        return fn.crop_mirror_normalize(
            fn.resize(crops, size=[SIZE, SIZE], antialias=False),
            dtype=types.FLOAT,
            mean=[255 * level for level in MEAN],
            std=[255 * level for level in STD],
            mirror=fn.random.coin_flip(),
        ), labels

    (built := pipeline()).build()
    for _ in range(len(files) // IMAGE_BATCH):
        yield len(built.run()[0])


def prepare_turboloader(dataset: Path, *, decoded: bool) -> None:
    import turboloader

    with tarfile.open(f"{dataset}.tar", "w") as tar:
        for number, file in enumerate(readers.image_files(dataset)):
            tar.add(file, f"{number:08d}.jpg")
    if decoded:
        turboloader.preprocess_to_tbl(f"{dataset}.tar", f"{dataset}.tbl", image_size=RESIZED)


def with_turboloader(file: str, epochs: int = 1, epochs_before: int = 0) -> Iterator[int]:
    """Its fused path, whose pool has a thread for each core. It gives indices, not labels."""
    # It allocates each batch anew, so let malloc keep that memory and spare it the page faults.
    for setting, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**30), (_M_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(setting, value)
    import turboloader

    loader = turboloader.DataLoader(
        file,
        batch_size=IMAGE_BATCH,
        num_workers=CORES,
        image_size=SIZE,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        shuffle=True,
        train_aug=True,
    )
    for epoch in range(epochs_before + epochs):
        loader.set_epoch(epoch)
        yield from (len(images) for images, _ in loader if epoch >= epochs_before)


def with_torchvision(dataset: Path) -> Iterator[int]:
    """Version 2 of its transforms on uint8 tensors, as its guide to speed advises."""
    sys.path.append(str(THIS_CHECKOUT))
    from tests.support.vision import import_torchvision

    import_torchvision()
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [v2.ToImage(), v2.RandomResizedCrop(SIZE, antialias=False), v2.RandomHorizontalFlip()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    images = datasets.ImageFolder(next(dataset.glob("versions/*/train")), v2.Compose(steps))
    loader = torch.utils.data.DataLoader(images, IMAGE_BATCH, shuffle=True, num_workers=CORES)
    return (len(labels) for _, labels in loader)


def published(bench: Bench, **options: int) -> Path:
    source, dataset = bench.folder / "source", bench.folder / "photos"
    in_new_process(data.write_photos, bench.photos, source, bench.images, 1, 100)
    in_new_process(partial(shardmill_publish, source, dataset, **options))
    return dataset


def from_jpegs(title: str, bench: Bench, **options: int) -> None:
    if not bench.images:
        return
    dataset = published(bench, **options)
    in_new_process(partial(prepare_turboloader, dataset, decoded=False))
    peers = {
        "torchvision": partial(with_torchvision, dataset),
        "DALI": partial(with_dali, dataset),
        "TurboLoader": partial(with_turboloader, f"{dataset}.tar"),
    }
    ours = {"shardmill": partial(readers.shardmill_images, dataset, recipe="imagenet")}
    bench.compare(f"{bench.images:,} {title}", cases(ours), cases(peers), [*peers])


def decoded(bench: Bench) -> None:
    if not bench.images:
        return
    dataset = published(replace(bench, photos=data.shrunk(bench.photos, bench.folder)))
    in_new_process(partial(prepare_turboloader, dataset, decoded=True))
    theirs = partial(with_turboloader, f"{dataset}.tbl", DECODED_EPOCHS, epochs_before=1)
    cached = partial(readers.shardmill_second_epoch, dataset, DECODED_EPOCHS, recipe="imagenet")
    ours, peers = {"shardmill, `cache_decoded`": cached}, {"TurboLoader, its decoded file": theirs}
    bench.compare(f"{bench.images:,} photos decoded at 256 px", cases(ours), cases(peers))


if __name__ == "__main__":
    parts = {
        "originals": partial(from_jpegs, "original photos"),
        "resized": partial(from_jpegs, "photos from `--resize 256`", resize=RESIZED),
        "decoded": decoded,
    }
    run_parts(__doc__, parts, images=6400)
