"""The names of files and folders in an ImageFolder tree."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.store.manifest import with_columns
from shardmill.store.packs import extensions
from shardmill.tasks.images.labels import UNLABELLED, source_labels
from shardmill.tasks.images.options import MAX_CLASSES


def class_folder(label: int, num_classes: int) -> str:
    # Padded so that sorted folder order, which is how torchvision numbers them, is label order.
    digits = max(3, len(str(num_classes - 1)))
    return "unlabelled" if label == UNLABELLED else f"class_{label:0{digits}d}"


@dataclass(frozen=True)
class Names:
    num_classes: int
    is_captioned: bool = False
    per_folder: int = 1000  # With no one class to group them by, images fill numbered folders.
    is_multi_label: bool = False

    def of(
        self, split: str, label: int, number: int, extension: str, source_label: int | None = None
    ) -> str:
        """A relabelled image keeps its number in its source's class, so no other is renamed."""
        folder, moved = self._folder(self._group(label, number)), self._moved(label, source_label)
        return f"{split}/{folder}/img_{number:05d}{moved}.{extension}"

    def _moved(self, label: int, source_label: int | None) -> str:
        if source_label is None or source_label == label:
            return ""
        return f"_from_{class_folder(source_label, self.num_classes)}"

    def of_all(
        self, manifest: pa.Table, rejected: pa.Table, shards: Sequence[tuple[str, str]]
    ) -> pa.Array:
        """Name millions of rows at once. `shards` has each partition and shard, in order."""
        labels, before = manifest["label"].to_numpy(), source_labels(manifest, self.is_multi_label)
        numbers = _numbers(with_columns(manifest, {"label": pa.array(before)}), rejected, shards)
        moved = np.full(len(labels), "", object)
        for at in np.flatnonzero(labels != before):
            moved[at] = self._moved(labels[at], before[at])
        groups, places = np.unique(self._group(labels, numbers), return_inverse=True)
        folders = pa.array(map(self._folder, groups.tolist()), "string")
        pieces = [
            *(manifest["split"], "/", folders.take(places), "/img_"),
            pc.utf8_lpad(pa.array(numbers).cast("string"), 5, "0"),
            *(pa.array(moved, "string"), ".", extensions(manifest)),
        ]
        return pc.binary_join_element_wise(*pieces, "")

    @property
    def has_class_folders(self) -> bool:
        return not (self.is_captioned or self.is_multi_label)

    def _group(self, label: Any, number: Any) -> Any:
        return label if self.has_class_folders else number // self.per_folder

    def _folder(self, group: int) -> str:
        return class_folder(group, self.num_classes) if self.has_class_folders else f"{group:05d}"


def number_rows(labels: NDArray[np.int64], taken: Counter[int]) -> NDArray[np.int64]:
    """Number each row within its class, continuing from `taken`, which is advanced."""
    numbers = np.empty_like(labels)
    for row, label in enumerate(labels.tolist()):
        numbers[row] = taken[label]
        taken[label] += 1
    return numbers


def _numbers(
    manifest: pa.Table, rejected: pa.Table, shards: Sequence[tuple[str, str]]
) -> NDArray[np.int64]:
    """Return the numbers that `number_rows` gives the published rows."""
    columns = ["split", "partition", "shard", "row", "label"]
    rows = pa.concat_tables([manifest.select(columns), rejected.select(columns)])
    places = pc.binary_join_element_wise(rows["partition"], rows["shard"], "\n")
    shard = pc.index_in(places, pa.array(["\n".join(place) for place in shards])).to_numpy()
    split = pc.index_in(rows["split"], pc.unique(rows["split"])).to_numpy()
    group = split.astype(np.int64) * (MAX_CLASSES + 1) + rows["label"].to_numpy()
    order = np.lexsort((rows["row"].to_numpy(), shard, group))
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return numbers[: len(manifest)]


def empty_classes(present: Mapping[str, Collection[str]], num_classes: int) -> dict[str, list[int]]:
    """List the classes with no image, for each labelled split of `class_counts`."""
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
