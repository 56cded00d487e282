"""Charts from values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill._words import percent
from shardmill.tasks.model.widgets import Chart

BINS = 24


def histogram(
    title: str,
    counts: NDArray[Any],
    edges: NDArray[Any],
    text: Callable[[float], str],
    note: str,
    about: str = "",
) -> Chart:
    """`about` goes before each share, if the `counts` are estimates."""
    shares, ends = (counts / max(counts.sum(), 1)).tolist(), [*map(text, edges.tolist())]
    columns = [
        (s, f"{ends[at]} to {ends[at + 1]}: {about}{percent(s)}") for at, s in enumerate(shares)
    ]
    return Chart(title, columns, about + percent(max(shares)), ends[:: len(shares) // 2], note)


def one_value(title: str, text: str, note: str = "All have this value.") -> Chart:
    beside = [(0.0, "")] * (BINS // 2)
    return Chart(title, [*beside, (1, text), *beside], "100%", ["", text, ""], note)


def log_histogram(title: str, values: NDArray[Any], text: Callable[[float], str]) -> Chart:
    """Of positive values, which may span many powers of ten."""
    low, median, high = np.quantile(values, [0, 0.5, 1], method="lower").tolist()
    if low == high:
        return one_value(title, text(low))
    edges = np.geomspace(low, high, BINS + 1)
    note = f"Median {text(median)}. Log scale."
    return histogram(title, np.histogram(values, edges)[0], edges, text, note)
