"""Finding a framework's samplers, and the epoch that a trainer has told them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shardmill.loaders.front_ends.generators import Generator


def samplers_within(sampler: Any) -> list[Any]:
    """Return a batch sampler, the sampler that it wraps, and so on."""
    inner = getattr(sampler, "sampler", None)
    return (
        [] if sampler is None else [sampler, *samplers_within(None if inner is sampler else inner)]
    )


def epoch_counters(samplers: list[Any]) -> dict[str, Generator]:
    def counter(sampler: Any) -> Generator:
        return Generator(lambda: sampler.epoch, lambda value: setattr(sampler, "epoch", value))

    return {
        f"epoch {depth}": counter(sampler)
        for depth, sampler in enumerate(samplers)
        if _counts_epochs(sampler)
    }


def _counts_epochs(sampler: Any) -> bool:
    return type(getattr(sampler, "__dict__", {}).get("epoch")) is int


class EpochListener:
    """A `set_epoch` for a sampler that keeps no epoch. Lightning calls one wherever it finds it."""

    def __init__(self, samplers_own: Callable[..., object] | None) -> None:
        self.epoch: int | None = None
        self.samplers_own = samplers_own

    def __call__(self, epoch: int, *others: Any, **named: Any) -> Any:
        self.epoch = int(epoch)
        return self.samplers_own and self.samplers_own(epoch, *others, **named)


def epoch_keeper(samplers: list[Any], *, install: bool) -> Any:
    """Return the object whose `epoch` a trainer's `set_epoch` changes, or None."""
    for sampler in samplers:
        if _counts_epochs(sampler):
            return sampler
    own = getattr(samplers[-1], "set_epoch", None)
    if isinstance(own, EpochListener):
        return own
    if install:
        with suppress(AttributeError):  # A list, for example, takes no attribute.
            samplers[-1].set_epoch = listener = EpochListener(own)
            return listener
    return None
