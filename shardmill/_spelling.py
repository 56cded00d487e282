"""How a message spells an option: as a flag, a config's key, a form's field or a keyword.

A front door chooses its spelling with `spelled`. The default is Python's keyword arguments.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

T = TypeVar("T")
Spelling = Callable[[str, object], str]

# `convert` takes these flags as the script that it replaces does.
UNDERSCORED_FLAGS = ("parquet_dir", "output_dir", "train_start", "train_end", "val_file")


def as_keyword(name: str, value: object = None) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


def as_key(name: str, value: object = None) -> str:
    return name if value is None else f"{name}: {json.dumps(value, default=str)}"


def as_field(form: Collection[str], name: str, value: object = None) -> str:
    """Spell an option for someone who starts runs from a form that has these fields."""
    return as_key(name, value) + ("" if name in form else " (on the form's JSON tab)")


def as_flag(name: str, value: object = None) -> str:
    words = name if name in UNDERSCORED_FLAGS else name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{words}" if value is False else f"--{words}"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"--{words} {item}" for item in items)


_current: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


def option(name: str, value: object = None) -> str:
    """Spell an option, and a value for it if one is given, as the caller would type it."""
    return _current.get()(name, value)


@contextmanager
def spelled(spelling: Spelling) -> Iterator[None]:
    """Use `spelling` for the messages that are made inside this block."""
    token = _current.set(spelling)
    try:
        yield
    finally:
        _current.reset(token)


def inherit_spelling() -> Callable[[], object]:
    """Return an initializer that gives a new thread the spelling of the thread that calls this."""
    return partial(_current.set, _current.get())


def keeping_spelling(work: Callable[[], T]) -> Callable[[], T]:
    """Wrap `work` so that it has the current spelling in another process, such as a Dask worker."""
    return partial(_call_spelled, _current.get(), work)


def _call_spelled(spelling: Spelling, work: Callable[[], T]) -> T:
    with spelled(spelling):
        return work()
