"""The order of samples in an epoch, as pure functions of the seed, epoch and position."""

__all__: list[str] = []
