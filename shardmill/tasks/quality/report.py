"""The results of a gate, as stored in quality.json and as told to people."""

from dataclasses import asdict, dataclass
from typing import Any

from shardmill.store.records import FORMAT_VERSION, encode_json

SHOWN_ROWS = 5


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

    def lines(self) -> list[str]:
        more = self.failing_rows - len(self.details)
        return [*self.details, *([f"And {more:,} more like that."] if more else []), self.remedy]


@dataclass(frozen=True)
class Report:
    results: list[CheckResult]
    notes: list[str]
    options: dict[str, Any]

    @property
    def failures(self) -> list[CheckResult]:
        return [r for r in self.results if r.ran and not r.success and not r.warning]

    @property
    def warnings(self) -> list[str]:
        odd = (r for r in self.results if r.ran and not r.success and r.warning)
        return [*self.notes, *(f"{r.name}: {' '.join(r.lines())}" for r in odd)]

    def encode(self) -> bytes:
        return encode_json(
            {
                "format_version": FORMAT_VERSION,
                "passed": not self.failures,
                "options": self.options,
                "warnings": self.warnings,
                "results": [asdict(result) for result in self.results],
            }
        )
