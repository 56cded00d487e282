"""Names in an ImageFolder tree."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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


def file_names(
    manifest: pa.Table, rejected: pa.Table, shards: Sequence[tuple[str, str]], num_classes: int
) -> pa.Array:
    """What `file_name` gives each image in a tree, for millions of rows at once.

    `shards` has each partition and shard, in the version's order.
    """
    columns = ["split", "partition", "shard", "row", "label"]
    rows = pa.concat_tables([manifest.select(columns), rejected.select(columns)])
    places = pc.binary_join_element_wise(rows["partition"], rows["shard"], "\n")
    shard = pc.index_in(places, pa.array(["\n".join(place) for place in shards])).to_numpy()
    split = pc.index_in(rows["split"], pc.unique(rows["split"])).to_numpy()
    group = split.astype(np.int64) * (MAX_CLASSES + 1) + rows["label"].to_numpy()
    order = np.lexsort((rows["row"].to_numpy(), shard, group))
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])

    labels = pc.unique(manifest["label"])
    folders = pa.array([class_folder(label, num_classes) for label in labels.to_pylist()], "string")
    pieces = [
        *(manifest["split"], "/", folders.take(pc.index_in(manifest["label"], labels)), "/img_"),
        pc.utf8_lpad(pa.array(numbers[: len(manifest)]).cast("string"), 5, "0"),
        pc.utf8_slice_codeunits(manifest["path"], -len(".jpg")),
    ]
    return pc.binary_join_element_wise(*pieces, "")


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
