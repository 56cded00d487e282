"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from shardmill._words import size_text
from shardmill.cli.text import say
from shardmill.tasks.model.progress import Progress, reporting_to

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def shown_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        with reporting_to(lines := _Lines()):
            yield lines
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[amount]}", markup=False),
        bars.TimeElapsedColumn(),
    )
    with (
        bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as display,
        reporting_to(shown := _Bars(display)),
    ):
        yield shown


class _Counted(Progress):
    def note(self, text: str) -> None:
        say(text)

    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        self.name, self.total, self.unit, self.done = name, total, unit, 0

    @property
    def amount(self) -> str:
        if self.total is None:
            return ""
        if self.unit == "bytes":
            return f"{size_text(self.done)} of {size_text(self.total)}"
        return f"{self.done:,} of {self.total:,} {self.unit}"


class _Lines(_Counted):
    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        super().stage(name, total, unit)
        self._say()

    def advance(self, amount: int) -> None:
        self.done += amount
        if self.done == self.total or time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES:
            self._say()

    def _say(self) -> None:
        say(f"{self.name}: {self.amount}" if self.amount else self.name)
        self._said_at = time.monotonic()


class _Bars(_Counted):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task: bars.TaskID | None = None

    def stage(self, name: str, total: int | None = None, unit: str = "") -> None:
        if self._task is not None:
            self._display.update(self._task, total=1, completed=1)
        super().stage(name, total, unit)
        self._task = self._display.add_task(name, total=total, amount=self.amount)

    def advance(self, amount: int) -> None:
        self.done += amount
        if self._task is not None:
            self._display.update(self._task, completed=self.done, amount=self.amount)
