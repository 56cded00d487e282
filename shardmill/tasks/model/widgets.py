"""What a report can show. A kind states these, and the template alone turns them into markup."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardmill._words import count
from shardmill.tasks.model.gate_results import Subject

MOST_ROWS = 1000  # Of a table, so that the page stays small whatever the dataset.
MOST_SPLITS = 6  # That get a chart, or a share of the pictures.
ABOUT = "≈\u00a0"  # Stands before each estimated figure. The section's text says why it is one.
_UNFOLDED_ROWS = 12


@dataclass(frozen=True)
class Bar:
    """A cell with a figure, and a bar that is `length` of the whole."""

    text: str
    length: float


Cell = str | int | Bar


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    total: int = 0  # If `rows` are only the first.
    is_wide: bool = False  # Never folded, and scrolled sideways where it does not fit.
    subjects: Sequence[Subject] = ()  # For each row, if checks can find fault with one.

    @property
    def is_folded(self) -> bool:
        return len(self.rows) > _UNFOLDED_ROWS and not self.is_wide

    @property
    def extent(self) -> str:
        shown = len(self.rows)
        if self.total > shown:
            return f"{shown:,} of {self.total:,}"
        return count(shown, "row") if self.is_folded else ""


@dataclass(frozen=True)
class Chart:
    """Columns from zero, each with the text that pointing at it shows."""

    title: str
    columns: Sequence[tuple[float, str]]
    top: str  # The highest column's value.
    ticks: Sequence[str]  # Evenly spaced, from the left end to the right.
    note: str = ""
    subject: Subject = ()


@dataclass(frozen=True)
class Picture:
    jpeg: bytes | None  # None if it cannot be shown.
    caption: str
    name: str
    id: str
    source_name: str | None


@dataclass(frozen=True)
class Pair:
    first: Picture
    second: Picture
    note: str


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    pictures: Sequence[Picture] = ()
    pairs: Sequence[Pair] = ()
    grids: Sequence[Grid] = ()
    shows_faults: bool = False  # Then it comes before the checks that passed.
