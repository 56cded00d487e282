"""How a message spells an option: as a flag on the command line, else as a keyword argument."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Spelling = Callable[[str, object], str]


def as_keyword(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


def as_flag(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    items = value if isinstance(value, list) else [value]
    return " ".join(flag if item is None or item is True else f"{flag} {item}" for item in items)


def as_key(name: str, value: object) -> str:
    return name if value is None else f"{name}: {json.dumps(value, default=str)}"


_current: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


def option(name: str, value: object = None) -> str:
    """Spell an option, and a value for it if one is given, as the caller would type it."""
    return _current.get()(name, value)


@contextmanager
def spelled(spelling: Spelling) -> Iterator[None]:
    token = _current.set(spelling)
    try:
        yield
    finally:
        _current.reset(token)


def inherit_spelling() -> Callable[[], object]:
    """Return an initializer that gives a new thread the spelling of the thread that calls this."""
    spelling = _current.get()
    return lambda: _current.set(spelling)
