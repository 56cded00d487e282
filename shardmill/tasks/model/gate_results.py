"""The results of a gate, as stored in quality.json and as told to people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from shardmill.store.records import FORMAT_VERSION, encode_json

SHOWN_ROWS = 5
STATES = ("failed", "warning", "silenced", "passed")
NOTES = "notes"  # For `fail_on` and `silence`: the remarks on how a source was read.

Subject = tuple[str | int, ...]  # A row or chart of the report, such as ("class", 7).


@dataclass(frozen=True)
class CheckResult:
    name: str
    table: str
    expectation: str
    arguments: dict[str, Any]
    warning: bool
    ran: bool
    success: bool
    rows: int
    failing_rows: int
    details: list[str]
    remedy: str
    expected: str
    observed: str
    description: str = ""
    subjects: tuple[Subject, ...] = ()  # Of the failing rows. They are not stored.

    @property
    def is_broken(self) -> bool:
        return self.ran and not self.success

    def lines(self) -> list[str]:
        more = self.failing_rows - len(self.details)
        return [
            *self.details,
            *([f"And {more:,} more like that."] if more > 0 else []),
            self.remedy,
        ]


_STORED = [field.name for field in fields(CheckResult) if field.name != "subjects"]


@dataclass(frozen=True)
class Report:
    results: list[CheckResult]
    notes: list[str]
    options: dict[str, Any]

    @classmethod
    def decode(cls, stored: Mapping[str, Any], silence: Sequence[str] | None = None) -> "Report":
        """Read quality.json. `silence`, if given, replaces the stored option."""
        results = [CheckResult(**{k: r[k] for k in _STORED if k in r}) for r in stored["results"]]
        other = {} if silence is None else {"silence": sorted(silence)}
        return cls(results, stored["notes"], stored["options"] | other)

    def is_silenced(self, name: str) -> bool:
        return name in self.options["silence"]

    @property
    def failures(self) -> list[CheckResult]:
        return [r for r in self.results if r.is_broken and not r.warning]

    @property
    def warnings(self) -> list[str]:
        odd = (r for r in self.results if self.state_of(r) == "warning")
        notes = [] if self.is_silenced(NOTES) else self.notes
        return [*notes, *(f"{r.name}: {' '.join(r.lines())}" for r in odd)]

    def state_of(self, result: CheckResult) -> str:
        if result.success or not (result.ran and result.warning):
            return "passed" if result.success else "failed"
        return "silenced" if self.is_silenced(result.name) else "warning"

    def worst_first(self) -> list[CheckResult]:
        return sorted(self.results, key=lambda result: STATES.index(self.state_of(result)))

    def states_of_subjects(self) -> dict[Subject, str]:
        """Return the worst state of each thing that a check found fault with."""
        return {s: self.state_of(r) for r in reversed(self.worst_first()) for s in r.subjects}

    def encode(self) -> bytes:
        return encode_json(
            {
                "format_version": FORMAT_VERSION,
                "passed": not self.failures,
                "options": self.options,
                "warnings": self.warnings,
                "notes": self.notes,
                "results": [{k: getattr(r, k) for k in _STORED} for r in self.results],
            }
        )
