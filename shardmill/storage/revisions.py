"""One revision of each repository for a whole run, however many of its folders the run opens."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shardmill._threads import inherited_by_pools

# The commit that each branch or tag stood at when the current run first asked. None outside a run.
PINS: ContextVar[dict[str, str] | None] = inherited_by_pools(ContextVar("pins", default=None))


@contextmanager
def pinned_revisions() -> Iterator[None]:
    token = PINS.set({})
    try:
        yield
    finally:
        PINS.reset(token)


def forget_revisions() -> None:
    """Let a run that has waited for its source see what was committed meanwhile."""
    if pins := PINS.get():
        pins.clear()
