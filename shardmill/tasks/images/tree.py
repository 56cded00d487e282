"""Names in an ImageFolder tree."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.images.parquet import UNLABELLED

MAX_CLASSES = 1_000_000


def class_folder(label: int, num_classes: int) -> str:
    # Padded so that sorted folder order, which is how torchvision numbers them, is label order.
    digits = max(3, len(str(num_classes - 1)))
    return "unlabelled" if label == UNLABELLED else f"class_{label:0{digits}d}"


def file_name(split: str, label: int, number: int, extension: str, num_classes: int) -> str:
    return f"{split}/{class_folder(label, num_classes)}/img_{number:05d}.{extension}"


def number_rows(labels: NDArray[np.int64], taken: Counter[int]) -> NDArray[np.int64]:
    """Number each row within its class, continuing from `taken`, which is advanced."""
    numbers = np.empty_like(labels)
    for row, label in enumerate(labels.tolist()):
        numbers[row] = taken[label]
        taken[label] += 1
    return numbers


def empty_classes(present: Mapping[str, Collection[str]], num_classes: int) -> dict[str, list[int]]:
    """For each labelled split of metadata.json's `class_counts`, the classes with no image."""
    return {
        split: [label for label in range(num_classes) if str(label) not in labels]
        for split, labels in present.items()
        if set(labels) - {str(UNLABELLED)}
    }


def empty_folders(present: Mapping[str, Collection[str]], num_classes: int) -> list[str]:
    return [
        f"{split}/{class_folder(label, num_classes)}"
        for split, labels in empty_classes(present, num_classes).items()
        for label in labels
    ]
