"""An operation's result that is computed later, directly into its row of the batch."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray


class DeferredArray(ABC):
    """A float32 array whose values are not computed yet. Deferring them saves one copy."""

    shape: tuple[int, ...]

    @abstractmethod
    def write(self, out: NDArray[np.float32]) -> None:
        """Compute the values into `out`, a contiguous array of shape `self.shape`."""

    def array(self) -> NDArray[np.float32]:
        """Compute the values into a new array."""
        self.write(out := np.empty(self.shape, np.float32))
        return out
