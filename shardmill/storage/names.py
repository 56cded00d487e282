"""How file names are ordered, and which are passed over."""

import re


def is_hidden(key: str) -> bool:
    return any(segment.startswith((".", "_")) for segment in key.split("/"))


def natural_order(text: str) -> tuple[list[int | str], str]:
    """A sort key under which day_2 comes before day_10."""
    pieces = re.split(r"([0-9]+)", text)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text
