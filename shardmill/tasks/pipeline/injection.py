"""What a test may replace in the runs that it starts, whichever front door they use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from shardmill.tasks.kinds import KINDS, AnyKind
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.pipeline.executors import Executor


@dataclass(frozen=True)
class Injected:
    sizes: PartSizes = field(default_factory=PartSizes)
    kinds: Sequence[AnyKind] = tuple(KINDS.values())
    wrap_executor: Callable[[Executor], Executor] = lambda executor: executor


# Not an argument, because a flow's arguments are stored by the Prefect server.
_current: ContextVar[Injected] = ContextVar("injected")


def injected() -> Injected:
    return _current.get(Injected())


@contextmanager
def injecting(**changes: Any) -> Iterator[None]:
    token = _current.set(replace(injected(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
