"""Text for people."""

import os
import re
import sys
from collections.abc import Mapping

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """File and class names come from the data, and must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def rows_text(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{split} {count:,}" for split, count in rows.items())


def print_fields(title: str, fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    lines = [f"  {name:<{width}}  {value}" for name, value in fields.items()]
    print(plain("\n".join([title, *lines])))


def silence_prefect() -> None:
    """We report failures ourselves, with no traceback. The server still gets Prefect's logs."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
