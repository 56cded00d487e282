"""Results of operations that are computed later, directly into the batch."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray


class DeferredArray(ABC):
    """An array whose values are not computed yet. Deferring them saves one copy."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def write(self, out: NDArray[Any]) -> None:
        """Compute the values into `out`, a contiguous array of this shape and dtype."""

    def array(self) -> NDArray[Any]:
        """Compute the values into a new array."""
        self.write(out := np.empty(self.shape, self.dtype))
        return out


class WholeField(ABC):
    """Stands in for one field in every sample of a batch, and makes that field's array itself."""

    @abstractmethod
    def array(self) -> NDArray[Any]: ...
