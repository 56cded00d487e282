"""Views of images, which are worked out from the manifest.

Reading a column of a large manifest takes far more memory than the view that comes of it. So one
process of a host reads it, and leaves the small result in a cache for the others.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import UsageError
from shardmill._words import count
from shardmill.loaders.datasets.views.columns import exact_key, lots, matches, names_in
from shardmill.loaders.datasets.views.kind import Kind
from shardmill.loaders.datasets.views.selections import AT_ONCE, Mask, Selection
from shardmill.loaders.datasets.views.weights import RowWeights, Weights
from shardmill.storage.retries import with_retries
from shardmill.store.copy_groups import groups_of
from shardmill.store.images import table_names


class Images(Kind):
    @property
    def names(self) -> list[str]:
        return table_names(self.version)

    def read(self, selection: Selection, names: Sequence[str]) -> pa.Table:
        table = with_retries(lambda: self.dataset.read_table(names))
        return table.take(selection.rows(np.arange(selection.size))) if selection.parent else table

    def partitions(self) -> dict[str, int]:
        def compute() -> NDArray[Any]:
            counts = self._column("partition").value_counts().to_pylist()
            return np.array([(item["values"] or "", item["counts"]) for item in counts], str)

        return {
            name: int(rows) for name, rows in self._remembered(["partitions"], compute).tolist()
        }

    def filter(self, selection: Selection, expression: pc.Expression) -> Selection:
        def compute() -> Mask:
            table = self.read(self.whole, names_in(expression, self.names))
            return matches(expression, table, self.whole.size, self.dataset, self.names)

        mask = self._mask(["filter", exact_key(expression)], compute)
        return self.masked(selection, selection.take(mask))

    def holdout(
        self, selection: Selection, fraction: float, key: int, by: str | None
    ) -> tuple[Selection, Selection]:
        def compute() -> Mask:
            groups = self._groups()
            values = groups if by is None else self._column(by)
            held = np.empty(len(groups), bool)
            for start in range(0, len(held), AT_ONCE):
                part = slice(start, start + AT_ONCE)
                lot = lots(values[part], key, by or "id")
                if values[part].null_count:  # An image that is in no group goes by its id.
                    lot = np.where(values[part].is_null(), lots(groups[part], key, "id"), lot)
                held[part] = lot < fraction
            return held

        what = ["holdout", fraction, key, by]
        held = selection.take(self._mask(what, compute))
        if by is not None:
            self._warn_of_parted_copies(selection, held, what, by)
        return self.masked(selection, ~held), self.masked(selection, held)

    def _warn_of_parted_copies(
        self, selection: Selection, held: Mask, what: list[Any], by: str
    ) -> None:
        """Joining the two groups instead would move images across when a copy arrives."""

        def compute() -> NDArray[Any]:
            groups = self._groups()
            parts = (groups[start : start + AT_ONCE] for start in range(0, len(groups), AT_ONCE))
            hashes = selection.take(np.concatenate([lots(part, 0, "id") for part in parts]))
            return np.array(len(np.intersect1d(hashes[held], hashes[~held])))

        if parted := int(self._remembered([*what, "parted", selection.key], compute)):
            warnings.warn(
                f"{count(parted, 'picture')} of {self.dataset!r} will be on both sides of the "
                f"holdout, because the copies differ in {by!r}. Correct that column, or remove "
                "the copies, which duplicates.parquet lists.",
                stacklevel=4,
            )

    def balanced(self, selection: Selection) -> tuple[Selection, Weights]:
        if "label" not in self.names:
            raise UsageError(
                f"{self.dataset!r} has captions and no labels, so it has no classes to balance. "
                "Give your own weights to weighted()."
            )
        if self.version.metadata.get("multi_label"):
            what = ["multi-label weights", selection.key]
            values = self._remembered(what, lambda: self._multi_label_weights(selection))
            palette = None
        else:
            values = selection.take(self._remembered(["classes"], self._classes))
            counts = np.zeros(int(values.max()) + 1)
            np.add.at(counts, values, 1)  # bincount would first widen the values to 8 bytes.
            palette = np.append(0, 1 / np.maximum(counts[1:], 1))
        if not values.any():
            raise UsageError(
                f"These images of {self.dataset!r} have no labels, so there is nothing to "
                "balance. Open a split that has labels."
            )
        return selection, RowWeights(values, palette)

    def _classes(self) -> NDArray[Any]:
        """Return each label plus 1, which makes an unlabelled image 0."""
        numbers = self._column("label").fill_null(-1).to_numpy() + 1
        return np.asarray(numbers.astype(np.min_scalar_type(numbers.max())))

    def _multi_label_weights(self, selection: Selection) -> NDArray[np.float32]:
        """Each class has an equal share to give its images. So do those that are in no class."""
        lists = self.read(selection, ["label"])["label"].combine_chunks()
        labels, images = lists.flatten().to_numpy(), pc.list_parent_indices(lists).to_numpy()
        shares = 1 / np.bincount(labels)[labels]
        weights = np.bincount(images, shares, selection.size).astype(np.float32)
        in_none = pc.list_value_length(lists).fill_null(-1).to_numpy() == 0
        weights[in_none] = 1 / max(int(in_none.sum()), 1)
        return weights

    def downsample(self, selection: Selection, rate: float, key: int) -> Selection:
        raise UsageError(
            f"downsample is for click logs, and {self.version.ref} has images. "
            "Use balanced(), weighted() or holdout()."
        )

    def _column(self, name: str) -> pa.ChunkedArray:
        return self.read(self.whole, [name])[name]

    def _groups(self) -> pa.ChunkedArray:
        ids = self._column("id")
        return with_retries(lambda: groups_of(self.version, ids))

    def _mask(self, what: list[Any], compute: Callable[[], Mask]) -> Mask:
        bits = self._remembered(what, lambda: np.packbits(compute()))
        return np.unpackbits(bits, count=self.whole.size).view(bool)

    def _remembered(self, what: list[Any], compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        return self.remembered([self.key, *what], compute)
