"""Text for people."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """File and class names come from the data, and must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_fields(title: str, fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    lines = [f"  {name:<{width}}  {value}" for name, value in fields.items()]
    print(plain("\n".join([title, *lines])))


def print_result(result: Any, summary: tuple[str, Mapping[str, object]], as_json: bool) -> None:
    for warning in getattr(result, "warnings", ()):
        say(f"Warning: {warning}")
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        print_fields(*summary)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(plain("  ".join(map(str.ljust, row, widths)).rstrip()))


def silence_prefect() -> None:
    """We report failures ourselves, with no traceback. The server still gets Prefect's logs."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
