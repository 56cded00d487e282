"""Who hears of a run's progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Progress:
    """Hears nothing. The command line overrides it."""

    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        """A new stage begins, with `total` units to do if that is known."""

    def note(self, text: str) -> None:
        """Something worth knowing about the plan."""

    def advance(self, amount: int) -> None:
        """So many more units are done."""


# Not an argument, because a flow's arguments are stored by the Prefect server.
_listener: ContextVar[Progress] = ContextVar("progress")


def current_progress() -> Progress:
    return _listener.get(Progress())


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    token = _listener.set(progress)
    try:
        yield
    finally:
        _listener.reset(token)
