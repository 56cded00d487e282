"""What a finished run reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn


class _FrozenCounts(dict[str, int]):
    """A dict, so that `json` and `dataclasses.asdict` take it, which refuses changes."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A result cannot be changed. Copy it with dict().")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenCounts, (dict(self),)


@dataclass(frozen=True, kw_only=True)
class _Result:
    path: str
    rows: Mapping[str, int]
    converted: int
    reused: int
    rejected: int
    warnings: tuple[str, ...]
    seconds: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", _FrozenCounts(self.rows))


@dataclass(frozen=True, kw_only=True)
class PublishResult(_Result):
    """The version that holds the source, whether this run made it (`changed`) or found it.

    `path`, `rows` (by split) and `bytes` describe the whole version. `converted` and `reused`
    count the source's shards, and `rejected` the source's rows that were left out.
    """

    version: int
    changed: bool
    bytes: int


@dataclass(frozen=True, kw_only=True)
class ConvertResult(_Result):
    """`path` and `rows` (by split) describe the whole tree; the rest, this call's shards."""
