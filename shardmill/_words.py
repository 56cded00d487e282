"""Figures and lists, as messages give them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else "none" if value is None else str(value)


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-6 or not share else "under 0.0001%"


def cut_short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def plain(text: str) -> str:
    """File and class names come from the data, and must not steer a terminal or turn text round."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def some(items: Sequence[str], total: int | None = None, shown: int = 5) -> str:
    more = (len(items) if total is None else total) - min(shown, len(items))
    return ", ".join(items[:shown]) + (f" and {more:,} more" if more > 0 else "")


def ranges(numbers: Iterable[int], name: Callable[[int], object] = str) -> str:
    """2 to 5, 9."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(f"{name(a)}" if a == b else f"{name(a)} to {name(b)}" for a, b in runs)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def rows_text(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{split} {number:,}" for split, number in rows.items())
