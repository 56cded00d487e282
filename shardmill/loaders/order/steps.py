"""Which positions of an epoch each rank takes at each step."""

from dataclasses import dataclass

from shardmill._errors import UsageError

LAST_BATCH = ("keep", "drop", "pad")


class UnevenStepsError(UsageError):
    """Some rank would get an empty batch."""


@dataclass(frozen=True)
class Steps:
    """Cuts positions `start` to `size` of an epoch into equally many steps for every rank."""

    size: int
    batch_size: int
    world_size: int
    last_batch: str
    start: int = 0

    def __post_init__(self) -> None:
        if self.last_batch == "keep" and len(self) and self._left < self.world_size * len(self):
            raise UnevenStepsError(
                f"{self._left:,} samples cannot give each of {self.world_size} ranks "
                f"{len(self):,} batch(es) of 1 to {self.batch_size:,} samples. "
                'Use last_batch="pad", which fills the last batch and gives a mask.'
            )

    @property
    def _left(self) -> int:
        return self.size - self.start

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    def __len__(self) -> int:
        whole, rest = divmod(self._left, self.global_batch)
        return whole + (rest > 0 and self.last_batch != "drop")

    def boundary(self, step: int) -> int:
        """Return the first position of `step`, over all ranks."""
        position = min(self.start + step * self.global_batch, self.size)
        if self.last_batch == "keep" and 0 < step < len(self):
            # Leave each rank one sample for every step to come.
            return min(position, self.size - (len(self) - step) * self.world_size)
        return position

    def positions(self, step: int, rank: int) -> range:
        """Return one rank's positions. Under "pad" they do not include the padding."""
        first, stop = self.boundary(step), self.boundary(step + 1)
        if self.last_batch == "pad":
            first = min(first + rank * self.batch_size, stop)
            return range(first, min(first + self.batch_size, stop))
        each, extra = divmod(stop - first, self.world_size)
        first += rank * each + min(rank, extra)
        return range(first, first + each + (rank < extra))
