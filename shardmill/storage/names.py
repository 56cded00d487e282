"""How file names are ordered, and which are hidden."""

import re


def is_hidden(key: str) -> bool:
    return any(segment.startswith((".", "_")) for segment in key.split("/"))


def natural_order(text: str) -> tuple[list[int | str], str]:
    """A sort key under which day_2 comes before day_10."""
    runs = re.split(r"([0-9]+)", text)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], text
