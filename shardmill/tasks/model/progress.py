"""How a run reports its progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.tasks.model.gate_results import Report


class Progress:
    """Ignores every event. The command line and the flows override its methods."""

    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        """A new stage begins, with `total` units to do if that is known."""

    def note(self, text: str) -> None:
        """Something worth knowing about the plan."""

    def advance(self, amount: int) -> None:
        """So many more units are done."""

    def checked(self, report: "Report", rejected: "pa.Table | None") -> None:
        """The gate has its results, passed or failed, and the sources' rows that were left out."""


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
