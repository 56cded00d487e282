"""What views need from each kind of published dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.loaders.cache.host import once_per_host
from shardmill.loaders.datasets.views.selections import Mask, Masked, Selection
from shardmill.loaders.datasets.views.weights import Weights
from shardmill.store.records import digest
from shardmill.store.versions import Version

FEWEST_CACHED_ROWS = 100_000  # Work on fewer rows is quick enough to repeat.
_REVISION = 1  # Raise it when a cached result would change.


class Kind(ABC):
    """Works out the selections and weights of one published split, which is `dataset`."""

    needs_whole_blocks = False  # Whether a batch needs all the blocks of its rows in memory.

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.split = dataset, dataset.split
        self.version: Version = dataset._version
        self.key = digest(self.version.entry.build_sha256, self.split)
        self.whole = Selection(len(dataset), dataset.cheap_runs)

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The columns of a view's table."""

    @abstractmethod
    def read(self, selection: Selection, names: Sequence[str]) -> pa.Table: ...

    @abstractmethod
    def partitions(self) -> dict[str, int]:
        """Return the rows of each of the split's partitions, in their order."""

    @abstractmethod
    def filter(self, selection: Selection, expression: pc.Expression) -> Selection: ...

    @abstractmethod
    def holdout(
        self, selection: Selection, fraction: float, key: int, by: str | None
    ) -> tuple[Selection, Selection]:
        """Return the rows whose lot is at least `fraction`, and the others."""

    @abstractmethod
    def balanced(self, selection: Selection) -> tuple[Selection, Weights]: ...

    @abstractmethod
    def downsample(self, selection: Selection, rate: float, key: int) -> Selection: ...

    def masked(self, selection: Selection, mask: Mask) -> Selection:
        return Masked(selection, mask, self.key)

    def remembered(self, what: Sequence[Any], compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Compute once for all of a host's ranks. `what` is all that the result depends on."""
        if self.whole.size < FEWEST_CACHED_ROWS:
            return compute()
        return once_per_host(digest(_REVISION, *what), compute)
