"""Printing results and messages."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from shardmill._words import plain

TIME = "%Y-%m-%d %H:%M:%S UTC"


def one_line(text: str) -> str:
    """Escape line breaks, so that a name from the data cannot look like a line of our output."""
    return plain(text).replace("\n", "\\n")


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_fields(title: str, fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    lines = [f"  {name:<{width}}  {value}" for name, value in fields.items()]
    print("\n".join(map(one_line, [title, *lines])))


def print_result(result: Any, summary: tuple[str, Mapping[str, object]], as_json: bool) -> None:
    for warning in getattr(result, "warnings", ()):
        say(one_line(f"Warning: {warning}"))
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        print_fields(*summary)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(one_line("  ".join(map(str.ljust, row, widths)).rstrip()))


def silence_prefect() -> None:
    """Keep Prefect's and Dask's tracebacks off the terminal. The server still gets the logs."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
