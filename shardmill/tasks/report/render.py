"""The report of a gate, passed or failed."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import groupby, islice
from typing import Any

import jinja2
import pyarrow.compute as pc
from markupsafe import Markup

from shardmill._version import __version__
from shardmill._words import count, cut_short, plain, size_text, some
from shardmill.store.diff import Outline, change_text, compare
from shardmill.store.manifest import ON_PURPOSE
from shardmill.store.records import now
from shardmill.tasks.model.checks import place
from shardmill.tasks.model.gaps import INCOMPLETE
from shardmill.tasks.model.gate_results import NOTES, STATES, Report, Subject
from shardmill.tasks.model.kind import Draft
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.model.widgets import Bar, Grid, Section

_LONGEST_TEXT = 2000
_SHOWN_CHANGES = 100  # Of each topic.
_SHOWN_REJECTED = 100


def render(draft: Draft, report: Report, output: Output | None) -> bytes:
    plan = draft.plan
    head, failed = plan.head, len(report.failures)
    is_recheck = head is not None and head.entry.build == plan.build
    number = (head.number if head else 0) + (not is_recheck)
    states = Counter(map(report.state_of, report.results))
    if not plan.is_versioned:
        outcome = "Nothing was added to the tree." if failed else "These rows were converted."
    elif failed:
        outcome = f"Version {number} stays as it is." if is_recheck else "Nothing was published."
    else:
        outcome = (
            f"Version {number} was checked again." if is_recheck else f"This is version {number}."
        )

    gaps = plan.gaps.text if plan.gaps else ""
    sections = (
        [_changes(draft, output, bool(failed))] if plan.is_versioned and not is_recheck else []
    )
    if output and len(output.rejected):
        sections.append(_rejected(output))
    if output and len(output.manifest):
        sections += draft.inspector.sections(output)
    marks = report.states_of_subjects()
    sections = [_worst_first(section, marks) for section in sections]
    results = [(report.state_of(result), result) for result in report.worst_first()]
    root = plan.dataset.root if plan.is_versioned else plan.dataset.root.rpartition("/")[0]
    page = _template().render(
        name=root.rpartition("/")[2],
        failed=failed,
        verdict=INCOMPLETE if gaps and not failed else _verdict(failed, states["warning"]),
        outcome=f"{outcome} {gaps}".strip(),
        incomplete=bool(gaps),
        facts={"Dataset": root, **_facts(plan, output, bool(failed))},
        notes=[] if report.is_silenced(NOTES) else report.notes,
        problems=[(state, result) for state, result in results if state != "passed"],
        passed=[(state, result) for state, result in results if state == "passed"],
        marks=marks,
        tally=", ".join(
            count(n, s) if s == "warning" else f"{n} {s}" for s in STATES[:-1] if (n := states[s])
        ),
        before=[section for section in sections if section.shows_faults],
        after=[section for section in sections if not section.shows_faults],
        footer=f"shardmill {__version__}, build {plan.build}",
    )
    return page.encode()


def _verdict(failures: int, warnings: int) -> str:
    if failures:
        return f"Failed {count(failures, 'check')}"
    return f"Passed with {count(warnings, 'warning')}" if warnings else "Passed"


def _worst_first(section: Section, marks: Mapping[Subject, str]) -> Section:
    """Put first the rows and charts that a check found fault with. `marks` has their states."""

    def rank(subject: Subject) -> int:
        return STATES.index(marks.get(subject, "passed"))

    def ordered(grid: Grid) -> Grid:
        if not grid.subjects:
            return grid
        pairs = sorted(zip(grid.subjects, grid.rows, strict=True), key=lambda pair: rank(pair[0]))
        return replace(grid, subjects=[s for s, _ in pairs], rows=[row for _, row in pairs])

    subjects = [
        *(c.subject for c in section.charts),
        *(s for g in section.grids for s in g.subjects),
    ]
    return replace(
        section,
        charts=sorted(section.charts, key=lambda chart: rank(chart.subject)),
        grids=[*map(ordered, section.grids)],
        shows_faults=section.shows_faults or any(subject in marks for subject in subjects),
    )


def _facts(plan: Plan, output: Output | None, failed: bool) -> dict[str, str]:
    sources = [item.partition.source for item in plan.incoming.values()]
    facts = {
        "Source": some(sources, shown=2),
        "Partition": some([name for name in plan.incoming if name], shown=3),
        "Checked": f"{now():%Y-%m-%d %H:%M:%S} UTC",
    }
    if output:
        splits = output.metadata["splits"].items()
        rows = "Rows checked" if failed else "Rows"  # A failed run's rows are in no version.
        facts[rows] = ", ".join(f"{number:,} {split}" for split, number in splits)
        facts["Rejected"] = count(output.rejected_counts.total(), "row")
        facts["Size"] = size_text(pc.sum(output.manifest["size"]).as_py() or 0)
    return {name: value for name, value in facts.items() if value}


def _changes(draft: Draft, output: Output | None, failed: bool) -> Section:
    plan = draft.plan
    if plan.head is None:
        return Section("Changes", "There is no earlier version.")
    if output is None:
        return Section("Changes", "The run stopped before converting, so nothing was compared.")
    new = Outline(draft.as_build([], {}), output.metadata, output.rejected_counts.total())
    grids, names = [], output.metadata.get("class_names", [])

    def named(found: re.Match[str]) -> str:
        return f"{found[0]} ({names[int(found[1])]})" if int(found[1]) < len(names) else found[0]

    for topic, group in groupby(compare(Outline.of(plan.head), new), lambda item: item.topic):
        found = list(group)
        rows = [
            (re.sub(r"^class ([0-9]+)(?= in )", named, d.name), change_text(d).replace("->", "→"))
            for d in islice(found, _SHOWN_CHANGES)
        ]
        grids.append(Grid(topic.capitalize(), ["What", "Change"], rows, len(found)))
    since = "Had it passed, this run would have made these changes to" if failed else "Since"
    text = since if grids else "The same rows, classes, shards and settings as"
    return Section("Changes", f"{text} version {plan.head.number}.", grids=grids)


def _rejected(output: Output) -> Section:
    by_check = Counter[str]()
    for (*_, check), rows in output.rejected_counts.items():
        by_check[check] += rows
    total, listed = by_check.total(), len(output.rejected)
    checks = sorted(by_check, key=lambda check: (check in ON_PURPOSE, -by_check[check]))
    # Some of each cause, so that a common one does not hide the others.
    shown = [
        (place(row["partition"], row["shard"]), row["row"], row["reason"])
        for check in checks
        for row in output.rejected.filter(pc.field("check") == check)
        .slice(0, _SHOWN_REJECTED // len(by_check))
        .to_pylist()
    ]
    causes = [(check, Bar(f"{by_check[check]:,}", by_check[check] / total)) for check in checks]
    return Section(
        "Rejected rows",
        f"The run rejected {count(total, 'row')}. rejected.parquet, beside this report, "
        + ("has the list." if listed == total else f"lists {listed:,} of them."),
        grids=[
            Grid("By cause", ["Cause", "Rows"], causes),
            Grid("Reasons", ["Shard", "Row", "Reason"], shown, total),
        ],
        shows_faults=True,
    )


def _as_text(value: Any) -> Any:
    """Applied to every value, before it is escaped."""
    return value if isinstance(value, Markup) else cut_short(plain(str(value)), _LONGEST_TEXT)


def _data_url(jpeg: bytes) -> Markup:
    return Markup("data:image/jpeg;base64,") + b64encode(jpeg).decode()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": _data_url, "cut": lambda t, n: cut_short(plain(t), n)}
    folder = files("shardmill.tasks.report")
    style = Markup((folder / "report.css").read_text("utf-8"))
    return environment.from_string((folder / "report.html").read_text("utf-8"), {"style": style})
