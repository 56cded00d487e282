"""`Viewable`, the methods that published datasets and their views share, and `View` itself."""

import math
import sys
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from shardmill._errors import UsageError
from shardmill._words import cut_short
from shardmill.loaders.datasets.base import Dataset
from shardmill.loaders.datasets.mixture import interleaved
from shardmill.loaders.datasets.views.order import Epochs, ViewOrder
from shardmill.loaders.datasets.views.selections import Listed, Ranges, Selection, edges_of
from shardmill.loaders.datasets.views.weights import RowWeights, Weights
from shardmill.loaders.datasets.wrapper import DatasetWrapper
from shardmill.loaders.order.permutation import Indices, key_of
from shardmill.loaders.order.shuffle import Blocks, Ordering
from shardmill.store.records import digest

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.loaders.datasets.views.kind import Kind

# These and arguments.py are imported on first use, because they load Arrow.
_KINDS = {
    "images": "shardmill.loaders.datasets.views.images:Images",
    "criteo": "shardmill.loaders.datasets.views.clicks:Clicks",
}
_NEW_BLOCKS_AT_ONCE = 64
_DENSE = 1 / 3


class _NoLabelsError(UsageError, AttributeError):
    """Trainers look for `targets` with `hasattr`."""


class Viewable(Dataset):
    """A published split, or a view of one. A view copies no data, and is a dataset like any other.

    Attributes:
        version: The version's number.
        split: The split's name.
        metadata: The whole version's metadata.json.
        negative_rate: The share of the rows without a click that `downsample` has kept.
    """

    version: int
    split: str
    metadata: dict[str, Any]
    negative_rate = 1.0
    _holdouts = 0  # How many led to this view.

    @abstractmethod
    def origin(self, index: SupportsIndex) -> Any:
        """Return the source shard and row of a sample, and the published file that holds it."""

    @cached_property
    def table(self) -> "pa.Table":
        """An Arrow table with a row for each sample, which is read on first use.

        Images have id, label or caption, width, height, partition and the carried columns. Clicks
        have label, partition and the carried columns, and every row is read to get them.
        """
        return self._kind.read(self._selection, self._kind.names)

    @cached_property
    def targets(self) -> Any:
        """Each sample's label, as an array. Multi-label images give a list of lists."""
        if "label" not in self._kind.names:
            raise _NoLabelsError(f'{self!r} has captions and no labels. Use table["caption"].')
        labels = self._kind.read(self._selection, ["label"])["label"]
        return labels.to_pylist() if self.metadata.get("multi_label") else np.array(labels)

    @property
    def classes(self) -> list[str]:
        """The name of each class, by its number. A view keeps them all. Clicks have none."""
        return [*self.metadata.get("class_names", ())]

    def filter(self, condition: Any) -> "View":
        """Return a view of the samples for which a condition is true, in their order.

        Args:
            condition: An Arrow expression on the columns of `table`, or a boolean for each sample.
                A null counts as false.

        Raises:
            UsageError: A column is unknown, the condition is not boolean, or no sample is left.

        Example:
            small = data.filter(pyarrow.compute.field("width") < 256)
        """
        import pyarrow.compute as pc

        from shardmill.loaders.datasets.views.arguments import as_mask

        parent = self._unweighted("filter")
        if isinstance(condition, pc.Expression):
            text = cut_short(" ".join(str(condition).split()), 100)
            return View(self, self._kind.filter(parent, condition), f"filter({text})")
        kept = self._kind.masked(parent, as_mask(condition, len(self)))
        return View(self, kept, f"filter(<{kept.size:,} of {len(self):,}>)")

    def select(self, indices: Any) -> "View":
        """Return a view whose sample i is `self[indices[i]]`.

        Args:
            indices: Whole numbers in any order, or a slice. They may repeat, or be negative.

        Raises:
            UsageError: An index is out of range, or there is none.

        Example:
            first = data.select(range(1000))
        """
        from shardmill.loaders.datasets.views.arguments import as_indices

        kept = Listed(self._unweighted("select"), as_indices(indices, len(self)), self._kind.key)
        return View(self, kept, f"select(<{kept.size:,} of {len(self):,}>)")

    def holdout(
        self, fraction: float, seed: int = 0, by: str | None = None
    ) -> tuple["View", "View"]:
        """Split the samples in two, so that no later version moves a sample to the other side.

        A hash of an image's id decides its side, and known copies of a picture share one. A row of
        clicks goes by its place in the source.

        Args:
            fraction: Each sample's chance of being held out, so the share is not exact.
            seed: Another seed gives another split.
            by: A column of `table`. Samples that have the same value in it stay on one side.

        Returns:
            The views `(rest, held_out)`.

        Raises:
            UsageError: `fraction` is not between 0 and 1, `by` is unknown, or a side is empty.

        Example:
            train, validation = data.holdout(0.1, by="patient")
        """
        from shardmill.loaders.datasets.views.arguments import as_seed, as_share
        from shardmill.loaders.datasets.views.columns import unknown_column

        fraction, seed = as_share("fraction", fraction, may_be_all=False), as_seed(seed)
        if by is not None and by not in self._kind.names:
            raise unknown_column(self, by, self._kind.names)
        # With the same lots, a second holdout would find its share already taken by the first.
        key = key_of("holdout", seed, self._holdouts)
        sides = self._kind.holdout(self._unweighted("holdout"), fraction, key, by)
        call = f"holdout({fraction}, seed={seed}{f', by={by!r}' * (by is not None)})"
        remedy = "Give another fraction or seed, or more samples or groups."
        rest, held = (View(self, side, f"{call}[{n}]", remedy) for n, side in enumerate(sides))
        rest._holdouts = held._holdouts = self._holdouts + 1
        return rest, held

    def balanced(self) -> "View":
        """Return a view from which a loader draws each class equally often, anew each epoch.

        An epoch keeps its length. Unlabelled images are never drawn. With several labels, each
        class shares its draws among its images. For clicks, half of the draws are clicks.

        Raises:
            UsageError: There are no labels, or the clicks have only one of the two.

        Example:
            Loader(train.balanced(), 256, shuffle=True)
        """
        selection, weights = self._kind.balanced(self._unweighted("balanced"))
        return View(self, selection, "balanced()", weights=weights)

    def weighted(self, weights: Any) -> "View":
        """Return a view from which a loader draws samples by weight, anew each epoch.

        An epoch keeps its length, so heavy samples repeat and light ones are left out by turns.

        Args:
            weights: A number of 0 or more for each sample. They need not add up to 1.

        Raises:
            UsageError: The count is wrong, a weight is negative or not finite, or all are 0.

        Example:
            Loader(train.weighted(train.table["quality"]), 256, shuffle=True)
        """
        from shardmill.loaders.datasets.views.arguments import as_weights

        parent, checked = self._unweighted("weighted"), as_weights(weights, len(self))
        return View(self, parent, f"weighted(<{len(self):,}>)", weights=RowWeights(checked))

    def downsample(self, negatives: float, seed: int = 0) -> "View":
        """Return a view of click logs with every click, and a share of the other rows.

        A click is a label above 0. The view has the same rows in every epoch. If a model trained
        on it predicts q, the true chance is `q / (q + (1 - q) / view.negative_rate)`.

        Args:
            negatives: The chance that a row without a click is kept.
            seed: Another seed keeps other rows.

        Raises:
            UsageError: `negatives` is out of range, no row is left, or the dataset has images.

        Example:
            fewer = week.downsample(negatives=0.1)
        """
        from shardmill.loaders.datasets.views.arguments import as_seed, as_share

        rate, seed = as_share("negatives", negatives, may_be_all=True), as_seed(seed)
        key = key_of("downsample", seed, repr(self.negative_rate))  # A second one draws new lots.
        kept = self._kind.downsample(self._unweighted("downsample"), rate, key)
        view = View(self, kept, f"downsample(negatives={rate}, seed={seed})", "Keep more rows.")
        view.negative_rate *= rate
        return view

    def __getstate__(self) -> dict[str, Any]:
        """A worker process needs neither table, and they can be large."""
        return {key: value for key, value in vars(self).items() if key not in ("table", "targets")}

    @cached_property
    def _kind(self) -> "Kind":
        kind: Kind = resolve_name(_KINDS[self.metadata["kind"]])(self)
        return kind

    @cached_property
    def _selection(self) -> Selection:
        return self._kind.whole

    def _unweighted(self, method: str) -> Selection:
        if self._is_weighted:
            raise UsageError(
                f"{method}() would lose the weights of {self!r}. "
                "Select the samples first, and call balanced() or weighted() once, at the end."
            )
        return self._selection


class View(DatasetWrapper, Viewable):
    """Some samples of a published split, which is `self.dataset`, perhaps with weights."""

    _changes_samples, _selects = False, True

    def __init__(
        self,
        parent: Viewable,
        selection: Selection,
        call: str,
        if_empty: str = "Keep at least one sample: `table` shows what there is.",
        *,
        weights: Weights | None = None,
    ) -> None:
        self._text = f"{parent!r}.{call}"
        if not selection.size:
            raise UsageError(f"{self._text} has none of the {len(parent):,} samples. {if_empty}")
        self._kind, self._selection, self._weights = parent._kind, selection, weights
        super().__init__(self._kind.dataset)
        self.version, self.split, self.metadata = parent.version, parent.split, parent.metadata
        self.negative_rate, self._holdouts = parent.negative_rate, parent._holdouts
        self._is_weighted = weights is not None
        blocks = self.dataset.cheap_runs
        self._epochs = Epochs(selection, weights, blocks)
        self._density = min(self._epochs.mean_run / blocks.rows, 1) if blocks else 1
        self._piece = sys.maxsize
        if self._kind.needs_whole_blocks:
            # A sparse view needs more blocks at each step, but memory holds no more of them.
            # So it reads fewer steps ahead, and reads a batch in pieces.
            self.steps_ahead = math.ceil(self.steps_ahead * self._density)
            self._piece = self._epochs.mean_run * _NEW_BLOCKS_AT_ONCE

    def __len__(self) -> int:
        return self._selection.size

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def fingerprint(self) -> str:
        weights = self._weights and self._weights.key
        return digest(self.dataset.fingerprint, self._selection.key, weights)

    @cached_property
    def cheap_runs(self) -> Blocks | None:  # type: ignore[override]
        blocks, run = self._inner.cheap_runs, self._epochs.mean_run
        return blocks and blocks._replace(rows=run, file_rows=np.array([len(self)]))

    def inner_indices(self, indices: Indices) -> Indices:
        return self._selection.rows(indices)

    def sample_order(self, shuffle: bool, seed: int, global_batch: int) -> Ordering:
        if self._density >= _DENSE:  # The split learns from this call that whole blocks will pay.
            self._inner.sample_order(shuffle, seed, global_batch)
        return ViewOrder(len(self), shuffle, seed, global_batch, epochs=self._epochs)

    def _drawn(self, indices: Indices, key: int) -> Indices:
        return self._epochs.filled(indices, key) if self._is_weighted else indices

    def read_ahead(self, indices: Indices) -> None:
        self._inner.read_ahead(self._selection.near(indices[: self._piece]))

    def read_samples(self, indices: Indices) -> Iterator[Any]:
        return chain.from_iterable(map(self._inner.read_samples, self._rows_in_pieces(indices)))

    def read_batch(self, indices: Indices) -> Any:
        batches = []
        for rows in self._rows_in_pieces(indices):
            if (batch := self._inner.read_batch(rows)) is None:
                return None
            batches.append(batch)
        return batches[0] if len(batches) == 1 else interleaved(batches, np.arange(len(indices)))

    def _rows_in_pieces(self, indices: Indices) -> Iterator[Indices]:
        if len(indices) <= self._piece:
            yield self._selection.rows(indices)
            return
        for start in range(0, len(indices), self._piece):
            self.read_ahead(piece := indices[start : start + self._piece])
            yield self._selection.rows(piece)


def of_partitions(dataset: Viewable, partitions: Any) -> View:
    """Return the view that `open_dataset` gives for `partitions=`."""
    from shardmill.loaders.datasets.views.arguments import as_partitions

    rows = dataset._kind.partitions()
    names = as_partitions(partitions, rows, dataset)
    chosen, counts = np.isin([*rows], names), np.array([*rows.values()])
    kept = Ranges(dataset._selection, edges_of(counts)[:-1][chosen], counts[chosen])
    view = View(dataset, kept, "")
    given = partitions if isinstance(partitions, slice) else names
    view._text = f"{repr(dataset).removesuffix(')')}, partitions={cut_short(repr(given), 100)})"
    return view
