"""What the report shows of an image dataset."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import count, cut_short, percent, size_text
from shardmill.formats.images import STORED_FORMATS
from shardmill.store import filenames
from shardmill.store.manifest import row_ranges
from shardmill.store.packs import extensions
from shardmill.tasks.images.duplicates import DUPLICATE, LABEL_CONFLICT, LEAK
from shardmill.tasks.images.leaks import is_exact_only
from shardmill.tasks.images.thumbnails import thumbnails
from shardmill.tasks.model.checks import Row, place
from shardmill.tasks.model.plan import Output, Plan
from shardmill.tasks.model.widgets import (
    ABOUT,
    MOST_ROWS,
    MOST_SPLITS,
    Bar,
    Cell,
    Chart,
    Grid,
    Pair,
    Picture,
    Section,
)
from shardmill.tasks.report.charts import log_histogram

_SHEET, _PAIRS, _NORMALISED = 32, 12, 50
_MOST_COLUMNS = 250
_PROBLEMS = {
    LEAK: ("Leaks", "found in another split too"),
    LABEL_CONFLICT: ("Label conflicts", "also found under another label"),
    DUPLICATE: ("Duplicates", "repeating an earlier one of the same split"),
}


def sections(plan: Plan, output: Output) -> list[Section]:
    manifest, names = output.manifest, output.metadata["class_names"]
    found = {p: output.tables["duplicates"].filter(pc.field("problem") == p) for p in _PROBLEMS}
    pairs = {problem: _some_pairs(table) for problem, table in found.items()}
    sheet = _sheet(plan, manifest)
    paired = (row[key] for rows in pairs.values() for row in rows for key in ("file", "other_file"))
    small = thumbnails(plan.dataset, manifest, [*sheet, *paired])

    def picture(file: int) -> Picture:
        shown = manifest.select(["text", "label", "labels", "name", "id", "source_name"])
        [row] = shown.slice(file, 1).to_pylist()
        labels = [row["label"]] if row["labels"] is None else row["labels"]
        words = ", ".join(names[n] if 0 <= n < len(names) else "unlabelled" for n in labels)
        if row["text"] is not None:
            words = row["text"] if output.metadata["captioned"] else f"{words}: {row['text']}"
        return Picture(small[file], words, row["name"], row["id"], row["source_name"])

    of = "this run's partitions" if len(plan.partitions) > len(plan.incoming) > 0 else "the dataset"
    return [
        *(
            _copies(p, len(found[p]), pairs[p], picture, is_exact_only(plan))
            for p in _PROBLEMS
            if pairs[p]
        ),
        *_classes(output.tables["classes"], names),
        _sizes(manifest),
        Section(
            "Samples",
            f"{count(len(sheet), 'image')}, spread over {of}.",
            pictures=[*map(picture, sheet)],
        ),
        *_normalised(manifest),
    ]


def _evenly(size: int, most: int) -> list[int]:
    return list(map(int, np.linspace(0, size - 1, min(size, most)).round()))


def _sheet(plan: Plan, manifest: pa.Table) -> list[int]:
    """A share for each split, spread over its classes."""
    own = pc.is_in(manifest["partition"], pa.array(plan.incoming, pa.string())).to_numpy()
    own, labels = own if own.any() else ~own, manifest["label"].to_numpy()
    splits = [
        at + np.flatnonzero(own[at : at + n]) for at, n in row_ranges(manifest, "split").values()
    ]
    splits = [rows for rows in splits if len(rows)][:MOST_SPLITS]
    chosen: list[int] = []
    for number, rows in reversed(list(enumerate(splits))):  # The first takes what is left.
        by_class = rows[np.argsort(labels[rows], kind="stable")]
        room = _SHEET // (2 * len(splits)) if number else _SHEET - len(chosen)
        chosen = by_class[_evenly(len(rows), room)].tolist() + chosen
    return chosen


def _some_pairs(found: pa.Table) -> list[Row]:
    rows = found.take(np.array(_evenly(len(found), _PAIRS), np.int64)).to_pylist()
    return list({frozenset((row["file"], row["other_file"])): row for row in rows}.values())


def _copies(
    problem: str, total: int, rows: Sequence[Row], picture: Callable[[int], Picture], is_exact: bool
) -> Section:
    title, what = _PROBLEMS[problem]
    pairs = [
        Pair(
            picture(min(row["file"], row["other_file"])),
            picture(max(row["file"], row["other_file"])),
            "Identical files" if row["exact"] else "The same picture in different files",
        )
        for row in rows
    ]
    text = f"{count(total, 'image')} {what}."
    if not is_exact:
        text = f"{ABOUT}{text} This is an estimate: the search can miss an altered copy."
    text += f" {filenames.DUPLICATES} lists every pair that was found"
    text += f", and {len(pairs)} are shown here." if total > _PAIRS else "."
    return Section(title, text, pairs=pairs, shows_faults=True)


def _classes(classes: pa.Table, names: Sequence[str]) -> list[Section]:
    ranges = list(row_ranges(classes, "split").items())[:MOST_SPLITS]
    counts = {split: classes["rows"].slice(*where).to_numpy() for (split,), where in ranges}
    if not counts:
        return []
    most = {split: rows.max() for split, rows in counts.items()}
    # Empty classes first, so that the table's limit does not hide them.
    is_filled = np.all([rows > 0 for rows in counts.values()], axis=0)
    labels = np.argsort(is_filled, kind="stable")[:MOST_ROWS].tolist()
    rows: list[list[Cell]] = [
        [
            label,
            names[label],
            *(Bar(f"{n[label]:,}", n[label] / most[s]) for s, n in counts.items()),
        ]
        for label in labels
    ]
    header, subjects = ["Label", "Class", *counts], [("class", label) for label in labels]
    return [
        Section(
            "Class balance",
            f"{count(len(names), 'class', 'classes')}. A chart has a bar for each, by size.",
            charts=[_balance(split, rows, names) for split, rows in counts.items()],
            grids=[Grid("Images in each class", header, rows, len(names), subjects=subjects)],
        )
    ]


def _balance(split: str, rows: np.ndarray, names: Sequence[str]) -> Chart:
    order = np.argsort(-rows, kind="stable")
    shown = order[_evenly(len(order), _MOST_COLUMNS)].tolist()
    used = order[: np.count_nonzero(rows)]
    largest, smallest = (f"{cut_short(names[at], 40)} ({rows[at]:,})" for at in used[[0, -1]])
    empty = f" Empty classes: {len(rows) - len(used):,}." if len(used) < len(rows) else ""
    is_even = rows[used[0]] == rows[used[-1]]
    ends = (
        f"{count(len(used), 'class', 'classes')} with {count(int(rows.max()), 'image')} each."
        if is_even
        else f"Most: {largest}. Fewest: {smallest}."
    )
    sampled = f" The bars are a sample of {len(shown)} classes." * (len(shown) < len(order))
    return Chart(
        split,
        [(int(rows[label]), f"{rows[label]:,}: {names[label]}") for label in shown],
        count(int(rows.max()), "image"),
        ["largest", "smallest"],
        ends + empty + sampled,
    )


def _sizes(manifest: pa.Table) -> Section:
    width, height, size = (manifest[name].to_numpy() for name in ("width", "height", "size"))
    shares = _shares(extensions(manifest), len(size))
    formats = [(STORED_FORMATS[extension], bar) for extension, bar in shares]
    return Section(
        "Sizes and formats",
        "Of the stored files.",
        charts=[
            log_histogram("Shorter side", np.minimum(width, height), "{:,.0f} px".format),
            log_histogram("Width over height", width / height, "{:.2f}".format),
            log_histogram("File size", size, size_text),
        ],
        grids=[Grid("Formats", ["Format", "Images"], formats)],
    )


def _shares(values: pa.ChunkedArray, total: int) -> list[tuple[str, Bar]]:
    found = sorted((-item["counts"], item["values"]) for item in values.value_counts().to_pylist())
    return [(value, Bar(f"{-n:,} ({percent(-n / total)})", -n / total)) for n, value in found]


def _normalised(manifest: pa.Table) -> list[Section]:
    changed = manifest.select(["partition", "shard", "row", "name", "changed"])
    changed = changed.filter(pc.field("changed").is_valid())
    if not len(changed):
        return []
    reasons = _shares(changed["changed"], len(manifest))
    # Some for each reason, so that `resize` does not hide the others.
    rows = [
        (place(row["partition"], row["shard"]), row["row"], row["name"], reason)
        for reason, _ in reasons
        for row in changed.filter(pc.field("changed") == reason)
        .slice(0, max(_NORMALISED // len(reasons), 1))
        .to_pylist()
    ]
    section = Section(
        "Normalised images",
        f"{count(len(changed), 'image')} had to be encoded again, as upright 8-bit RGB.",
        grids=[
            Grid("By reason", ["Reason", "Images"], reasons),
            Grid("Rows", ["Shard", "Row", "Stored as", "Reason"], rows, len(changed)),
        ],
    )
    return [section]
