"""The loader."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardmill._errors import UsageError
from shardmill._threads import ordered_map, usable_cores
from shardmill.loaders.order import Order
from shardmill.loaders.permutation import Indices
from shardmill.loaders.steps import Steps


class Loader:
    """Batches of NumPy arrays from any source with `__len__` and `__getitem__`.

    `batch_size` is for one rank. Over all ranks, an epoch gives every sample exactly once.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 1,
        *,
        shuffle: bool = False,
        seed: int = 0,
        operations: Sequence[Callable[[Any], Any]] = (),
        rank: int = 0,
        world_size: int = 1,
        workers: int | None = None,
    ) -> None:
        if batch_size < 1 or not 0 <= rank < world_size:
            raise UsageError("Give a batch_size of 1 or more, and a rank below world_size.")
        self._source, self._operations, self._rank = source, list(operations), rank
        self._workers = usable_cores() if workers is None else workers
        self._steps = Steps(len(source), batch_size, world_size, "keep")
        blocks = getattr(source, "_blocks", None)
        self._order = Order(len(source), shuffle, seed, batch_size * world_size, blocks)
        self._epoch = 0

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Any]:
        yield from ordered_map(self._batch, map(self.indices, range(len(self))), self._workers)
        self._epoch += 1

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def indices(self, step: int) -> Indices:
        """This rank's samples at `step` of the current epoch."""
        positions = self._steps.positions(step, self._rank)
        return self._order.indices(self._epoch, np.arange(positions.start, positions.stop))

    def _batch(self, indices: Indices) -> Any:
        if hasattr(self._source, "_read_batch") and not self._operations:
            return self._source._read_batch(indices)
        samples = [self._source[index] for index in indices.tolist()]
        for operation in self._operations:
            samples = [operation(sample) for sample in samples]
        return _stack(samples)


def _stack(samples: Sequence[Any]) -> Any:
    if isinstance(samples[0], tuple):
        return tuple(_stack(field) for field in zip(*samples, strict=True))
    if len(shapes := {np.shape(sample) for sample in samples}) > 1:
        raise UsageError(
            f"A batch has samples of several shapes, such as {shapes.pop()} and {shapes.pop()}. "
            "Give the loader an operation that resizes them."
        )
    return np.stack(samples)
