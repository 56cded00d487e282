"""Measuring the time that each stage of making a batch takes."""

import threading
from collections import Counter
from time import perf_counter
from typing import Any

STAGES = ("read", "decode", "transform", "collate")


class _Clock(threading.local):
    def __init__(self) -> None:
        self.seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
        self.stage: str | None = None
        self.since = 0.0

    def switch(self, stage: str | None) -> str | None:
        before, now = self.stage, perf_counter()
        if before is not None:
            self.seconds[before] += now - self.since
        self.stage, self.since = stage, now
        return before


_clock = _Clock()


class Stage:
    """Counts a `with` block's time under one stage. An enclosing stage is paused meanwhile."""

    __slots__ = ("_name", "_outer")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._outer = _clock.switch(self._name)

    def __exit__(self, *_: object) -> None:
        _clock.switch(self._outer)


def take_times() -> dict[str, float]:
    """Return this thread's seconds by stage since the last call."""
    seconds, _clock.seconds = _clock.seconds, dict.fromkeys(STAGES, 0.0)
    return seconds


class Stats:
    def __init__(self) -> None:
        self._totals: Any = Counter()

    def add(self, seconds: dict[str, float], waited: float) -> None:
        self._totals.update(seconds, wait=waited, batches=1)

    def summary(self) -> dict[str, float]:
        times = {f"{name}_seconds": float(self._totals[name]) for name in (*STAGES, "wait")}
        return {"batches": self._totals["batches"], **times}
